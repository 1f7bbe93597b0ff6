---
# Installs or upgrades. Consumers come first: they cannot decode the events of a newer producer.

- name: Central services
  hosts: jobledger_central
  tags: [central]
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles: [jobledger_central]

- name: Producers on schedds
  hosts: jobledger_schedds
  tags: [schedd]
  become: true
  gather_facts: false
  roles: [jobledger_schedd]

- name: Producers on OpenPBS servers
  hosts: jobledger_pbs_servers
  tags: [openpbs]
  become: true
  gather_facts: false
  roles: [jobledger_openpbs]

- name: Agents on worker nodes
  hosts: jobledger_nodes
  tags: [node]
  become: true
  gather_facts: false
  roles: [jobledger_node]
