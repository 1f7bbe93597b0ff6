"""Which of the paths that a person gives hold something that we read."""

import codecs
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jobledger_producers.follow import unreadable
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles, current_log_of, may_be_queue_log
from jobledger_runtime.errors import InputError

_GIVE_A_QUEUE_LOG = "Give a schedd's job_queue.log, or the folder that holds it."
_HEAD_BYTES = 4096
_OTHER_FORMATS = (
    (re.compile(rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04"), "is compressed", "Unpack it first."),
    (re.compile(rb"\xff\xfe|\xfe\xff"), "is saved as UTF-16", "Give the file as the schedd wrote it, or as UTF-8."),
    (re.compile(rb"10[1-6] "), "begins in the middle of a queue log", "Give the whole file, from its 107 line."),
    (re.compile(rb"[0-9]{3} \([0-9]+\.[0-9]+"), "is a job event log, which this release does not read", None),
    (re.compile(rb"\w+ = "), "holds ads as in a history file, which this release does not read", None),
)


@dataclass
class Inputs:
    queue_logs: list[QueueLogFiles] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)


def find_inputs(paths: Sequence[Path]) -> Inputs:
    """Generations of one log are read together and in order, however they were named or found."""
    inputs = Inputs()
    named: dict[Path, set[Path]] = {}
    for path in paths:
        try:
            for log in _queue_logs_at(path):
                log = log.parent.resolve() / log.name
                named.setdefault(current_log_of(log), set()).add(log)
        except OSError as error:
            inputs.errors.append(unreadable(Path(error.filename or path), error))
        except InputError as error:
            inputs.errors.append(error)
    for current, logs in named.items():
        inputs.queue_logs.append(QueueLogFiles(current, only=None if current in logs else sorted(logs)))
    return inputs


def require_queue_log(path: Path) -> None:
    """For a log that is to be followed, which may still be empty."""
    try:
        if (head := _head(path)) and not may_be_queue_log(head):
            raise _unrecognised(path, head)
    except OSError as error:
        raise unreadable(path, error) from error


def _queue_logs_at(path: Path) -> list[Path]:
    if not path.is_dir():
        require_queue_log(path)
        if not _head(path):
            raise InputError(f"{path} is empty", _GIVE_A_QUEUE_LOG)
        return [path]
    if logs := list(_search(path)):
        return logs
    raise InputError(f"There is no queue log in {path}", _GIVE_A_QUEUE_LOG)


def _search(folder: Path) -> Iterator[Path]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    logs = [entry for entry in entries if entry.is_file() and _is_queue_log_among_others(entry)]
    yield from logs
    # The folders inside a spool hold users' files, which must never be taken for the schedd's word.
    if not logs:
        for entry in entries:
            if entry.is_dir() and not entry.is_symlink():
                yield from _search(entry)


def _is_queue_log_among_others(path: Path) -> bool:
    # A compaction in progress, and the negotiator's log, which has the same format.
    if path.suffix == ".tmp" or path.name.startswith("Accountant"):
        return False
    try:
        head = _head(path)
    except PermissionError:
        if path.name.startswith("job_queue.log"):
            raise
        return False
    return len(head) > len(b"107 ") and may_be_queue_log(head)


def _head(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path} is not a plain file", "Give the path of a schedd's job_queue.log.")
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _unrecognised(path: Path, head: bytes) -> InputError:
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    for pattern, cause, remedy in _OTHER_FORMATS:
        if pattern.match(head):
            return InputError(f"{path} {cause}", remedy or _GIVE_A_QUEUE_LOG)
    return InputError(f"{path} is in no format that jobledger recognises", _GIVE_A_QUEUE_LOG)
