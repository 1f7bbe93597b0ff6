"""Maintenance works on a store as a whole. Each module serves the command of its name.

- `audit`: compares history with the store.
- `export`, `backup`: write records as text, and write and restore a backup.
- `reprocess`: derives the records again.
- `retention`: drops old records, for `prune`.
"""
