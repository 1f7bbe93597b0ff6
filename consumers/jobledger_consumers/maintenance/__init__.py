"""Looking after a store: audit, backup, export, reprocess and retention."""
