"""Samples the running jobs of a worker node. The modules are listed from the lowest up.

- `settings` is the `[node]` section, and `permissions` tells what users may do with a file.
- `measure/` reads a job's use from the kernel.
- `protocol` has the messages between the hook and the agent.
- `startd` asks the startd what its slots run, if need be through `startd_query`; `auth` verifies a caller by that.
- `runs/` monitors one run, and `metrics` counts for Prometheus.
- `hook/` is the starter's hook and the socket that it calls; `startd_lookup` queries the startd in a thread.
- `agent` is the loop that joins these, and `source` gives its samples to the pipeline.
- `kind` describes the agent to the commands and to `doctor`.
"""
