---
jobledger_deploy_folder: "{{ role_path }}/../../.."
jobledger_command: /opt/jobledger/current/bin/jobledger
jobledger_release_folder: /opt/jobledger/releases/{{ jobledger_release }}
jobledger_wheel_files: "{{ query('ansible.builtin.fileglob', jobledger_wheels ~ '/*') | map('basename') | sort }}"
jobledger_own_wheels: "{{ jobledger_wheel_files | select('match', 'jobledger-.*[.]whl$') }}"

# The rest describes jobledger_service, which a role passes in:
#   name      of its folders in /etc/jobledger and /var/lib/jobledger
#   unit      what is started, and unit_files, the files of deploy/systemd that it needs
#   command   or else, what is run once
#   account   and group, if the account is the site's own
#   reads     the shared sections that it is given
#   settings, secrets, systemd and port, from the inventory
jobledger_private_sections:
  [schedd, node, openpbs, collector, elasticsearch, kibana, policy, retention, web, webhooks, apel]
jobledger_service_settings: >-
  {{ jobledger_settings | dict2items
     | rejectattr('key', 'in', jobledger_private_sections | difference(jobledger_service.reads)) | items2dict
     | combine(jobledger_service.settings, jobledger_fixed_settings, recursive=true) }}
jobledger_fixed_settings:
  state_dir: /var/lib/jobledger/{{ jobledger_service.name }}
  metrics:
    listen: >-
      {{ jobledger_metrics_address ~ ':' ~ jobledger_service.port if jobledger_service.port is defined else 'off' }}
jobledger_unit_files: >-
  {{ ['jobledger-.service.d/confinement.conf'] + jobledger_service.unit_files if 'unit' in jobledger_service else [] }}
jobledger_unit_paths: "{{ [jobledger_deploy_folder ~ '/systemd/'] | product(jobledger_unit_files) | map('join') }}"
