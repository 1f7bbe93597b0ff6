"""Parsing the server's accounting log."""
