"""A made-up scheduler, added as a real one would be. docs/internals/adding-a-source.md walks through it.

Its log has one line for each finished job: `TOY <number> <owner> <start time> <end time> <exit code>`.
"""
