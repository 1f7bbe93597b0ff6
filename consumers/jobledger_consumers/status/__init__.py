"""This package says whether the pipeline works, for the command `status` and the site's front page.

`reading` asks the store, Kafka and the outbox, `verdict` decides what needs a person, and `text` prints the `model`.
"""
