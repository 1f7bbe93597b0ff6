"""Opening input files, saved or still growing."""
