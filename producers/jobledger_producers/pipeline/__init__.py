"""Moving events from a source to a sink."""
