"""Makes events from ads of past jobs and runs: history, epoch history, and what `condor_history` prints.

`source` goes twice over the ads that `ad_files` splits: once for `survey`, and once for `past_jobs` and `epochs`.
"""
