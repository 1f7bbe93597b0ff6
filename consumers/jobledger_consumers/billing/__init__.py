"""Closes months, and makes their statements.

- `months`: a month's usage and adjustments, as they are billed.
- `closing`: stores a month for good, and gives any month as it was closed or as a draft.
"""
