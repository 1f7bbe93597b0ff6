"""Holds the billing rules, which are the same for the accounting log and the hook. Start with `reports`."""
