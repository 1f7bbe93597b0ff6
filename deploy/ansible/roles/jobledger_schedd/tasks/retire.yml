---
- name: Find the host's producers
  ansible.builtin.shell:
    cmd: ls -d /etc/jobledger/schedd-* {{ '/var/lib/jobledger/schedd-*' if jobledger_purge | bool else '' }}
  register: jobledger_schedd_found
  changed_when: false
  failed_when: false
  check_mode: false

- name: Remove each producer that is not kept
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: remove_service
  vars:
    jobledger_service: "{{ jobledger_schedd_identity }}"
  loop: "{{ jobledger_schedd_found.stdout | regex_findall('/schedd-(.+)') | difference(jobledger_schedd_kept) }}"
  loop_control:
    loop_var: jobledger_schedd_name
