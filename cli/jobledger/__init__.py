"""The `jobledger` command, which connects producers and consumers and holds no rule of accounting.

- `main` is the entry point, and `commands` has one module for each command.
- `settings` loads the settings file.
- `wiring` starts the log, and opens stores and pipes.
"""
