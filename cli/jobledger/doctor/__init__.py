"""Chooses and assembles the checks of `jobledger doctor`. The checks themselves are beside the code that they concern.

- `roles` tells which roles this host has, and `role_checks` lists the checks of each.
- `secret_checks` checks that no secret can be read by every account.
"""
