"""Answers to the accounting questions, the same from either store."""
