"""Events from ads of past jobs and runs: history, epoch history, and what `condor_history` prints."""
