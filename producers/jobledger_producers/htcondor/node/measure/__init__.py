"""Measuring a job's processes and cgroup."""
