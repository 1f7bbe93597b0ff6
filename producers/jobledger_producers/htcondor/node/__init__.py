"""Samples the running jobs of a worker node. The modules are listed from the lowest up.

- `settings` is the `[node]` section, `measure/` reads a job's use from the kernel, and `metrics` counts for Prometheus.
- `starters` finds the jobs' processes, and `startd` asks whose they are, if need be through `startd_query`.
- `protocol` has the messages of the optional hook, and `hook/` is that hook and the socket that it calls.
- `runs/` monitors one run, and `stall_rules` lets the startd act on those that have stalled.
- `agent` is the loop that joins these, and `source` gives its samples to the pipeline.
- `kind` describes the agent to the commands and to `doctor`.
"""
