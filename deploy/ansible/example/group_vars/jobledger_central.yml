---
jobledger_central_settings:
  setup:
    kafka:
      properties: {sasl.username: jobledger-setup, sasl.password_file: kafka-password}
    elasticsearch: {username: jobledger-setup, password_file: elasticsearch-password}
  consume:
    kafka:
      properties: {sasl.username: jobledger-consume, sasl.password_file: kafka-password}
    elasticsearch: {username: jobledger-consume, password_file: elasticsearch-password}
  notify:
    kafka:
      properties: {sasl.username: jobledger-notify, sasl.password_file: kafka-password}
    elasticsearch: {username: jobledger-notify, password_file: elasticsearch-password}
  serve:
    # With an account there, its front page would also show the consumers' lag.
    kafka: null
    elasticsearch: {username: jobledger-serve, password_file: elasticsearch-password}
  collector:
    kafka:
      properties: {sasl.username: jobledger-producer, sasl.password_file: kafka-password}
  prune:
    elasticsearch: {username: jobledger-prune, password_file: elasticsearch-password}

jobledger_central_secrets:
  setup:
    kafka-password: "{{ vault_kafka_setup }}"
    elasticsearch-password: "{{ vault_elasticsearch_setup }}"
  consume:
    kafka-password: "{{ vault_kafka_consume }}"
    elasticsearch-password: "{{ vault_elasticsearch_consume }}"
  notify:
    kafka-password: "{{ vault_kafka_notify }}"
    elasticsearch-password: "{{ vault_elasticsearch_notify }}"
    portal-secret: "{{ vault_portal }}"
  serve:
    elasticsearch-password: "{{ vault_elasticsearch_serve }}"
  collector:
    kafka-password: "{{ vault_kafka_producer }}"
  prune:
    elasticsearch-password: "{{ vault_elasticsearch_prune }}"

jobledger_central_webhooks:
  - name: portal
    url: https://portal.example.org/jobs
    secret_file: portal-secret
    top_level_only: true

# The site, behind your own login proxy; see docs/guides/site.md.
jobledger_central_web:
  socket_group: www-data
  prefix: /ledger
  domains: [example.org]
  admins: [olga]
  leaders: {ana: [physics.*]}

# How full the pool is; see docs/guides/capacity.md.
jobledger_central_collector:
  address: cm.example.org

# A daily report to APEL; see docs/guides/apel.md. Give `apel` a user of the search server above, as `prune` has.
# jobledger_central_apel: {site: MY-SITE, vos: [atlas, cms]}
