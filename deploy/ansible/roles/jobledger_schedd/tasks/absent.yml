---
- name: Remove all producers
  ansible.builtin.import_tasks: retire.yml
  vars:
    jobledger_schedd_kept: []

- name: Delete their unit
  ansible.builtin.file:
    path: /etc/systemd/system/jobledger-schedd@.service
    state: absent

- name: Delete HTCondor's settings
  ansible.builtin.file:
    path: "{{ jobledger_schedd_htcondor_file }}"
    state: absent
  register: jobledger_schedd_untuned

- name: Tell HTCondor
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: reconfig
  when: jobledger_schedd_untuned is changed  # noqa: no-handler (the order matters)

- name: Remove the program
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: uninstall
