"""Dropping old records."""
