"""OpenPBS: its accounting log, and the spool that our hook in its server writes."""
