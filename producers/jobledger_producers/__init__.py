"""What happened: all knowledge of the schedulers, turned into events."""
