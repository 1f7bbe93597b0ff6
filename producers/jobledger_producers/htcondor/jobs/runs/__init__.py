"""Recognising a job's runs, which JobStatus does not delimit.

`tracking` chooses the rules for a job: `shadow` for one that runs here, `grid` for one that another system runs, and
`routed` for one whose copy does the work. `unobserved` catches up with runs that nobody watched, from what
`last_run` and `earlier` read in the ad. `state` is what is remembered of a job's runs. `figures`, `transfers` and
`machines` read a run's figures from an ad.
"""
