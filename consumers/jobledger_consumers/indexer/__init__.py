"""Fetch, fold, write: from events to stored records."""
