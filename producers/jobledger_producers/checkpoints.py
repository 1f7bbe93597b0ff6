"""Reading any source's checkpoint: JSON with a `version`."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from jobledger_producers.source import CheckpointError, DamagedCheckpointError

Saved = TypeVar("Saved", bound=Struct)


class _Version(Struct):
    version: int


def decode_checkpoint(encoded: bytes, shape: type[Saved], newest_version: int) -> Saved:
    try:
        version = msgspec.json.decode(encoded, type=_Version).version
        if version > newest_version:
            raise CheckpointError(f"it has format {version}, and this release reads up to {newest_version}")
        return msgspec.json.decode(encoded, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedCheckpointError(str(error)) from error
