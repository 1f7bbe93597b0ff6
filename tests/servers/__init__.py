"""Real servers for the tests: installed if missing, started on loopback, stopped at the end."""
