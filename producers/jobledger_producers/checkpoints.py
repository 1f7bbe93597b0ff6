"""Decodes any source's checkpoint, which is a JSON object with a `version`."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from jobledger_producers.source import CheckpointError, DamagedCheckpointError
from jobledger_runtime.versions import NewerFormatError, require_known_format, version_of_json

Saved = TypeVar("Saved", bound=Struct)


def decode_checkpoint(encoded: bytes, shape: type[Saved], newest_version: int) -> Saved:
    """Raise CheckpointError if a later release wrote it, and DamagedCheckpointError if it does not have that shape."""
    try:
        require_known_format("it", version_of_json(encoded), newest_version)
        return msgspec.json.decode(encoded, type=shape)
    except NewerFormatError as error:
        raise CheckpointError(error.cause) from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedCheckpointError(str(error)) from error
