"""Plumbing that knows nothing about jobs."""
