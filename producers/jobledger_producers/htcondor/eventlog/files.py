"""The files of one event log. They are known by their content, since names, inodes and sizes all change."""

import os
import pwd
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from jobledger_producers.files.offsets import OffsetFile
from jobledger_producers.files.saved import ARCHIVE_SUFFIXES, plain_or_archive, without_archive_suffix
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
_BLANK = b"\xef\xbb\xbf\0 \t\r\n"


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
    alone = found[2] != "old" and _is_kept(path) and not _is_kept(live) and not _is_kept(Path(f"{live}.1"))
    return path if alone else live


def files_of(live: Path, *, rotates: bool = True) -> list[tuple[Path, int]]:
    """Those that exist, oldest first, with their inodes so that a rotation between two calls shows."""
    try:
        entries = live.parent.iterdir() if rotates else ()
        names = [found for entry in entries if (found := _ROTATED.fullmatch(without_archive_suffix(entry).name))]
    except (FileNotFoundError, PermissionError):
        names = []
    suffixes = {found[2] for found in names if found[1] == live.name}
    paths = [Path(f"{live}.{number}") for number in sorted(map(int, suffixes - {"old"}), reverse=True)]
    if "old" in suffixes:
        # Both kinds exist only where the number of rotations was changed, which may have been either way.
        old = Path(f"{live}.old")
        paths.insert(len(paths) if paths and _start_of(old) > _start_of(paths[-1]) else 0, old)
    # An archive beside a rotated file is being made of it. One beside the live log is of an earlier time.
    files = [Path(f"{path}{suffix}") for path in paths for suffix in ("", *ARCHIVE_SUFFIXES)]
    files += (Path(f"{live}{suffix}") for suffix in (*ARCHIVE_SUFFIXES, ""))
    return [(path, inode) for path in files if (inode := _inode_of(path)) is not None]


class LogFile(OffsetFile):
    """An open file of events. It is never locked."""

    def duplicate(self) -> "LogFile":
        """The same file, whatever its name is by now, to be closed on its own. Only one of the two may be read on."""
        return LogFile(self.path, os.dup(self._saved.fileno()))

    @cached_property
    def owner(self) -> str | None:
        try:
            return pwd.getpwuid(self.status().st_uid).pw_name
        except KeyError:
            return None

    def digest(self, start: int, end: int) -> str:
        return digest_of(self.peek(end - start, start))

    def blocks_at(self, offset: int) -> list[Block]:
        """The next few. Empty at the end, where half an event may be waiting."""
        return _blocks_at(offset, self.read_at)

    def opening(self) -> tuple[GlobalHeader | None, str | None]:
        """Its header, and the digest of its first event, which names the file. Raises InputError if it is no log."""
        head = self.peek(HEAD_BYTES).lstrip(_BLANK)
        if not any(map(starts_event, head.split(b"\n"))):
            if damage := self.damage():
                raise damage
            if head.startswith((b"<", b"{", b"[")):
                raise InputError(
                    f"{self.path} is in XML or JSON, and only the default format of event logs is read",
                    "Take log_xml out of the submit file, and XML or JSON out of the log's format options.",
                )
            # The first line of a real log may not be all there yet.
            if b"\n" in head:
                raise InputError(
                    f"{self.path} is no job event log", "Give the file that `log =` names in the submit file."
                )
        header = None
        for block in self.blocks():
            if block.global_header:
                header = block.global_header
            elif block.heading:
                return header, block.digest
        if damage := self.damage():
            raise damage
        return header, None

    def start_time(self) -> int:
        return clock.start_of(self.blocks(), self.status().st_mtime)

    def blocks(self) -> Iterator[Block]:
        """All, for a look ahead. Unlike `blocks_at`, it does not first check that an archive is sound."""
        offset = 0
        while blocks := _blocks_at(offset, lambda start, length: self.peek(length, start)):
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


def _is_kept(path: Path) -> bool:
    return plain_or_archive(path).exists()


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _start_of(path: Path) -> int:
    with suppress(OSError, InputError, ValueError), closing(LogFile(plain_or_archive(path))) as file:
        for block in file.blocks_at(0):
            if block.heading and not block.global_header:
                return clock.readings(block.heading, file.start_time())[0]
    return 0
