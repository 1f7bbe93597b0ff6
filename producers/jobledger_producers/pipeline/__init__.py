"""Moves events from a source to a sink.

- `follow` is the loop of a service, and `read_once` is the loop of `ingest`.
- `announce_window` marks the events that may cause a webhook, and `open_runs` dates the runs that have not ended.
- `ack_timer` notices a hung sink. `lag` and `metrics` measure a producer for Prometheus.
- `kafka_sink` sends events to Kafka, and `buffered_sink` sends samples there through a disk queue. Both use
  `registered_publisher` where there is a schema registry.
"""
