"""The files of one event log. They are known by their content, since names, inodes and sizes all change."""

import os
import pwd
import re
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from copy import copy
from functools import cached_property
from pathlib import Path

from jobledger_producers.htcondor.eventlog import clock
from jobledger_producers.htcondor.eventlog.blocks import Block, GlobalHeader, digest_of, split_blocks, starts_event
from jobledger_runtime.errors import InputError

_CHUNK_BYTES = 64 * 1024
_LONGEST_EVENT = 4 * 1024 * 1024
_ROTATED = re.compile(r"(.+)\.(old|[1-9][0-9]{0,3})", re.DOTALL)
_BLANK = b"\xef\xbb\xbf\0 \t\r\n"


def may_be_event_log(head: bytes) -> bool:
    """Whether a file that begins so is a job event log, perhaps one that was cut in the middle of an event."""
    first, *rest = head.lstrip(_BLANK).split(b"\n")
    return starts_event(first) or any(
        line.rstrip() == b"..." and starts_event(following)
        for line, following in zip([first, *rest], rest, strict=False)
    )


def current_log_of(path: Path) -> Path:
    """The live log that a rotated file belongs to, else the path itself."""
    found = _ROTATED.fullmatch(path.name)
    if not found:
        return path
    live = path.with_name(found[1])
    # `log = job.$(Cluster)` gives such names too.
    alone = found[2] != "old" and path.exists() and not live.exists() and not Path(f"{live}.1").exists()
    return path if alone else live


def files_of(live: Path, *, rotates: bool = True) -> list[tuple[Path, int]]:
    """Those that exist, oldest first, with their inodes so that a rotation between two calls shows."""
    try:
        entries = live.parent.iterdir() if rotates else ()
        names = [found for entry in entries if (found := _ROTATED.fullmatch(entry.name))]
    except (FileNotFoundError, PermissionError):
        names = []
    suffixes = {found[2] for found in names if found[1] == live.name}
    paths = [Path(f"{live}.{number}") for number in sorted(map(int, suffixes - {"old"}), reverse=True)]
    if "old" in suffixes:
        # Both kinds exist only where the number of rotations was changed, which may have been either way.
        old = Path(f"{live}.old")
        paths.insert(len(paths) if paths and _start_of(old) > _start_of(paths[-1]) else 0, old)
    return [(path, inode) for path in (*paths, live) if (inode := _inode_of(path)) is not None]


class LogFile:
    """An open file. It stays readable after it is renamed or deleted, and is never locked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Opening a pipe would otherwise wait for a writer.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(self._descriptor)
        self.inode = status.st_dev, status.st_ino
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise InputError(f"{path} is not a plain file", "Give the file that `log =` names in the submit file.")

    def close(self) -> None:
        os.close(self._descriptor)

    def duplicate(self) -> "LogFile":
        """The same file, whatever its name is by now, to be closed on its own."""
        twin = copy(self)
        twin._descriptor = os.dup(self._descriptor)
        return twin

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    @cached_property
    def owner(self) -> str | None:
        try:
            return pwd.getpwuid(os.fstat(self._descriptor).st_uid).pw_name
        except KeyError:
            return None

    def digest(self, start: int, end: int) -> str:
        return digest_of(os.pread(self._descriptor, end - start, start))

    def blocks_at(self, offset: int) -> list[Block]:
        """The next few. Empty at the end, where half an event may be waiting."""
        for length in (_CHUNK_BYTES, _LONGEST_EVENT):
            data = os.pread(self._descriptor, length, offset)
            if (blocks := list(split_blocks(data, offset))) or len(data) < length:
                return blocks
        return [Block(offset, offset + (data.rfind(b"\n") + 1 or len(data)), "", closed=False)]

    def opening(self) -> tuple[GlobalHeader | None, str | None]:
        """Its header, and the digest of its first event, which names the file. Raises InputError if it is no log."""
        head = os.pread(self._descriptor, _CHUNK_BYTES, 0).lstrip(_BLANK)
        if head.startswith((b"<", b"{", b"[")):
            raise InputError(
                f"{self.path} is in XML or JSON, and only the default format of event logs is read",
                "Take log_xml out of the submit file, and XML or JSON out of the log's format options.",
            )
        # The first lines of a real log may be damaged, or not all there yet.
        if b"\n" in head and not any(map(starts_event, head.split(b"\n"))):
            raise InputError(f"{self.path} is no job event log", "Give the file that `log =` names in the submit file.")
        header = None
        for block in self._blocks():
            if block.global_header:
                header = block.global_header
            elif block.heading:
                return header, block.digest
        return header, None

    def start_time(self) -> int:
        return clock.start_of(self._blocks(), os.fstat(self._descriptor).st_mtime)

    def _blocks(self) -> Iterator[Block]:
        offset = 0
        while blocks := self.blocks_at(offset):
            yield from blocks
            offset = blocks[-1].end


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _start_of(path: Path) -> int:
    with suppress(OSError, InputError, ValueError), closing(LogFile(path)) as file:
        for block in file.blocks_at(0):
            if block.heading and not block.global_header:
                return clock.readings(block.heading, file.start_time())[0]
    return 0
