"""HTCondor: its ads, and what they say about jobs and runs."""
