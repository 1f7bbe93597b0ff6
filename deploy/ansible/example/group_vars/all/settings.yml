---
# As in jobledger.toml: see docs/reference/settings.md. Credentials belong to each service, in the other files.
jobledger_settings:
  log: {format: json}
  kafka:
    bootstrap_servers: kafka1.example.org:9093,kafka2.example.org:9093,kafka3.example.org:9093
    replication_factor: 3
    properties:
      security.protocol: SASL_SSL
      sasl.mechanism: SCRAM-SHA-512
      # EL9 and Debian keep the system's authorities in different places.
      ssl.ca.location: probe
  elasticsearch:
    # One address, or a list of nodes.
    url: ["https://es1.example.org:9200", "https://es2.example.org:9200"]
    shards: 3
  kibana:
    url: https://kibana.example.org:5601
  # Jobs and runs are kept for ever.
  retention: {samples_days: 14}

# So that Prometheus can reach the metrics. They need no password: let the firewall admit only Prometheus.
jobledger_metrics_address: 0.0.0.0
