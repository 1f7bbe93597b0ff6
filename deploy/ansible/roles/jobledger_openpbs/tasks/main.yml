---
- name: Install or remove
  ansible.builtin.include_tasks: "{{ jobledger_state }}.yml"
