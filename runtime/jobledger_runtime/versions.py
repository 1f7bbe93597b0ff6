"""Refuses stored data that a later release wrote. Every stored format has a version, and is checked here."""

import msgspec

from jobledger_runtime.errors import JobledgerError

_UPGRADE = "Upgrade jobledger."


class NewerFormatError(JobledgerError):
    """A later release wrote the data. Writing to it here could drop what that release added."""

    def __init__(self, what: object, version: int, newest: int, remedy: str = _UPGRADE) -> None:
        super().__init__(f"{what} has format {version}, and this release reads up to {newest}", remedy)


class _Versioned(msgspec.Struct):
    """The one member that every versioned JSON object has."""

    version: int


def require_known_format(what: object, version: int, newest: int, remedy: str = _UPGRADE) -> None:
    """Raise NewerFormatError if the version is above the newest that this release knows. `what` names the data."""
    if version > newest:
        raise NewerFormatError(what, version, newest, remedy)


def version_of_json(encoded: bytes) -> int:
    """Return the `version` of a JSON object, whose other members may have any shape. Raises msgspec.DecodeError."""
    return msgspec.json.decode(encoded, type=_Versioned).version
