"""Sampling running jobs on a worker node."""
