---
jobledger_openpbs_settings:
  kafka:
    properties: {sasl.username: jobledger-producer, sasl.password_file: kafka-password}
jobledger_openpbs_secrets:
  kafka-password: "{{ vault_kafka_producer }}"
