---
# Each of these is keyed by service: setup, consume, notify, serve, collector, prune and apel.
jobledger_central_settings: {}
jobledger_central_secrets: {}
jobledger_central_systemd: {}
# The parts for `jobledger setup`, such as [topics, templates]. By default all that are configured.
jobledger_central_setup_parts: []
# The [[webhooks]]. Without any there is no notifier.
jobledger_central_webhooks: []
# The [web] section, with at least domains and socket_group. Without it there is no site. Your login proxy on the first
# host reaches it at /run/jobledger-serve/site.sock.
jobledger_central_web: {}
# The [collector] section, with at least address. With it, the first host records how full the pool is.
jobledger_central_collector: {}
# The [apel] section, with at least site. With it, a daily timer on the first host fills /var/spool/apel/outgoing.
jobledger_central_apel: {}
# A Unix group of the account that runs ssmsend. That folder gets this group, which may then write in it.
jobledger_central_apel_group: apel
jobledger_central_consume_port: 9712
jobledger_central_notify_port: 9715
jobledger_central_serve_port: 9717
jobledger_central_collector_port: 9718
