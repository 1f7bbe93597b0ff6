---
- name: Check the names of the services
  ansible.builtin.assert:
    that: >-
      (jobledger_central_settings | list + jobledger_central_secrets | list + jobledger_central_systemd | list)
      is subset(jobledger_central_services | list)
    fail_msg: The keys of jobledger_central_settings, _secrets and _systemd are setup, consume, notify and prune.
    quiet: true

- name: Remove the services that this host no longer runs
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: remove_service
  vars:
    jobledger_service: "{{ jobledger_central_identity }}"
  loop: "{{ jobledger_central_services | list | difference(jobledger_central_wanted) }}"
  loop_control:
    loop_var: jobledger_central_name

- name: Run setup if anything is new to it, and then the services
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: service
  vars:
    jobledger_service: "{{ jobledger_central_identity | combine(jobledger_central_details) }}"
  loop: "{{ jobledger_central_wanted }}"
  loop_control:
    loop_var: jobledger_central_name
