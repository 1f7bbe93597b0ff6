---
- name: Remove the services
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: remove_service
  vars:
    jobledger_service: "{{ jobledger_central_identity }}"
  loop: "{{ jobledger_central_services | list }}"
  loop_control:
    loop_var: jobledger_central_name

- name: Remove the program
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: uninstall
