"""Job event logs: a user's own, a DAG's, or the global EVENT_LOG."""
