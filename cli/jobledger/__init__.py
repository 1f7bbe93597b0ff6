"""The `jobledger` command: wiring only."""
