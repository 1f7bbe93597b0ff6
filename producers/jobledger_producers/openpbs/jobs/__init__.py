"""The billing rules: what a record says about a job and its runs."""
