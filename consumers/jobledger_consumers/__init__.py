"""What events mean: the fold, and the stores. Nothing here knows a scheduler."""
