"""The billing rules: what a job's ad says about the job and its runs."""
