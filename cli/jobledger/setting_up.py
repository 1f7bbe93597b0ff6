from jobledger.commands.setup import Setup  # noqa: F401
