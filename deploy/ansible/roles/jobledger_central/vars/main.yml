---
# Every central host runs a consumer. The rest runs once: two notifiers would each send every notification.
jobledger_central_is_first: >-
  {{ inventory_hostname == (groups.jobledger_central | default(ansible_play_hosts_all))[0] }}
jobledger_central_wanted: >-
  {{ (['setup', 'consume', 'prune'] + (['notify'] if jobledger_central_webhooks else [])
      + (['serve'] if jobledger_central_web else []) + (['collector'] if jobledger_central_collector else [])
      + (['apel'] if jobledger_central_apel else []))
     if jobledger_central_is_first else ['consume'] }}
jobledger_central_services:
  setup:
    account: root
    group: root
    command: "{{ ['setup'] + jobledger_central_setup_parts }}"
    reads: [elasticsearch, kibana, policy, retention]
  consume:
    unit: jobledger-consume.service
    unit_files: [jobledger-consume.service]
    account: jobledger-consume
    reads: [elasticsearch, policy, retention]
    port: "{{ jobledger_central_consume_port }}"
  notify:
    unit: jobledger-notify.service
    unit_files: [jobledger-notify.service]
    account: jobledger-notify
    reads: [elasticsearch, policy]
    port: "{{ jobledger_central_notify_port }}"
  serve:
    unit: jobledger-serve.service
    unit_files: [jobledger-serve.service, jobledger-serve.service.d/give-socket.conf]
    account: jobledger-serve
    reads: [elasticsearch, policy]
    port: "{{ jobledger_central_serve_port }}"
  collector:
    unit: jobledger-collector.service
    unit_files: [jobledger-collector.service]
    account: jobledger-collector
    reads: [collector]
    port: "{{ jobledger_central_collector_port }}"
  prune:
    unit: jobledger-prune.timer
    unit_files: [jobledger-prune.service, jobledger-prune.timer]
    account: jobledger-prune
    reads: [elasticsearch, retention]
  apel:
    unit: jobledger-apel.timer
    unit_files: [jobledger-apel.service, jobledger-apel.timer]
    account: jobledger-apel
    reads: [elasticsearch, policy, apel]
jobledger_central_identity: >-
  {{ jobledger_central_services[jobledger_central_name] | combine({'name': jobledger_central_name}) }}
# What a service gets from a variable of its own.
jobledger_central_own_settings:
  notify: {webhooks: "{{ jobledger_central_webhooks }}"}
  collector: {collector: "{{ jobledger_central_collector }}"}
  serve: {web: "{{ jobledger_central_web | combine({'socket': '/run/jobledger-serve/site.sock'}) }}"}
  apel: {apel: "{{ jobledger_central_apel }}"}
jobledger_central_own_systemd:
  apel: {SupplementaryGroups: "{{ jobledger_central_apel_group }}"}
  serve: {SupplementaryGroups: "{{ jobledger_central_web.socket_group | default('') }}"}
jobledger_central_details:
  settings: >-
    {{ jobledger_central_settings[jobledger_central_name] | default({})
       | combine(jobledger_central_own_settings[jobledger_central_name] | default({})) }}
  secrets: "{{ jobledger_central_secrets[jobledger_central_name] | default({}) }}"
  systemd: >-
    {{ jobledger_central_own_systemd[jobledger_central_name] | default({})
       | combine(jobledger_central_systemd[jobledger_central_name] | default({})) }}
