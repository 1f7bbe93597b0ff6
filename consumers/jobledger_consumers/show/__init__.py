"""This package finds one job or DAG and describes it, for the commands `show` and `wait`.

`lookup` finds the job, and `cluster` all jobs of one submission. `details` collects what is known of a job, from
`activity`, `reasons`, `advice`, `command` and `dag_tree`. `text` and `chart` turn that into lines, in which users' text
is not yet escaped.

`listing` gives the pages of `jobs`, selected by `listing_filters` and folded by `listing_clusters`.
"""
