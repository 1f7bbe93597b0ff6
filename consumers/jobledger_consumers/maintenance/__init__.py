"""Maintenance works on a store as a whole. Each module serves the command of its name.

- `audit`: compares history with the store.
- `export`, `backup`: write records as text, and write and restore a backup.
- `backup_documents`: the policy and the closed months in a backup.
- `reprocess`: installs a policy, and derives the records again. `preview` is its dry run.
- `erasure`: puts a pseudonym in place of a person, for `erase`.
- `retention`: drops old records, for `prune`.
"""
