"""Writes and reads Kafka topics without losing a message.

- `settings` has the `[kafka]` section, and `clients` builds clients from it and explains their errors.
- `topics` creates, inspects and reads whole topics, and `registry` talks to a schema registry.
- `publisher` sends messages until they are acknowledged.
- `reader` is the loop of a service that reads a topic. It fetches through `subscriber`, and saves `positions`.
- `checks` has the checks of `doctor`.
"""
