"""What every long-running command needs: logs, metrics, health checks and a clean stop."""
