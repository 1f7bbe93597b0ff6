"""Retention drops the records that are older than the site wants to keep.

- `pruning`: one pass over a store.
- `expiry`: whether a job is due.
- `marks`: the gap that records what was pruned.
- `settings`: the `[retention]` section.
"""
