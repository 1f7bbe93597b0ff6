"""Records how full a pool is, from what its daemons advertise to the collector. It asks no schedd and no startd.

`source` starts a `query` once in each interval, and `counting` makes a reading of the ads.
"""
