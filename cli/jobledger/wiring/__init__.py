"""Builds what commands work with from the settings.

- `service` starts a command's log and loads its settings.
- `sources` gives the kinds of source their settings, and `stores` chooses and opens the store.
- `pipes` turns standard input and named pipes into files.
"""
