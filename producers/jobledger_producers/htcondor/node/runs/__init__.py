"""Monitors one run, from its first sample to its summary.

- `monitor` makes the samples, with `scripts` for what scripts print, `stalls` for stalls and `totals` for summaries.
- `chirp` chooses what the hook writes back into the job's ad.
"""
