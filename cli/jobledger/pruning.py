from jobledger.commands.prune import prune_store

__all__ = ["prune_store"]
