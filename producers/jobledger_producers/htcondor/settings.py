"""The `[schedd]`, `[eventlog]` and `[attributes]` sections of the settings."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_SCHEDULER_NAME = re.compile(r"[^#\x00-\x1f\x7f]{1,255}")
_MAX_TYPED_ATTRIBUTES = 500
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,99}")
_MAX_VARIABLES = 32
_TYPES = ("keyword", "long", "double", "boolean", "date")


class ScheddSettings(Struct, frozen=True):
    """The schedd that `produce schedd` and `run` follow."""

    queue_log: Annotated[Path | None, Meta(description="The log: by default HTCondor's `JOB_QUEUE_LOG`.")] = None
    history: Annotated[
        Path | None,
        Meta(description="The history file: by default HTCondor's `HISTORY`, or `history` beside `queue_log`."),
    ] = None
    name: Annotated[
        str | None,
        Meta(
            description="The first part of job ids: by default the schedd's own name. Set it where two schedds "
            "have one name, before the first start: under a new name, jobs that are read again are new jobs."
        ),
    ] = None
    resync_seconds: Annotated[
        float, Meta(description="How often to compare the queue with the schedd, and repair differences; 0 for never.")
    ] = 900

    def __post_init__(self) -> None:
        if self.name is not None and not is_scheduler_name(self.name):
            raise ValueError("name must have 1 to 255 bytes, and no #")
        if not self.resync_seconds >= 0:
            raise ValueError("resync_seconds must be 0 or more")


class EventLogSettings(Struct, frozen=True):
    """The event logs that `produce eventlog` and `run` follow when they are given no path."""

    paths: Annotated[
        tuple[Path, ...], Meta(description="The logs. Without any, `produce eventlog` follows HTCondor's `EVENT_LOG`.")
    ] = ()


class AttributeSettings(Struct, frozen=True):
    """Which attributes of a job's ad are sent, and how they are indexed.

    `keep` and `drop` take `*` and `?`, and ignore case. After adding to `types`, run `setup` and restart the consumers.
    It applies to jobs written from then on, and an existing index cannot change a type.
    """

    keep: Annotated[
        tuple[str, ...], Meta(description='Sensitive attributes that producers may send, such as `["Arguments"]`.')
    ] = ()
    drop: Annotated[
        tuple[str, ...], Meta(description="More attributes not to send. Numbers among them still count toward figures.")
    ] = ()
    types: Annotated[
        dict[str, str],
        Meta(
            description='Up to 500 attributes to index under `ad_typed`, such as `{ Energy = "double" }`. The types '
            "are `keyword`, `long`, `double`, `boolean` and `date`. A value that does not fit is left out."
        ),
    ] = field(default_factory=dict)
    environment: Annotated[
        tuple[str, ...],
        Meta(description="Up to 32 variables to send for webhooks, cut at 1,024 characters. No store keeps them."),
    ] = ()

    def __post_init__(self) -> None:
        if len(self.environment) > _MAX_VARIABLES:
            raise ValueError(f"environment may list at most {_MAX_VARIABLES} variables")
        for name in self.environment:
            if not _VARIABLE_NAME.fullmatch(name):
                raise ValueError(f"{name!r} in environment is not the exact name of a variable, such as RUN_ID")
        if len(self.types) > _MAX_TYPED_ATTRIBUTES:
            raise ValueError(f"types may list at most {_MAX_TYPED_ATTRIBUTES} attributes")
        for name, kind in self.types.items():
            if kind not in _TYPES:
                raise ValueError(f"the type of {name} must be {', '.join(_TYPES[:-1])} or {_TYPES[-1]}")
            if not _ATTRIBUTE_NAME.fullmatch(name):
                raise ValueError(f"{name!r} in types is not an attribute's name")


def is_scheduler_name(name: str) -> bool:
    return _SCHEDULER_NAME.fullmatch(name) is not None and len(name.encode(errors="replace")) <= 255
