"""Cuts a file of a log into the text of single events."""

import re
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import NamedTuple

from jobledger_producers.files.opening import InputFile

LONGEST_EVENT = 4 * 1024 * 1024
_CHUNK_BYTES = 64 * 1024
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
BLANK = b"\0 \t\r\n"


class GlobalHeader(NamedTuple):
    """The first event of each file of the global log. HTCondor rewrites it, time and all, as it rotates the file."""

    created: int
    sequence: int | None


class Block(NamedTuple):
    """A stretch of a file that should be one event."""

    start: int
    raw: bytes
    # Without blank lines, carriage returns and the closing dots.
    text: str
    # False if another event began before the dots.
    closed: bool = True

    @property
    def end(self) -> int:
        return self.start + len(self.raw)

    @property
    def heading(self) -> re.Match[str] | None:
        """The event's first line, parsed. None if the block is no whole event."""
        return HEADING.match(self.text) if self.closed else None

    @property
    def global_header(self) -> GlobalHeader | None:
        found = _GLOBAL_HEADER.match(self.text)
        return GlobalHeader(int(found[1]), int(found[2]) if found[2] else None) if found else None

    @property
    def text_digest(self) -> str:
        return digest_of(self.text.encode())


def digest_of(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()


def starts_event(line: bytes) -> bool:
    return _STARTS_EVENT.match(line.lstrip(_PADDING)) is not None


def blocks_at(file: InputFile, offset: int) -> list[Block]:
    """The next few blocks. Empty at the end, where half an event may be waiting."""
    return _blocks_at(offset or file.text_start, file.read_at)


def peek_blocks(file: InputFile) -> Iterator[Block]:
    """All blocks, to recognise a file by. Unlike `blocks_at`, it does not first check that an archive is sound."""
    offset = file.text_start
    while blocks := _blocks_at(offset, file.peek_at):
        yield from blocks
        offset = blocks[-1].end


def _blocks_at(offset: int, read_at: Callable[[int, int], bytes]) -> list[Block]:
    """A long stretch that is no event is one block without text, which is closed if it is only blank."""
    for length in (_CHUNK_BYTES, LONGEST_EVENT):
        data = read_at(offset, length)
        is_all = len(data) < length
        if not (is_all or _LIKE_HEADING.search(data)):
            break
        if (blocks := list(_split(data, offset))) or is_all:
            return blocks
    end = data.rfind(b"\n") + 1 or data.rfind(b"\0") + 1 or len(data)
    return [Block(offset, data[:end], "", closed=not data[:end].strip(BLANK))]


def _split(data: bytes, offset: int) -> Iterator[Block]:
    """Cuts `data`, which is from that offset of its file. An event that has not ended yet is left out."""
    lines: list[bytes] = []
    start = end = 0
    for raw in data.split(b"\n"):
        line = raw.lstrip(_PADDING).rstrip(b"\r")
        line_start, end = end, end + len(raw) + 1
        if line.rstrip() == b"...":
            if lines:
                yield Block(offset + start, data[start:end], _text(lines))
            lines, start = [], end
        elif lines and _STARTS_EVENT.match(line):
            yield Block(offset + start, data[start:line_start], _text(lines), closed=False)
            lines, start = [line], line_start
        # An indented line may be an empty field, on which the meaning of the next depends.
        elif line.strip() or (lines and line):
            lines.append(line)


def _text(lines: list[bytes]) -> str:
    return b"\n".join(lines).decode(errors="replace").replace("\0", "\ufffd")
