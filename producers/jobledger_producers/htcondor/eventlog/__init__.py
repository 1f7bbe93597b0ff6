"""Reads job event logs: a user's own, a DAG's, or the global EVENT_LOG.

From bytes to parsed events: `blocks` cuts the text, `clock` dates it, `files` finds the rotated files, `parsing` reads
one event, and `reader` gives each once. From those to our events: `tracker` finds the job, and `lifecycle` and `runs`
hold the billing rules. `redaction` removes secrets, `checkpoint` is what is saved, and `source` joins them.
"""
