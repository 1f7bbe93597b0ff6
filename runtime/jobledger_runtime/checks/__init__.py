"""The findings of `doctor`, and the checks that any service needs.

`findings` defines a finding and runs a check. `files` checks folders and files, and `metrics_address` checks a port.
"""
