"""Defines the messages between the hook and the agent: hello, instructions, report and final reply.

The hook sends a line of JSON, and the agent replies with lines of words. Each side ignores what it does not know, so
only a change of meaning needs a new version; the agent must go on reading the old ones.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from jobledger_producers.htcondor.classads.literals import parse_scalar
from jobledger_producers.htcondor.node.settings import MAX_SITE_SCRIPTS

VERSION = 1
GREETING = b"jobledger "
MAX_MESSAGE_BYTES = 16 * 1024
MAX_BYTES_WITH_SCRIPTS = 160 * 1024

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_ScriptName = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]{0,63}\Z")]


class Refusal(StrEnum):
    """Says why the agent refused a caller. The values are sent to the hook, and are labels of a metric."""

    NOT_A_HOOK = "not_a_hook"
    TOO_OFTEN = "too_often"
    UNREADABLE = "unreadable"
    NOT_ITS_JOB = "not_its_job"


class _Message(Struct, frozen=True, tag_field="kind"):
    """Carries the protocol version, as both messages of a hook do."""

    version: Annotated[int, Meta(ge=1, le=VERSION)]


class Hello(_Message, frozen=True, tag="hello"):
    """Opens a call with a few attributes of the job's ad."""

    # As the starter wrote them, under names in small letters.
    ad: dict[str, Annotated[str, Meta(max_length=400)]]

    def value(self, name: str) -> object:
        return parse_scalar(self.ad.get(name, "undefined"))


class WatchedFile(Struct, frozen=True):
    """Describes the job's MetricsWatchFile. Both fields are None while there is no such file."""

    size: _Count | None = None
    changed: _Count | None = None


class ScriptResult(Struct, frozen=True):
    """Says how a script ended, and what it printed."""

    ending: str
    code: Annotated[int, Meta(ge=0, le=255)] = 0
    output: Annotated[str, Meta(max_length=8192)] = ""


class HookReport(_Message, frozen=True, tag="report"):
    """Closes a call with what only the job's user can measure."""

    watched: WatchedFile | None = None
    scripts: Annotated[dict[_ScriptName, ScriptResult], Meta(max_length=MAX_SITE_SCRIPTS + 1)] = field(
        default_factory=dict
    )


_DECODER: msgspec.json.Decoder[Hello | HookReport] = msgspec.json.Decoder(Hello | HookReport)


def read_message(line: bytes) -> Hello | HookReport | None:
    """The message in a line, or None if it is not a valid one."""
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def instructions(*, run_scripts: bool) -> bytes:
    """The reply to a hello: whether the hook is to run the scripts."""
    return _reply("welcome", *["scripts"] * run_scripts)


def final_reply(attributes: Mapping[str, str]) -> bytes:
    """The reply that ends a call, with the attributes that the hook is to chirp into the job's ad."""
    return _reply(" ".join(["chirp", *(f"{name}={value}" for name, value in attributes.items())]))


def refusal(reason: str) -> bytes:
    return _reply(f"refused {reason}")


def _reply(*lines: str) -> bytes:
    return GREETING + "\n".join((str(VERSION), *lines, "\n")).encode()
