"""The store for a site keeps records in monthly indices on Elasticsearch or OpenSearch.

- `store`: the `Store` itself, which uses `job_documents` to write, `listing` for lists, `totals` for reports and
  `pruning` for `prune`.
- `markers`: keeps writes safe while `prune` deletes empty indices.
- `documents`, `dsl`: bulk gets, writes and searches, and the clauses of queries.
- `indices`, `templates`: names, mappings and their format version, and installing them.
- `client`, `settings`, `checks`: requests to the server, the `[elasticsearch]` section, and what `doctor` checks.
"""
