"""The store for a site keeps records in monthly indices on Elasticsearch or OpenSearch.

- `store`: the `Store` itself, which uses `totals` for reports and `pruning` for `prune`.
- `attributes`, `shrinking`: make a job's ad searchable, and its document small enough.
- `markers`: keeps writes safe while `prune` deletes empty indices.
- `documents`, `dsl`: bulk gets, writes and searches, and the clauses of queries.
- `indices`, `formats`, `templates`: names and mappings, their format version, and installing them.
- `client`, `settings`: requests to the server, and the `[elasticsearch]` section.
- `checks`: what `doctor` checks of the server.
"""
