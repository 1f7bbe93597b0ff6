---
- name: Check the wanted state
  ansible.builtin.assert:
    that: jobledger_state in ['present', 'absent']
    fail_msg: jobledger_state must be present or absent.
    quiet: true

- name: Install the program
  ansible.builtin.include_tasks: install.yml
  when: jobledger_state == 'present' and jobledger_release is not defined
