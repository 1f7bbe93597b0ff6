"""Holds the hook: `jobobit` runs inside the server, `installation` writes it out, and `spool` reads what it writes."""
