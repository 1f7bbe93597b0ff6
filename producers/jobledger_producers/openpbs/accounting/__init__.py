"""Reads the accounting log: `record_text` parses a record, `records` finds them, and `tracker` follows their jobs."""
