"""Which of the paths that a person gives hold something that we read."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from jobledger_producers.files.lines import unreadable
from jobledger_producers.files.passed_over import PassedOver
from jobledger_producers.files.saved import ArchiveError, SavedFile, without_archive_suffix
from jobledger_producers.htcondor.dagman.declarations import is_dag_text, with_sub_dags
from jobledger_producers.htcondor.dagman.names import dag_of, has_manager_log, whole_path
from jobledger_producers.htcondor.eventlog import files as event_log_files
from jobledger_producers.htcondor.history.ad_files import begins_like_ads, holds_ads, names_a_job
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles, current_log_of, may_be_queue_log
from jobledger_producers.openpbs.accounting.records import first_stamp
from jobledger_producers.openpbs.day_files import ACCOUNTING_FILE
from jobledger_producers.openpbs.hook.spool import SPOOL_FILE, SPOOL_MARK
from jobledger_runtime.errors import InputError

_WHAT_WE_READ = (
    "Give a job_queue.log, history, condor_history's -long or -json output, an event log, a DAG file, "
    "an OpenPBS accounting file, or a folder."
)
_RAW_HEAD_BYTES = 4096
_FIRST_LINE_BYTES = 100
_UNRECOGNISED = "is in no format that jobledger recognises"
_ONLY_RETURNS = "has only carriage returns to end its lines"
_CONTAINERS = (
    (re.compile(rb"\x28\xb5\x2f\xfd|PK\x03\x04"), "is compressed with zip or zstd"),
    (re.compile(rb"\x1f\x8b|BZh|\xfd7zXZ"), "is compressed twice"),
    (re.compile(rb"(?s:.{257})ustar[\0 ]"), "is a tar archive"),
)
_OTHER_FORMATS = (
    (re.compile(rb"[0-9]{3} [0-9(][^\r\n]*\r(?!\n)"), _ONLY_RETURNS, "Give the original."),
    (re.compile(rb"[0-9/]{10} [0-9:]{8};[0-9a-f]{4};"), "is a PBS daemon's log", "Give server_priv/accounting."),
    (
        re.compile(rb"(?:.*\n){0,50}?(?:10[1-4] -?[0-9]+\.-?[0-9]+\s|10[56] ?\r?\n)"),
        "begins in the middle of a queue log, whose jobs cannot be known without its start",
        "Give the whole file, from its 107 line.",
    ),
    (
        re.compile(rb'(?s:.{0,1000}?)(?:<a n="MyType"><s>|"MyType": ?")\w+Event\b'),
        "is an event log in XML or JSON",
        "Only the default format is read: take log_xml out of the submit file.",
    ),
)
# A compaction in progress; the negotiator's log and the startd's history, which have the same formats.
_NOT_THE_SCHEDDS = re.compile(r"\..*|.*\.tmp|Accountant.*|startd_history.*", re.DOTALL)
_OUR_EXPORT = re.compile(rb'\{"(?:jobledger_backup"|id":"[^"]*","@timestamp")')
_TO_ACCOUNTING = ("server_priv/accounting", "accounting")
_OUR_NAMES = ("job_queue.log", "history", "epoch_history")
_NAMED_LIKE_INPUT = re.compile(r"log|history", re.IGNORECASE)


class _FormatError(InputError):
    """A file that holds nothing that we read. `reason` says why, and does not name it."""

    def __init__(self, path: Path, reason: str, remedy: str) -> None:
        super().__init__(f"{path} {reason}", remedy)
        self.reason = reason


class Format(Enum):
    QUEUE_LOG = auto()
    ADS = auto()
    EVENT_LOG = auto()
    DAG = auto()
    PBS_ACCOUNTING = auto()
    PBS_SPOOL = auto()


@dataclass
class Inputs:
    queue_logs: list[QueueLogFiles] = field(default_factory=list)
    ad_files: list[Path] = field(default_factory=list)
    event_logs: list[Path] = field(default_factory=list)
    dags: list[Path] = field(default_factory=list)
    pbs_accounting: list[Path] = field(default_factory=list)
    pbs_spool: list[Path] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)

    def leave_out_what_dags_cover(self) -> None:
        """A DAG brings its own logs and its sub-DAGs, and knows more of them than they do by themselves."""
        below = {dag: with_sub_dags(dag) for dag in self.dags}
        covered: set[Path] = set()
        self.dags = []
        for dag in sorted(below, key=lambda each: -len(below[each])):
            if dag not in covered:
                self.dags.append(dag)
                covered |= below[dag]
        self.event_logs = [log for log in self.event_logs if dag_of(log) not in covered]


def without_files_of_dags(paths: Sequence[Path]) -> list[Path]:
    """`my.dag*` names all that DAGMan wrote beside it, most of which cannot be read alone."""
    named = {whole_path(path) for path in paths if is_submitted_dag(path)}
    return [
        path for path in paths if not ((dag := dag_of(path)) and is_submitted_dag(dag) and whole_path(dag) in named)
    ]


def find_inputs(paths: Sequence[Path]) -> Inputs:
    """Generations of one log are read together and in order, however they were named or found.

    The files of a folder that are left out are logged, with the reasons.
    """
    inputs, search = Inputs(), _Search()
    found: dict[Path, Format] = {}
    for path in without_files_of_dags(paths):
        try:
            files = search.in_folder(path) if path.is_dir() else {path: _format_of(path)}
            if not files and not (inputs.errors or search.errors):
                raise InputError(
                    f"There is no queue log, history, event log or accounting log in {path}", _WHAT_WE_READ
                )
            found |= {whole_path(file) if kind is Format.DAG else _placed(file): kind for file, kind in files.items()}
        except OSError as error:
            inputs.errors.append(unreadable(Path(error.filename or path), error))
        except InputError as error:
            inputs.errors.append(error)
    inputs.errors += search.errors.values()
    by_kind = {kind: [file for file in found if found[file] is kind] for kind in Format}
    inputs.queue_logs = _queue_logs(by_kind[Format.QUEUE_LOG], list(map(_placed, search.errors)))
    inputs.event_logs = list(dict.fromkeys(map(event_log_files.current_log_of, by_kind[Format.EVENT_LOG])))
    inputs.ad_files, inputs.dags = by_kind[Format.ADS], by_kind[Format.DAG]
    inputs.pbs_accounting, inputs.pbs_spool = by_kind[Format.PBS_ACCOUNTING], by_kind[Format.PBS_SPOOL]
    inputs.leave_out_what_dags_cover()
    search.passed_over.log(unless=lambda file: _placed(file) in found or _placed(file) in inputs.event_logs)
    return inputs


def _placed(file: Path) -> Path:
    return file.parent.resolve() / file.name


def _queue_logs(files: list[Path], refused: list[Path]) -> list[QueueLogFiles]:
    generations: dict[Path, list[Path]] = {}
    for file in sorted(files):
        generations.setdefault(current_log_of(file), []).append(file)
    logs = []
    for name, of_one_log in generations.items():
        current = next((file for file in of_one_log if without_archive_suffix(file) == name), None)
        logs.append(QueueLogFiles(current, refused=refused) if current else QueueLogFiles(name, only=of_one_log))
    return logs


def format_to_follow(path: Path) -> Format | None:
    """None while too little of the file is written to tell."""
    try:
        if is_submitted_dag(path):
            return Format.DAG
        head = _raw_head(path)
        if b"\n" not in head and len(head) < _FIRST_LINE_BYTES and not may_be_queue_log(head):
            return Format.DAG if is_dag_text(path.name, head) else None
        if (kind := _format_of(path)) is Format.ADS:
            raise InputError(f"{path} holds ads, which cannot be followed", "Load it with `jobledger ingest`.")
    except OSError as error:
        raise unreadable(path, error) from error
    return kind


def pbs_format_to_follow(path: Path) -> Format | None:
    """For a file or a folder that holds the files of one day after another."""
    try:
        if not os.path.isdir(path):  # noqa: PTH112 (Path's own raises if a folder above is closed to us)
            return kind if (kind := format_to_follow(path)) in (Format.PBS_ACCOUNTING, Format.PBS_SPOOL) else None
        names = sorted(entry.name for entry in path.iterdir())
        if any(map(SPOOL_FILE.fullmatch, names)):
            return Format.PBS_SPOOL
        days = (path / name for name in reversed(names) if ACCOUNTING_FILE.fullmatch(name))
        newest = next((day for day in days if day.is_file() and day.stat().st_size > _FIRST_LINE_BYTES), None)
        is_accounting = _format_of(newest) is Format.PBS_ACCOUNTING if newest else path.name == "accounting"
    except OSError as error:
        raise unreadable(path, error) from error
    return Format.PBS_ACCOUNTING if is_accounting else None


def is_submitted_dag(path: Path) -> bool:
    """Whatever is in the file by now, and even if it is gone."""
    return bool(path.name) and has_manager_log(path)


class _Search:
    """A search of folders, with what it did not take."""

    def __init__(self) -> None:
        self.errors: dict[Path, InputError] = {}
        self.passed_over = PassedOver()

    def in_folder(self, folder: Path) -> dict[Path, Format]:
        found = dict(self._search(folder))
        if {Format.QUEUE_LOG, Format.ADS}.isdisjoint(found.values()):
            return found
        for path, kind in list(found.items()):
            if kind in (Format.EVENT_LOG, Format.DAG):
                del found[path]
                self.passed_over.add(path, "is an event log or a DAG, whose jobs a queue log or history tells better")
        return found

    def _search(self, folder: Path) -> Iterator[tuple[Path, Format]]:
        entries = sorted(folder.iterdir())
        is_spool = (folder / "spool_version").exists()
        # In PBS_HOME, job scripts and output are users' files too.
        if inner := next((each for each in _TO_ACCOUNTING if (folder / each).is_dir() and _is_pbs_home(folder)), None):
            self.passed_over.add(folder, f"is a PBS server's folder, of which only {inner} is read")
            yield from self._search(folder / inner)
            return
        folders = []
        for entry in entries:
            if _NOT_THE_SCHEDDS.fullmatch(entry.name):
                self.passed_over.add(entry, "is hidden, temporary, or of a daemon other than the schedd")
            elif entry.is_dir():
                folders.append(entry)
            elif found := self._look_at(entry):
                is_spool |= found[1] is Format.QUEUE_LOG
                yield found
        for entry in folders:
            if is_spool or entry.is_symlink():
                # Users' files must never be taken for the schedd's word.
                self.passed_over.add(
                    entry, "is a folder of users' files in a spool" if is_spool else "links to a folder"
                )
                continue
            try:
                yield from self._search(entry)
            except OSError as error:
                self.errors[entry] = unreadable(entry, error)

    def _look_at(self, file: Path) -> tuple[Path, Format] | None:
        dag = dag_of(file)
        if dag and is_submitted_dag(dag) and not without_archive_suffix(file).name.endswith(".nodes.log"):
            return dag, Format.DAG
        is_a_day = SPOOL_FILE.fullmatch(file.name) or (
            file.parent.name == "accounting" and ACCOUNTING_FILE.match(file.name)
        )
        # Other files are none of our business, but to pass over these is an error.
        must_be_read = bool(is_a_day or file.name.startswith(_OUR_NAMES))
        try:
            if len(_raw_head(file)) <= (0 if must_be_read else len(b"107 ")):
                self.passed_over.add(file, "is empty")
            elif (kind := _format_of(file, is_expected=must_be_read)) is not Format.DAG:
                return file, kind
            elif not is_submitted_dag(file):
                self.passed_over.add(file, "is a DAG file that was not submitted by itself")
        except (OSError, InputError) as error:
            is_cut_input = isinstance(error, ArchiveError) and _NAMED_LIKE_INPUT.search(file.name)
            if (must_be_read and file.is_file()) or is_cut_input:
                self.errors[file] = unreadable(file, error) if isinstance(error, OSError) else error
            elif isinstance(error, OSError):
                self.passed_over.add(file, f"cannot be read: {error.strerror}")
            else:
                self.passed_over.add(file, error.reason if isinstance(error, _FormatError) else "cannot be unpacked")
        return None


def _is_pbs_home(folder: Path) -> bool:
    return (folder / "server_logs").is_dir() or (folder.name == "server_priv" and (folder / "jobs").is_dir())


def _raw_head(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):
        raise _FormatError(path, "is not a plain file", "Give the path of a schedd's job_queue.log.")
    with path.open("rb") as file:
        return file.read(_RAW_HEAD_BYTES)


def _format_of(path: Path, *, is_expected: bool = True) -> Format:
    """More is forgiven a file that is expected to be input, because it was named or by its name."""
    if is_submitted_dag(path):
        return Format.DAG
    _raw_head(path)
    with closing(SavedFile(path)) as file:
        head = _first_text(file)
        if _OUR_EXPORT.match(head):
            raise _FormatError(
                path, "is an export of records", "Only that of `export all` can be restored, named by itself."
            )
        if container := next((reason for pattern, reason in _CONTAINERS if pattern.match(head)), None):
            raise _FormatError(path, container, "Unpack it first.")
        is_likely = is_expected or _NAMED_LIKE_INPUT.search(path.name) is not None
        if kind := _format_by_head(path, head, event_log_files.HEAD_BYTES if is_likely else _RAW_HEAD_BYTES):
            return kind
        if (dag := dag_of(path)) and is_submitted_dag(dag):
            raise _FormatError(path, "is only one of a DAG's files", f"Give {dag} itself.")
        if is_dag_text(without_archive_suffix(path).name, head):
            return Format.DAG
        for pattern, reason, remedy in _OTHER_FORMATS:
            if pattern.match(head):
                raise _FormatError(path, reason, remedy)
        # An ad may be longer than the head.
        if is_expected and any(map(names_a_job, file.chunks() if begins_like_ads(head) else [head])):
            return Format.ADS
        if is_likely and not file.is_plain() and file.extent.damage:
            raise file.extent.damage
    raise _FormatError(path, _why_unrecognised(head, is_expected=is_expected), _WHAT_WE_READ)


def _first_text(file: SavedFile) -> bytes:
    """About a megabyte, from the first byte that is not blank."""
    return next(filter(None, map(bytes.lstrip, file.unchecked_chunks())), b"")


def _format_by_head(path: Path, head: bytes, most_stray_bytes: int) -> Format | None:
    start = head[:most_stray_bytes]
    if may_be_queue_log(start):
        return Format.QUEUE_LOG
    if head.startswith(SPOOL_MARK) or (SPOOL_FILE.fullmatch(path.name) and SPOOL_MARK in head):
        return Format.PBS_SPOOL
    # A PBS account can hold lines of any other format, so what comes first decides.
    lines = start.split(b"\n")
    of_pbs = next((number for number, line in enumerate(lines) if first_stamp(line) is not None), len(lines))
    if event_log_files.may_be_event_log(b"\n".join(lines[:of_pbs])) and b"\r...\r" not in lines[0]:
        return Format.EVENT_LOG
    if of_pbs < len(lines) and not names_a_job(b"\n".join(lines[:of_pbs])):
        if b"\r" in head and b"\n" not in head:
            raise _FormatError(path, _ONLY_RETURNS, "Give the original.")
        return Format.PBS_ACCOUNTING
    return Format.ADS if holds_ads(head) else None


def _why_unrecognised(head: bytes, *, is_expected: bool) -> str:
    if not head:
        return "is empty"
    if names_a_job(head):
        return "has a job's ad among other text, and is read only if it is named"
    return (
        f"{_UNRECOGNISED}: if it holds ads, they lack ClusterId"
        if is_expected and begins_like_ads(head)
        else _UNRECOGNISED
    )
