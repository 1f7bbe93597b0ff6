"""Cuts a log's bytes into the text of single events."""

import re
from collections.abc import Iterator
from hashlib import blake2b
from typing import NamedTuple

_HEADING = (
    r"(?P<kind>\d{3}) \((?P<cluster>-?\d{1,10})\.(?P<proc>-?\d{1,10})\.(?P<node>-?\d{1,10})\) "
    r"(?P<time>(?:(?P<year>\d{4})-)?(?P<month>\d\d)[-/](?P<day>\d\d)[ T]"
    r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)"
    r"(?:\.\d+)?(?P<zone>Z|[+-]\d\d:?\d\d)?) "
)
HEADING = re.compile(_HEADING, re.ASCII)
_STARTS_EVENT = re.compile(_HEADING.encode())
# The part of a heading that is quick to search for.
_LIKE_HEADING = re.compile(rb" \(-?\d{1,10}\.-?\d{1,10}\.-?\d{1,10}\) \d\d")
_GLOBAL_HEADER = re.compile(
    r"008 [^\n]{0,80} Global JobLog: ctime=(\d{1,11}) (?:[^\n]*?sequence=(\d{1,18}))?", re.ASCII
)
# A writer leaves a hole of these in a file that was truncated under it.
_PADDING = b"\0"


class GlobalHeader(NamedTuple):
    """The first event of each file of the global log. HTCondor rewrites it, time and all, as it rotates the file."""

    created: int
    sequence: int | None


class Block(NamedTuple):
    """A stretch of a file that should be one event, with its offsets."""

    start: int
    end: int
    # Without blank lines, carriage returns and the closing dots.
    text: str
    # False if another event began before the dots.
    closed: bool = True

    @property
    def heading(self) -> re.Match[str] | None:
        """The event's first line, parsed. None if the block is no whole event."""
        return HEADING.match(self.text) if self.closed else None

    @property
    def global_header(self) -> GlobalHeader | None:
        found = _GLOBAL_HEADER.match(self.text)
        return GlobalHeader(int(found[1]), int(found[2]) if found[2] else None) if found else None

    @property
    def is_blank(self) -> bool:
        return self.closed and not self.text

    @property
    def digest(self) -> str:
        return digest_of(self.text.encode())


def digest_of(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()


def starts_event(line: bytes) -> bool:
    return _STARTS_EVENT.match(line.lstrip(_PADDING)) is not None


def may_hold_event(data: bytes) -> bool:
    return _LIKE_HEADING.search(data) is not None


def split_blocks(data: bytes, offset: int) -> Iterator[Block]:
    """Cuts `data`, which is from that offset of its file. An event that has not ended yet is left out."""
    lines: list[bytes] = []
    start, limit = offset, offset + len(data)
    for raw in data.split(b"\n"):
        line = raw.lstrip(_PADDING).rstrip(b"\r")
        end = min(offset + len(raw) + 1, limit)
        if line.rstrip() == b"...":
            if lines:
                yield Block(start, end, _text(lines))
            lines, start = [], end
        elif line:
            if lines and _STARTS_EVENT.match(line):
                yield Block(start, offset, _text(lines), closed=False)
                lines, start = [], offset
            # An indented line may be an empty field, on which the meaning of the next depends.
            if lines or line.strip():
                lines.append(line)
        offset = end


def _text(lines: list[bytes]) -> str:
    return b"\n".join(lines).decode(errors="replace").replace("\0", "\ufffd")
