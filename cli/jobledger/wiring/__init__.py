"""Building sources, stores and services from the settings."""
