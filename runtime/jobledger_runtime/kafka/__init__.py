"""Kafka clients, set up so that an outage means waiting and never losing."""
