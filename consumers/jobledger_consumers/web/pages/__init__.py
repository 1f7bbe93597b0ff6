"""The site's pages. Each view also answers under /api/, with the same data as JSON.

- `overview`, `job_list`, `job`, `usage` and `statements` have the views, and `errors` the pages for what goes wrong.
- `parameters` reads a request's query, `answers` writes JSON and CSV, and `paging` cuts up a long table.
- `sample_charts` lays out a run's CPU and memory, and `wording` has the templates' filters.
"""
