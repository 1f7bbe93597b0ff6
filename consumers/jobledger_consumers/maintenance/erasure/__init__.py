"""Erases a person from what a store has already. `indexer/erasing` keeps them out of what comes later.

- `survey`: finds what the store has of one name, and plans the erasure. It writes nothing.
- `sweep`: carries an erasure out.
"""
