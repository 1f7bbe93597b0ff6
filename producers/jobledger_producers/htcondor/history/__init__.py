"""Makes events from ads of past jobs and runs: history, epoch history, and what `condor_history` prints.

`source` goes twice over the ads that `ad_files` splits: for `survey`, and then for `past_jobs` and `epochs`,
which `ad_events` calls. `adstash_documents` makes ads of condor_adstash's documents, from a dump or `adstash_indices`.
"""
