"""The `jobledger` command with the toy in its catalog: `python -m tests.support.toy_scheduler ingest toy.log`."""

from jobledger.main import main
from jobledger_producers import catalog
from tests.support.toy_scheduler.kind import ToyKind

# This stands for the one line in catalog.py. It works because `main` imports no command until it runs one.
catalog.SOURCE_KINDS += (ToyKind(),)
main()
