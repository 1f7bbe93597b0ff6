"""Events from a schedd's job_queue.log, without ever asking the schedd to do work for a job.

`source` ties the parts together. In the order of a job's way:

- `generations` finds the log's files, `reader` follows them, and `parser` splits them into transactions.
  At a restart, `skimming` puts off parsing the snapshot.
- `mirror` applies those to a copy of the queue, and `tracker` turns the changes of its jobs into events.
- `checkpoint` is what a restart goes on from, and `recovery` reads history where the log has a gap.
- `resync` compares the mirror with the schedd's own answer now and then, through `query`.
"""
