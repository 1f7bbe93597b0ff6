---
- name: Check that worker nodes get no other service's credentials
  vars:
    jobledger_node_shared: "{{ jobledger_settings.kafka.properties | default({}) | jobledger_toml }}"
  ansible.builtin.assert:
    that:
      - jobledger_node_shared is not search('username|password|secret|keytab|ssl[.]key')
      - jobledger_settings.kafka | default({}) | select('match', 'schema_registry_(username|password)') | length == 0
    fail_msg: >-
      jobledger_settings has credentials for Kafka or its schema registry, which every worker node would get. Move them
      to the settings of each service, such as jobledger_schedd_settings, and give jobledger_node_settings some that can
      only write samples.
    quiet: true

- name: Run the agent
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: service
  vars:
    jobledger_service: "{{ jobledger_node_identity | combine(jobledger_node_details) }}"

- name: Install or remove the hook
  ansible.builtin.include_tasks:
    file: "{{ 'hook' if jobledger_node_hook | bool else 'no_hook' }}.yml"
  when: jobledger_node_hook is not none

- name: Install or remove the rule for stalled jobs
  ansible.builtin.include_tasks:
    file: "{{ 'no_stalls' if jobledger_node_stalls == 'nothing' else 'stalls' }}.yml"
