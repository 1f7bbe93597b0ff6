---
- name: Install {{ jobledger_service.name }}
  jobledger_service:
    name: "{{ jobledger_service.name }}"
    account: "{{ jobledger_service.account }}"
    group: "{{ jobledger_service.group | default(omit) }}"
    release: "{{ jobledger_release }}"
    settings: "# Written by Ansible, from the inventory.\n{{ jobledger_service_settings | jobledger_toml }}"
    files: "{{ jobledger_files | combine(jobledger_service.secrets) }}"
    unit: "{{ jobledger_service.unit | default(omit) }}"
    unit_files: >-
      {{ dict(jobledger_unit_files | zip(query('ansible.builtin.file', *jobledger_unit_paths, rstrip=false))) }}
    drop_in: "{{ lookup('ansible.builtin.template', 'site.conf.j2') }}"
    command: "{{ jobledger_service.command | default(omit) }}"
