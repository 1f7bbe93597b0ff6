"""Which of the paths that a person gives hold something that we read."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from jobledger_producers.follow import unreadable
from jobledger_producers.htcondor.dag_files.declarations import is_dag_text, with_sub_dags
from jobledger_producers.htcondor.dag_files.names import MANAGER_LOG, beside, dag_of, whole_path
from jobledger_producers.htcondor.eventlog import files as event_log_files
from jobledger_producers.htcondor.history.ad_files import holds_ads
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles, current_log_of, may_be_queue_log
from jobledger_producers.openpbs.accounting_log import first_stamp
from jobledger_producers.openpbs.day_files import ACCOUNTING_FILE
from jobledger_producers.openpbs.spool import SPOOL_FILE, SPOOL_MARK
from jobledger_producers.saved_files import SavedFile
from jobledger_runtime.errors import InputError

_WHAT_WE_READ = (
    "Give a job_queue.log, history, condor_history's -long or -json output, an event log, a DAG file, "
    "an OpenPBS accounting file, or a folder."
)
_HEAD_BYTES = 1024 * 1024
_RAW_HEAD_BYTES = 4096
_FIRST_LINE_BYTES = 100
_OTHER_FORMATS = (
    (
        re.compile(rb"[0-9]{3} [0-9(][^\r\n]*\r(?!\n)"),
        "has only carriage returns to end its lines",
        "Give the original.",
    ),
    (re.compile(rb"[0-9/]{10} [0-9:]{8};[0-9a-f]{4};"), "is a PBS daemon's log", "Give server_priv/accounting."),
    (re.compile(rb"107 [0-9]+ Creation"), "is a queue log that is compressed, or saved as UTF-16", "Unpack it first."),
    (re.compile(rb"\x28\xb5\x2f\xfd|PK\x03\x04"), "is compressed with zip or zstd", "Unpack it first."),
    (re.compile(rb"10[1-6] "), "begins in the middle of a queue log", "Give the whole file, from its 107 line."),
    (
        re.compile(rb"[0-9]{3} \([0-9]+\.[0-9]+"),
        "is an event log that is compressed, or saved as UTF-16",
        "Unpack it first.",
    ),
)
# A compaction in progress; the negotiator's log and the startd's history, which have the same formats.
_NOT_THE_SCHEDDS = re.compile(r"\..*|.*\.tmp|Accountant.*|startd_history.*", re.DOTALL)
_OUR_EXPORT = re.compile(rb'\{"(?:jobledger_backup"|id":"[^"]*","@timestamp")')
_TO_ACCOUNTING = ("server_priv/accounting", "accounting")
_OUR_NAMES = ("job_queue.log", "history", "epoch_history")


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
    """Generations of one log are read together and in order, however they were named or found."""
    inputs = Inputs()
    found: dict[Path, Format] = {}
    for path in without_files_of_dags(paths):
        try:
            files = _in_folder(path, inputs.errors) if path.is_dir() else {path: _format_of(path)}
            if not files and not inputs.errors:
                raise InputError(
                    f"There is no queue log, history, event log or accounting log in {path}", _WHAT_WE_READ
                )
            found |= {file.parent.resolve() / file.name: kind for file, kind in files.items()}
        except OSError as error:
            inputs.errors.append(unreadable(Path(error.filename or path), error))
        except InputError as error:
            inputs.errors.append(error)
    generations: dict[Path, list[Path]] = {}
    for file, kind in found.items():
        if kind is Format.QUEUE_LOG:
            generations.setdefault(current_log_of(file), []).append(file)
        elif kind is Format.ADS:
            inputs.ad_files.append(file)
        elif kind is Format.DAG:
            inputs.dags.append(file)
        elif kind is Format.PBS_ACCOUNTING:
            inputs.pbs_accounting.append(file)
        elif kind is Format.PBS_SPOOL:
            inputs.pbs_spool.append(file)
        elif (live := event_log_files.current_log_of(file)) not in inputs.event_logs:
            inputs.event_logs.append(live)
    for current, logs in generations.items():
        inputs.queue_logs.append(QueueLogFiles(current, only=None if current in logs else sorted(logs)))
    inputs.leave_out_what_dags_cover()
    return inputs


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
    return bool(path.name) and os.access(beside(path, MANAGER_LOG), os.F_OK)


def _in_folder(folder: Path, errors: list[InputError]) -> dict[Path, Format]:
    found = dict(_search(folder, errors))
    if {Format.QUEUE_LOG, Format.ADS}.isdisjoint(found.values()):
        return found
    # Event logs beside a schedd's own files tell of the same jobs, less well.
    return {path: kind for path, kind in found.items() if kind not in (Format.EVENT_LOG, Format.DAG)}


def _search(folder: Path, errors: list[InputError]) -> Iterator[tuple[Path, Format]]:
    entries = sorted(entry for entry in folder.iterdir() if not _NOT_THE_SCHEDDS.fullmatch(entry.name))
    is_spool = (folder / "spool_version").exists()
    # In PBS_HOME, job scripts and output are users' files too.
    if inner := next((each for each in _TO_ACCOUNTING if (folder / each).is_dir() and _is_pbs_home(folder)), None):
        yield from _search(folder / inner, errors)
        return
    for entry in filter(Path.is_file, entries):
        # Other files are none of our business, but these must not be passed over in silence.
        is_a_day = SPOOL_FILE.fullmatch(entry.name) or (
            folder.name == "accounting" and ACCOUNTING_FILE.match(entry.name)
        )
        must_be_read = (is_a_day or entry.name.startswith(_OUR_NAMES)) and entry.stat().st_size > 0
        try:
            if must_be_read or len(_raw_head(entry)) > len(b"107 "):
                kind = _format_of(entry)
                is_spool |= kind is Format.QUEUE_LOG
                if kind is Format.EVENT_LOG and entry.name.endswith(MANAGER_LOG) and (dag := dag_of(entry)):
                    yield dag, Format.DAG
                elif kind is not Format.DAG:
                    yield entry, kind
        except (OSError, InputError) as error:
            if must_be_read:
                errors.append(unreadable(entry, error) if isinstance(error, OSError) else error)
    # The folders inside a spool hold users' files, which must never be taken for the schedd's word.
    for entry in () if is_spool else entries:
        if entry.is_dir() and not entry.is_symlink():
            try:
                yield from _search(entry, errors)
            except OSError as error:
                errors.append(unreadable(entry, error))


def _is_pbs_home(folder: Path) -> bool:
    return (folder / "server_logs").is_dir() or (folder.name == "server_priv" and (folder / "jobs").is_dir())


def _raw_head(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path} is not a plain file", "Give the path of a schedd's job_queue.log.")
    with path.open("rb") as file:
        return file.read(_RAW_HEAD_BYTES)


def _format_of(path: Path) -> Format:
    if is_submitted_dag(path):
        return Format.DAG
    head = _raw_head(path)
    if may_be_queue_log(head):
        return Format.QUEUE_LOG
    if event_log_files.may_be_event_log(head) and b"\r...\r" not in head:
        return Format.EVENT_LOG
    with closing(SavedFile(path)) as file:
        head = file.head(_HEAD_BYTES).lstrip()
    if _OUR_EXPORT.match(head):
        raise InputError(
            f"{path} is an export of records", "Only that of `export all` can be restored, named by itself."
        )
    if head.startswith(SPOOL_MARK) or (SPOOL_FILE.fullmatch(path.name) and SPOOL_MARK in head):
        return Format.PBS_SPOOL
    if holds_ads(head):
        return Format.ADS
    if first_stamp(head) is not None:
        if b"\r" in head and b"\n" not in head:
            raise InputError(f"{path} has only carriage returns to end its lines", "Give the original.")
        return Format.PBS_ACCOUNTING
    if (dag := dag_of(path)) and is_submitted_dag(dag):
        raise InputError(f"{path} is only one of a DAG's files", f"Give {dag} itself.")
    if is_dag_text(path.name, head):
        return Format.DAG
    if not head:
        raise InputError(f"{path} is empty", _WHAT_WE_READ)
    for pattern, cause, remedy in _OTHER_FORMATS:
        if pattern.match(head):
            raise InputError(f"{path} {cause}", remedy)
    raise InputError(f"{path} is in no format that jobledger recognises", _WHAT_WE_READ)
