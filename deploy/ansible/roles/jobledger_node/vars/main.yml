---
jobledger_node_identity:
  name: node
  unit: jobledger-node.service
  unit_files: [jobledger-node.service]
  account: jobledger-node
jobledger_node_details:
  reads: [node]
  port: "{{ jobledger_node_port }}"
  settings: "{{ {'node': {}} | combine(jobledger_node_settings) }}"
  secrets: "{{ jobledger_node_secrets }}"
  systemd: >-
    {{ {'Environment': ['CONDOR_CONFIG=' ~ jobledger_condor_config]}
       | combine(jobledger_node_systemd, list_merge='append') }}
jobledger_node_retired: "{{ jobledger_node_hook_folder }}/.retired"
