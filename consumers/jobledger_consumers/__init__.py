"""The consumers turn events into records, keep those in a store, and present them.

- `ledger`: merges a job's events into its state, and derives its records. It has no I/O.
- `stores`: keeps states and records, in SQLite or on a search server.
- `indexer`: moves events from Kafka, or straight from a source, into a store.
- `maintenance`: audits, backs up, exports, reprocesses and prunes a store.
- `notify`: sends webhooks.
- `billing`, `grid`: make statements, and summaries for APEL.
- `reports`, `show`, `status`, `web`, `kibana`: present the records, with the help of `amounts` and `text_tables`.
"""
