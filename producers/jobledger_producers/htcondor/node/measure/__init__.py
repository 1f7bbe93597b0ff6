"""Measures a job through the kernel.

- `procfs` reads /proc. `cgroups` measures a job by its cgroup, and `processes` one that has none.
- `exits` notices the end of a process, and `oom` counts OOM kills.
"""
