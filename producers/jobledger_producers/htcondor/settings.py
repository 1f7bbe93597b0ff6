"""The `[schedd]`, `[eventlog]` and `[attributes]` sections."""

import re
from pathlib import Path

from msgspec import Struct, field

ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
SCHEDULER_NAME = re.compile(r"[^#\x00-\x1f\x7f]{1,255}")
_MAX_TYPED = 500
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,99}")
_MAX_VARIABLES = 32

_TYPES = ("keyword", "long", "double", "boolean", "date")


class ScheddSettings(Struct, frozen=True):
    queue_log: Path | None = None
    history: Path | None = None
    name: str | None = None
    resync_seconds: float = 900

    def __post_init__(self) -> None:
        if self.name is not None and not is_scheduler_name(self.name):
            raise ValueError("name must have 1 to 255 bytes, and no #")
        if not self.resync_seconds >= 0:
            raise ValueError("resync_seconds must be 0 or more")


class EventLogSettings(Struct, frozen=True):
    paths: tuple[Path, ...] = ()


class AttributeSettings(Struct, frozen=True):
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    types: dict[str, str] = field(default_factory=dict)
    environment: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.environment) > _MAX_VARIABLES:
            raise ValueError(f"environment may list at most {_MAX_VARIABLES} variables")
        for name in self.environment:
            if not _VARIABLE_NAME.fullmatch(name):
                raise ValueError(f"{name!r} in environment is not the exact name of a variable, such as RUN_ID")
        if len(self.types) > _MAX_TYPED:
            raise ValueError(f"types may list at most {_MAX_TYPED} attributes")
        for name, kind in self.types.items():
            if kind not in _TYPES:
                raise ValueError(f"the type of {name} must be {', '.join(_TYPES[:-1])} or {_TYPES[-1]}")
            if not ATTRIBUTE_NAME.fullmatch(name):
                raise ValueError(f"{name!r} in types is not an attribute's name")


def is_scheduler_name(name: str) -> bool:
    return SCHEDULER_NAME.fullmatch(name) is not None and len(name.encode(errors="replace")) <= 255
