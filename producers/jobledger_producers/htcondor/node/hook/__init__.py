"""The starter's hook: its program, its installation, and the socket that it calls."""
