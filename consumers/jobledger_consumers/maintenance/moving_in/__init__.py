"""Serves a move from another tool's search indices.

`old_indices` reads them, `comparison` checks the store against their figures, and `settings` says where they are.
"""
