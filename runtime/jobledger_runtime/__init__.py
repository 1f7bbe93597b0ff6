"""The plumbing that producers and consumers share. It knows nothing about jobs.

- `errors` has the errors that a person can act on, and `versions` refuses stored data of a later release.
- `accounts`, `timezones`, `urls` and `secret_files` read what the system and the settings name.
- `service` has what a long-running command needs, and `storage` has files that must survive a crash.
- `http_client` is the one HTTP client, `checks` has the findings of `doctor`, and `kafka` has the Kafka clients.
"""
