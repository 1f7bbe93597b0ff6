from jobledger.commands.setup import register_schemas  # noqa: F401
