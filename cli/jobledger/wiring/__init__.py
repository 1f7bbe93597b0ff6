"""Builds what commands work with from the settings.

- `service` starts a command's log and loads its settings.
- `stores` chooses and opens the store.
- `policy_checks` compares the store's policy with the settings, for `doctor`.
- `pipes` turns standard input and named pipes into files.
"""
