"""Moves events from a source to a sink.

- `follow` is the loop of a service, and `read_once` is the loop of `ingest`.
- `announce_window` marks the events that may cause a webhook, and `ack_timer` notices a hung sink.
- `kafka_sink` sends events to Kafka, and `buffered_sink` sends samples there through a disk queue.
"""
