---
# Removes the services, hooks, settings and secrets. Checkpoints and queues stay, unless -e jobledger_purge=true.

- name: Remove the agents
  hosts: jobledger_nodes
  tags: [node]
  become: true
  gather_facts: false
  vars: {jobledger_state: absent}
  roles: [jobledger_node]

- name: Remove the producers of OpenPBS servers
  hosts: jobledger_pbs_servers
  tags: [openpbs]
  become: true
  gather_facts: false
  vars: {jobledger_state: absent}
  roles: [jobledger_openpbs]

- name: Remove the producers of schedds
  hosts: jobledger_schedds
  tags: [schedd]
  become: true
  gather_facts: false
  vars: {jobledger_state: absent}
  roles: [jobledger_schedd]

- name: Remove the central services
  hosts: jobledger_central
  tags: [central]
  become: true
  gather_facts: false
  vars: {jobledger_state: absent}
  roles: [jobledger_central]
