"""An event log's checkpoint: a place in its files, and what was known of its jobs there."""

from msgspec import Struct

from jobledger_producers.htcondor.eventlog.cursor import Place
from jobledger_producers.htcondor.eventlog.tracker import Known

CHECKPOINT_VERSION = 2


class Checkpoint(Struct):
    place: Place
    known: Known
    version: int = CHECKPOINT_VERSION
