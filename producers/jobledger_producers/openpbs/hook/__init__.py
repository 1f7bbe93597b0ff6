"""The jobobit hook: its program, its installation, and the spool that it writes."""
