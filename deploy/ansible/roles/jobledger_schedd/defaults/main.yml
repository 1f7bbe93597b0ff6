---
# One producer for each schedd on the host. Each has a port for its metrics, and may have its own settings.
# The key names its unit and its state folder, so keep it.
jobledger_schedd_instances:
  main: {port: 9711}
jobledger_schedd_settings: {}
jobledger_schedd_secrets: {}
jobledger_schedd_systemd: {}
jobledger_schedd_account: condor
jobledger_schedd_group: condor
# Added to HTCondor's own configuration: {NAME: value}. The attributes of the policy's scores are added unasked.
jobledger_schedd_htcondor: {}
