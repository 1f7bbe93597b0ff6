"""An event log's checkpoint: a place in its files, and what was known of its jobs there."""

import msgspec
from msgspec import Struct

from jobledger_producers.htcondor.eventlog.cursor import Place
from jobledger_producers.htcondor.eventlog.tracker import Known
from jobledger_producers.source import CheckpointError, DamagedCheckpointError

_VERSION = 1


class Checkpoint(Struct):
    place: Place
    known: Known
    version: int = _VERSION


class _Version(Struct):
    version: int


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    return msgspec.json.encode(checkpoint)


def decode_checkpoint(encoded: bytes) -> Checkpoint:
    try:
        version = msgspec.json.decode(encoded, type=_Version).version
        if version > _VERSION:
            raise CheckpointError(f"it has format {version}, and this release reads up to {_VERSION}")
        return msgspec.json.decode(encoded, type=Checkpoint)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedCheckpointError(str(error)) from error
