"""Reports to APEL, the accounting service of WLCG and EGI. Nothing here signs or sends.

- `settings`: the `[apel]` section.
- `summaries`: adds up a month's jobs by APEL's rules. `messages`: APEL's text, and the names that may stand in it.
- `sent`: what was sent for a month, and how a new sending corrects it.
- `reconciliation`: the way from `report`'s total to APEL's.
- `outgoing`: the queue folder that `ssmsend` sends from.
- `exporting`: does all that for one month.
"""
