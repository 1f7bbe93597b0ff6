---
# A job that escapes its account could read these, so this user may only write the samples topic.
jobledger_node_settings:
  kafka:
    properties: {sasl.username: jobledger-node, sasl.password_file: kafka-password}
jobledger_node_secrets:
  kafka-password: "{{ vault_kafka_node }}"
