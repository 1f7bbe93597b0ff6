"""Which roles a host has, and the checks that `jobledger doctor` runs for each."""
