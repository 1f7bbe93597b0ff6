---
- name: Remove the rule for stalled jobs
  ansible.builtin.include_tasks: no_stalls.yml

- name: Remove the hook
  ansible.builtin.include_tasks: no_hook.yml

- name: Remove the agent
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: remove_service
  vars:
    jobledger_service: "{{ jobledger_node_identity }}"

- name: Remove the program
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: uninstall
