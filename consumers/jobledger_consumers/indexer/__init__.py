"""The indexer moves events into a store, and acknowledges none before it is durable.

- `consumer` reads a Kafka topic, and `store_sink` takes events straight from a source. Both write through `fold`.
- `fold`: the `Indexer`, which fetches, merges and writes the jobs of a batch, under the ids from `short_ids`.
- `decoding`, `dead_letters`: turn messages into events, and keep those that cannot be used.
- `duplicate_sources`, `sample_months`: refuse events that would count a job twice, or use up a server's shards.
- `metrics`, `store_probe`: what Prometheus sees.
"""
