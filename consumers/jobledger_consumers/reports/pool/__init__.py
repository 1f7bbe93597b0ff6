"""The report `pool`, which is made from the readings of pools and not from jobs."""
