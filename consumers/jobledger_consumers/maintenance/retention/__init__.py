"""Retention drops the records that are older than the site wants to keep.

- `pruning`: which jobs are due, and one pass over a store.
- `settings`: the `[retention]` section.
"""
