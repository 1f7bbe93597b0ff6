---
jobledger_schedd_htcondor_file: "{{ jobledger_condor_config_dir }}/99-jobledger-schedd.conf"
jobledger_schedd_instance: "{{ jobledger_schedd_instances[jobledger_schedd_name] }}"
jobledger_schedd_identity:
  name: schedd-{{ jobledger_schedd_name }}
  unit: jobledger-schedd@{{ jobledger_schedd_name }}.service
  account: "{{ jobledger_schedd_account }}"
  group: "{{ jobledger_schedd_group }}"
jobledger_schedd_details:
  unit_files: [jobledger-schedd@.service]
  # Only `doctor` reads the policy there, to check that the schedd copies its scores.
  reads: [schedd, policy]
  port: "{{ jobledger_schedd_instance.port }}"
  settings: >-
    {{ jobledger_schedd_settings | combine(jobledger_schedd_instance.settings | default({}), recursive=true) }}
  secrets: "{{ jobledger_schedd_secrets }}"
  systemd: >-
    {{ {'User': jobledger_schedd_account, 'Environment': ['CONDOR_CONFIG=' ~ jobledger_condor_config]}
       | combine(jobledger_schedd_systemd, list_merge='append') }}
jobledger_schedd_scores: >-
  {{ (jobledger_settings | combine(jobledger_schedd_settings, recursive=true)).policy.scores | default([], true)
     | map(attribute='attribute', default='') | select | unique }}
jobledger_schedd_tunes_htcondor: "{{ jobledger_schedd_htcondor | length + jobledger_schedd_scores | length > 0 }}"
jobledger_schedd_shared: >-
  {{ jobledger_settings.schedd | default({}) | combine(jobledger_schedd_settings.schedd | default({})) }}
