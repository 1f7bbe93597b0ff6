"""This package adds up a store's records into reports, which come out the same from either store.

`building` makes a `report`: it runs the queries of one of the `kinds`, and adds `warnings`. Queries go through
`selection`, which shares runs among days or months with the help of `open_runs` and `run_slices`. `requests`, `filters`
and `periods` work out what is asked for, and `budgets` makes the report of that name. `formats` prints a report, with
`charts` for the HTML page.
"""
