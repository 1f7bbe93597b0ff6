"""The store for one machine keeps everything in one SQLite file.

- `store`: the `Store` itself, which uses `listing` for lists, `totals` for reports and `pruning` for `prune`.
- `conditions`: a query's conditions as SQL.
- `tables`: a table for each kind of record, and the conversion of records to rows.
- `layout`: the whole schema, its format version and its migrations.
- `checks`: what `doctor` checks of a file. `damage_watch`: how the site checks a large one.
"""
