"""A schedd producer's checkpoint: a place in the log, and what it knew of the queue's jobs there."""

from msgspec import Struct, field

from jobledger_producers.htcondor.rescues import Rescues
from jobledger_producers.htcondor.schedd.generations import Generation
from jobledger_producers.htcondor.schedd.tracked import TrackedJob

CHECKPOINT_VERSION = 1


class Place(Struct, frozen=True):
    generation: Generation
    # Always between two transactions.
    offset: int
    # Whether the generation was read to its end, and the schedd has moved on.
    complete: bool = False


class Checkpoint(Struct):
    version: int
    queue_log: str
    place: Place
    schedd_name: str | None
    latest_time: int | None
    # Since the birth of the queue.
    none_has_left: bool
    jobs: dict[str, TrackedJob]
    rescues: Rescues = field(default_factory=Rescues)
