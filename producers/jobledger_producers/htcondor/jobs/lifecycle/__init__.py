"""A job's life, from its submission to its end.

`advance` turns each observation of a job into events. It keeps what it has learnt in `state`, and has one module for
each part of that: `description`, `status` (with the holds) and `ending`. The runs are in `jobs/runs/`.
"""
