---
- name: Ask the server for the hook
  ansible.builtin.command:
    argv: ["{{ jobledger_openpbs_qmgr }}", -c, list hook jobledger]
  register: jobledger_openpbs_listed
  changed_when: false
  failed_when: jobledger_openpbs_listed.rc != 0 and 'hook not found' not in jobledger_openpbs_listed.stderr
  check_mode: false
