"""The stores keep job states and records. One contract test suite covers them all.

- `protocols`: the `Store` and `Pruner` interfaces. Start here.
- `queries`: what a report or a list of jobs asks of a store, and what it gets back.
- `fields`: a record's fields as a flat list, from which columns and mappings are made.
- `policies`: the policy that a store holds. `prune_marks`: how far it has been pruned.
- `batches`: splits a series into batches.
- `sqlite`, `elasticsearch`: the two stores.
"""
