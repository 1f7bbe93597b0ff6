"""Runs the command as `python -m jobledger`."""

from jobledger.main import main

main()
