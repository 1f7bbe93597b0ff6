"""One job or DAG, for a person to read."""
