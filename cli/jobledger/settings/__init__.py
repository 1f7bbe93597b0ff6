"""The settings: `sections` has `Settings` and finds the file, and `loading` parses and checks it."""
