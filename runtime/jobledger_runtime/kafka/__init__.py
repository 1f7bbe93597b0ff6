"""Writes and reads Kafka topics without losing a message.

- `settings` has the `[kafka]` section, and `clients` builds clients from it and explains their errors.
- `topics` creates and inspects topics, and `registry` talks to a schema registry.
- `publisher` sends messages until they are acknowledged.
- `reader` is the loop of a service that reads a topic. It fetches through `subscriber`, saves `positions` with the
  results, and measures its lag in time with `progress`.
- `checks` has the checks of `doctor`.
"""
