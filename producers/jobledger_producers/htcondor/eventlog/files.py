"""Finds the files of one event log. They are known by content, since names, inodes and sizes all change."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.files.opening import InputFile
from jobledger_producers.files.paths import ARCHIVE_SUFFIXES, plain_or_archive, without_archive_suffix
from jobledger_producers.htcondor.eventlog.blocks import BLANK, peek_blocks, starts_event
from jobledger_producers.htcondor.eventlog.clock import dated_headings
from jobledger_runtime.errors import InputError

_HEAD_BYTES = 64 * 1024
_ROTATED = re.compile(r"(.+)\.(old|[1-9][0-9]{0,3})", re.DOTALL)


class LogFile(NamedTuple):
    """An open file of a log. Its name is the digest of its first event."""

    file: InputFile
    name: str
    # Its number among the files of the global log.
    sequence: int | None


def may_be_event_log(head: bytes) -> bool:
    """Whether a file that begins so is a job event log, perhaps with stray lines or half an event first."""
    first, *rest = head.lstrip(BLANK).split(b"\n")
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


def files_of(live: Path, *, rotates: bool) -> list[tuple[Path, int]]:
    """The log's files, oldest first, with their inodes so that a rotation between two calls shows."""
    rotated = _rotations_of(live) if rotates else []
    # An archive beside a rotated file is being made of it. One beside the live log is of an earlier time.
    paths = [Path(f"{path}{suffix}") for path in rotated for suffix in ("", *ARCHIVE_SUFFIXES)]
    paths += (Path(f"{live}{suffix}") for suffix in (*ARCHIVE_SUFFIXES, ""))
    found = []
    for path in paths:
        with suppress(FileNotFoundError):
            found.append((path, path.stat().st_ino))
    return found


def identify(file: InputFile) -> LogFile | None:
    """None for a file that has no whole event yet. Raises InputError if it is no log."""
    head = file.head(_HEAD_BYTES).lstrip(BLANK)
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
    sequence = None
    for block in peek_blocks(file):
        if header := block.global_header:
            sequence = header.sequence
        elif block.heading:
            return LogFile(file, block.text_digest, sequence)
    if damage := file.damage():
        raise damage
    return None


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
    is_newest = numbered and _first_event_time(old) > _first_event_time(numbered[-1])
    return [*numbered, old] if is_newest else [old, *numbered]


def _exists(path: Path) -> bool:
    return plain_or_archive(path).exists()


def _first_event_time(path: Path) -> int:
    return next((time for _, time in dated_headings(path)), 0)
