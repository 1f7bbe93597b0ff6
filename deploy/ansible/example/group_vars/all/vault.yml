---
# Fill these in, and encrypt this file with ansible-vault.
vault_kafka_producer: change-me
vault_kafka_node: change-me
vault_kafka_setup: change-me
vault_kafka_consume: change-me
vault_kafka_notify: change-me
vault_elasticsearch_setup: change-me
vault_elasticsearch_consume: change-me
vault_elasticsearch_notify: change-me
vault_elasticsearch_serve: change-me
vault_elasticsearch_prune: change-me
# "whsec_", and then what `openssl rand -base64 32` prints.
vault_portal: change-me
