"""What every long-running command needs.

- `logs` writes the log, and `health` knows whether the service's loops are alive and ready.
- `metrics` serves that and the Prometheus metrics, through `http_server`.
- `shutdown` stops the service cleanly, and notifies systemd.
"""
