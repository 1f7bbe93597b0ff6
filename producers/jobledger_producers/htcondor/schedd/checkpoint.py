"""A schedd producer's checkpoint: a place in the log, and what it knew of the queue's jobs there."""

import msgspec
from msgspec import Struct

from jobledger_producers.htcondor.schedd.generations import Generation
from jobledger_producers.htcondor.schedd.tracked import TrackedJob
from jobledger_producers.source import CheckpointError, DamagedCheckpointError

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
    jobs: dict[str, TrackedJob]


class _Version(Struct):
    version: int


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    return msgspec.json.encode(checkpoint)


def decode_checkpoint(encoded: bytes) -> Checkpoint:
    try:
        version = msgspec.json.decode(encoded, type=_Version).version
        if version > CHECKPOINT_VERSION:
            raise CheckpointError(f"it has format {version}, and this release reads up to {CHECKPOINT_VERSION}")
        return msgspec.json.decode(encoded, type=Checkpoint)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedCheckpointError(str(error)) from error
