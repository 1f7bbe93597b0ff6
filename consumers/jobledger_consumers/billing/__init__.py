"""Closes months, and makes their statements.

- `months`: a month's usage and adjustments, as they are billed.
- `closing`: stores a month for good, and gives any month as it was closed or as a draft. Start here.
- `calendar`: the closed months, and each month's edges. `problems`: what keeps a month from closing.
- `usage`: sums by billed fields and tariff. `live`: those sums as they are now. `adjustments`: how two of them differ.
- `pruned`: the usage of runs that `prune` has dropped.
- `documents`: how closings and summaries are stored. `erasing`: how they lose an erased name.
- `checked_reports`: reports with their warnings about the policy and the closed months.
- `statement`: a month's items and amounts.
- `statement_formats` prints them, and `statement_files` names and writes the groups' files.
"""
