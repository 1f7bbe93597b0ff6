---
# Each of these is keyed by service: setup, consume, notify and prune.
jobledger_central_settings: {}
jobledger_central_secrets: {}
jobledger_central_systemd: {}
# The parts for `jobledger setup`, such as [topics, templates]. By default all that are configured.
jobledger_central_setup_parts: []
# The [[webhooks]]. Without any there is no notifier.
jobledger_central_webhooks: []
jobledger_central_consume_port: 9712
jobledger_central_notify_port: 9715
