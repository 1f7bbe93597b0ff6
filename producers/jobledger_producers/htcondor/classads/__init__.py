"""Parses, redacts and evaluates the attributes of ClassAds. The modules are listed from the lowest up.

- `names` has HTCondor's codes and attribute names, and `literals` parses values.
- `redact` removes secrets, and keeps of arguments and environments only what `excerpts` picks out.
- `attributes` turns a line into a redacted attribute; `packed` keeps many of them in little memory.
- `expressions` evaluates an expression, with `expression_syntax` and `expression_operations`.
- `ad` is a job's ad, and the copy of it that an event carries.
"""
