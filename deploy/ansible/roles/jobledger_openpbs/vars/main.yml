---
jobledger_openpbs_section: >-
  {{ {'accounting': jobledger_openpbs_home ~ '/server_priv/accounting', 'spool': '/var/spool/jobledger-openpbs'}
     | combine(jobledger_settings.openpbs | default({}), jobledger_openpbs_settings.openpbs | default({})) }}
jobledger_openpbs_hook_folder: /etc/jobledger/openpbs/hook
jobledger_openpbs_identity:
  name: openpbs
  unit: jobledger-openpbs.service
  unit_files: [jobledger-openpbs.service]
  account: jobledger
jobledger_openpbs_details:
  reads: [openpbs]
  port: "{{ jobledger_openpbs_port }}"
  settings: "{{ jobledger_openpbs_settings | combine({'openpbs': jobledger_openpbs_section}) }}"
  secrets: "{{ jobledger_openpbs_secrets }}"
  systemd: >-
    {{ {'ReadWritePaths': [jobledger_openpbs_section.spool]}
       | combine(jobledger_openpbs_systemd, list_merge='append') }}
