"""Finds and reads the files of one event log. They are known by content, since names, inodes and sizes all change."""

import pwd
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import ARCHIVE_SUFFIXES, plain_or_archive, without_archive_suffix
from jobledger_producers.htcondor.eventlog import clock
from jobledger_producers.htcondor.eventlog.blocks import (
    Block,
    GlobalHeader,
    digest_of,
    may_hold_event,
    split_blocks,
    starts_event,
)
from jobledger_runtime.errors import InputError

HEAD_BYTES = _CHUNK_BYTES = 64 * 1024
LONGEST_EVENT = 4 * 1024 * 1024
_ROTATED = re.compile(r"(.+)\.(old|[1-9][0-9]{0,3})", re.DOTALL)
_BLANK = b"\0 \t\r\n"


def may_be_event_log(head: bytes) -> bool:
    """Whether a file that begins so is a job event log, perhaps with stray lines or half an event first."""
    first, *rest = head.lstrip(_BLANK).split(b"\n")
    return starts_event(first) or (any(map(starts_event, rest)) and b"..." in map(bytes.rstrip, (first, *rest)))


def current_log_of(path: Path) -> Path:
    """The live log that a rotated file or an archive belongs to, else the path itself."""
    path = without_archive_suffix(path)
    found = _ROTATED.fullmatch(path.name)
    if not found:
        return path
    live = path.with_name(found[1])
    # `log = job.$(Cluster)` gives such names too.
    alone = found[2] != "old" and _exists(path) and not _exists(live) and not _exists(Path(f"{live}.1"))
    return path if alone else live


def files_of(live: Path, *, rotates: bool = True) -> list[tuple[Path, int]]:
    """The log's files, oldest first, with their inodes so that a rotation between two calls shows."""
    rotated = _rotations_of(live) if rotates else []
    # An archive beside a rotated file is being made of it. One beside the live log is of an earlier time.
    files = [Path(f"{path}{suffix}") for path in rotated for suffix in ("", *ARCHIVE_SUFFIXES)]
    files += (Path(f"{live}{suffix}") for suffix in (*ARCHIVE_SUFFIXES, ""))
    return [(path, inode) for path in files if (inode := _inode_of(path)) is not None]


def owner_of(file: InputFile) -> str | None:
    try:
        return pwd.getpwuid(file.status().st_uid).pw_name
    except KeyError:
        return None


def digest_between(file: InputFile, start: int, end: int) -> str:
    return digest_of(file.peek_at(start, end - start))


def identify(file: InputFile) -> tuple[GlobalHeader | None, str | None]:
    """A file's header, and the digest of its first event, which names it. Raises InputError if it is no log."""
    head = file.head(HEAD_BYTES).lstrip(_BLANK)
    if not any(map(starts_event, head.split(b"\n"))):
        if damage := file.damage():
            raise damage
        if head.startswith((b"<", b"{", b"[")):
            raise InputError(
                f"{file.path} is in XML or JSON, and only the default format of event logs is read",
                "Take log_xml out of the submit file, and XML or JSON out of the log's format options.",
            )
        # The first line of a real log may not be all there yet.
        if b"\n" in head:
            raise InputError(f"{file.path} is no job event log", "Give the file that `log =` names in the submit file.")
    header = None
    for block in peek_blocks(file):
        if block.global_header:
            header = block.global_header
        elif block.heading:
            return header, block.digest
    if damage := file.damage():
        raise damage
    return header, None


def start_time(file: InputFile) -> int:
    """About when the file's first event happened."""
    return clock.start_of(peek_blocks(file), file.status().st_mtime)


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
        if not (is_all or may_hold_event(data)):
            break
        if (blocks := list(split_blocks(data, offset))) or is_all:
            return blocks
    end = data.rfind(b"\n") + 1 or data.rfind(b"\0") + 1 or len(data)
    return [Block(offset, offset + end, "", closed=not data[:end].strip(_BLANK))]


def _rotations_of(live: Path) -> list[Path]:
    """The names of the rotated files, oldest first and without the suffixes of archives."""
    try:
        matches = [_ROTATED.fullmatch(without_archive_suffix(entry).name) for entry in live.parent.iterdir()]
    except (FileNotFoundError, PermissionError):
        return []
    suffixes = {found[2] for found in matches if found and found[1] == live.name}
    numbered = [Path(f"{live}.{number}") for number in sorted(map(int, suffixes - {"old"}), reverse=True)]
    if "old" not in suffixes:
        return numbered
    # Both kinds exist only where the number of rotations was changed, which may have been either way.
    old = Path(f"{live}.old")
    return (
        [*numbered, old] if numbered and _first_event_time(old) > _first_event_time(numbered[-1]) else [old, *numbered]
    )


def _exists(path: Path) -> bool:
    return plain_or_archive(path).exists()


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _first_event_time(path: Path) -> int:
    with suppress(OSError, InputError, ValueError), open_file(plain_or_archive(path)) as file:
        for block in blocks_at(file, 0):
            if block.heading and not block.global_header:
                return clock.event_time(block.heading, start_time(file))[0]
    return 0
