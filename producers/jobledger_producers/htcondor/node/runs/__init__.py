"""Following one run, from its first sample to its summary."""
