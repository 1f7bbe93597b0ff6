---
- name: Remove {{ jobledger_service.name }}
  jobledger_service:
    name: "{{ jobledger_service.name }}"
    state: absent
    purge: "{{ jobledger_purge | bool and jobledger_state == 'absent' }}"
    account: "{{ jobledger_service.account }}"
    group: "{{ jobledger_service.group | default(omit) }}"
    unit: "{{ jobledger_service.unit | default(omit) }}"
    unit_files: "{{ dict(jobledger_service.unit_files | default([]) | product([''])) }}"
