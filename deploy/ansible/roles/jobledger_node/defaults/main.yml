---
# The agent's Kafka credentials go here, and nowhere else: they should only be able to write samples.
jobledger_node_settings: {}
jobledger_node_secrets: {}
jobledger_node_systemd: {}
jobledger_node_port: 9714
# What the startd does with a stalled job: hold, requeue, remove or nothing. For remove, copy the lines that
# `jobledger hook stalls remove` ends with to each schedd.
jobledger_node_stalls: nothing
jobledger_node_stalls_file: "{{ jobledger_condor_config_dir }}/99-jobledger-stalls.conf"
# Only scripts, the watched file and chirp_summary need the starter's hook. True installs it, false takes it out, and
# null leaves a node as it is.
jobledger_node_hook: null
# Install it even on HTCondor before 24.12.4, whose starter it crashes.
jobledger_node_hook_force: false
jobledger_node_hook_folder: /usr/local/libexec/jobledger
# The system's own, so that no upgrade of jobledger can leave a starter with a hook that does not run.
jobledger_node_hook_python: /usr/bin/python3
# HTCondor must read it after any file that sets the site's own hooks.
jobledger_node_htcondor_file: "{{ jobledger_condor_config_dir }}/99-jobledger.conf"
