"""Telling websites and scripts what has happened to jobs."""
