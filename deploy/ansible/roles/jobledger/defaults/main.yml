---
# present or absent. With absent, jobledger_purge also deletes checkpoints, queues and accounts.
jobledger_state: present
jobledger_purge: false

# On the machine that runs Ansible: what deploy/build-wheels has filled.
jobledger_wheels: "{{ jobledger_deploy_folder }}/../dist/wheels"
# With false, hosts take what that folder lacks from the package index that their pip is set to use.
jobledger_offline: true
jobledger_python: "/usr/bin/python3{{ '.12' if ansible_facts.os_family == 'RedHat' else '' }}"
jobledger_packages: >-
  {{ ['python3.12', 'python3.12-pip', 'tar'] if ansible_facts.os_family == 'RedHat' else ['python3-venv'] }}

# What every service shares, as in jobledger.toml. Each is given only the sections that it reads.
jobledger_settings: {}
# Files that lie beside every service's settings, such as a CA's certificate: {name: content}. No secrets.
jobledger_files: {}
jobledger_metrics_address: 127.0.0.1

jobledger_condor_config: /etc/condor/condor_config
jobledger_condor_config_dir: /etc/condor/config.d
