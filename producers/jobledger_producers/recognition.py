"""Tells which of the paths that a person gives hold something that a source reads.

Each `SourceKind` recognises its own files. HTCondor alone is named here, because its ads and DAG files have no mark to
know them by, and its users' logs lie among the schedd's own files.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.files.archives import ArchiveError
from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.passed_over import PassedOver
from jobledger_producers.files.paths import unreadable, without_archive_suffix
from jobledger_producers.htcondor import recognition as htcondor
from jobledger_producers.htcondor.dagman.declarations import is_dag_text
from jobledger_producers.htcondor.dagman.names import whole_path
from jobledger_producers.htcondor.eventlog.files import HEAD_BYTES
from jobledger_producers.htcondor.history.ad_files import begins_like_ads, names_a_job
from jobledger_producers.htcondor.recognition import ADS, DAG, EVENT_LOG, QUEUE_LOG
from jobledger_producers.htcondor.schedd.generations import may_be_queue_log
from jobledger_producers.kind import FileFormat, FileHead, FormatError, Inputs, Refusal, SourceKind
from jobledger_runtime.errors import InputError

_WHAT_WE_READ = f"Give {', '.join(kind.files_help for kind in SOURCE_KINDS if kind.files_help)}, or a folder."
_SHORT_HEAD_BYTES = 4096
_FIRST_LINE_BYTES = 100
_NAMED_LIKE_A_LOG = re.compile(r"log|history", re.IGNORECASE)
# These are tried first, because they can hold any format.
_CONTAINERS = (
    (
        rb'\{"(?:jobledger_backup"|id":"[^"]*","@timestamp")',
        "is an export of records",
        "Only that of `export all` can be restored, named by itself.",
    ),
    (rb"\x28\xb5\x2f\xfd|PK\x03\x04", "is compressed with zip or zstd", "Unpack it first."),
    (rb"\x1f\x8b|BZh|\xfd7zXZ", "is compressed twice", "Unpack it first."),
    (rb"(?s:.{257})ustar[\0 ]", "is a tar archive", "Unpack it first."),
)


def kinds_of(inputs: Inputs) -> list[SourceKind]:
    """The kinds that have something among the inputs. Users' files come last, so that the site's are read first."""
    names = {found.kind for found in inputs.formats.values()}
    return sorted((kind for kind in SOURCE_KINDS if kind.name in names), key=lambda kind: kind.reads_users_files)


def find_inputs(paths: Sequence[Path]) -> Inputs:
    """Finds the files to read once. It searches folders, and logs which of their files it leaves out and why."""
    inputs = Inputs()
    search = _FolderSearch()
    for path in htcondor.without_files_of_dags(paths):
        try:
            files = search.files_in(path) if path.is_dir() else {path: _format_of(path)}
            if not files and not (inputs.errors or search.errors):
                cause = f"There is no queue log, history, event log or accounting log in {path}"
                raise InputError(cause, _WHAT_WE_READ)
            for file, found in files.items():
                inputs.formats[whole_path(file) if found is DAG else _in_real_folder(file)] = found
        except OSError as error:
            inputs.errors.append(unreadable(Path(error.filename or path), error))
        except InputError as error:
            inputs.errors.append(error)
    inputs.errors += search.errors.values()
    inputs.refused = list(map(_in_real_folder, search.errors))
    recognised = set(inputs.formats)
    htcondor.merge_rotated_event_logs(inputs)
    htcondor.leave_out_what_dags_cover(inputs)
    recognised.update(inputs.formats)
    search.passed_over.log(unless=lambda file: _in_real_folder(file) in recognised)
    htcondor.refuse_unsubmitted_dags(inputs)
    return inputs


def _in_real_folder(file: Path) -> Path:
    return file.parent.resolve() / file.name


def inputs_to_follow(paths: Sequence[Path], if_empty: FileFormat | None = None) -> Inputs:
    """Finds the logs to follow, or raises InputError. An empty file is taken for `if_empty`, or else by its name."""
    paths = htcondor.without_files_of_dags(paths)
    formats = {path: _folder_format(path) if _is_folder(path) else format_to_follow(path) for path in paths}
    companion = next((found.companion for found in formats.values() if found and found.companion), None)
    inputs = Inputs()
    for path, found in formats.items():
        if found or not _is_folder(path):
            found = found or htcondor.format_of_empty_file(path, if_empty)
            real_path = whole_path(path) if found is DAG else path.resolve()
            inputs.formats[real_path] = found
            inputs.named.add(real_path)
        elif companion and not any(path.iterdir()):
            inputs.formats[path.resolve()] = companion
        else:
            inputs.formats |= _logs_in(path)
    htcondor.leave_out_what_dags_cover(inputs)
    return inputs


def format_to_follow(path: Path) -> FileFormat | None:
    """The format of a file that is to be followed, or None while too little of it is written to tell."""
    try:
        if htcondor.is_submitted_dag(path):
            return DAG
        with _open_plain_file(path) as file:
            head = file.head(_FIRST_LINE_BYTES)
            is_unwritten = len(head) < _FIRST_LINE_BYTES and b"\n" not in head and not file.is_archive
        if is_unwritten and not may_be_queue_log(head):
            return DAG if is_dag_text(path.name, head) else None
        found = _format_of(path)
    except OSError as error:
        raise unreadable(path, error) from error
    if found.followed_by is None:
        raise InputError(f"{path} is {found.description}, which cannot be followed", "Load it with `jobledger ingest`.")
    return found


def is_too_short_to_recognise(path: Path) -> bool:
    """Whether the path is a file that only its further content can tell the format of."""
    if path.name.startswith(htcondor.QUEUE_LOG_NAME) or _is_folder(path):
        return False
    return format_to_follow(path) is None


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path's own raises if a folder above is closed to us)


def _folder_format(folder: Path) -> FileFormat | None:
    """The format of a folder that is one log, with a file for each day."""
    try:
        return next(filter(None, (kind.recognise_folder(folder, _format_of) for kind in SOURCE_KINDS)), None)
    except OSError as error:
        raise unreadable(folder, error) from error


def _logs_in(folder: Path) -> dict[Path, FileFormat]:
    """Searches a folder for the files in it that can be followed."""
    inputs = find_inputs([folder])
    if inputs.errors:
        raise inputs.errors[0]
    for file, found in inputs.formats.items():
        if found.followed_by == "folder":
            raise InputError(f"{folder} holds {found.description}", f"Give `jobledger run` the folder {file.parent}.")
    logs = {file: found for file, found in inputs.formats.items() if found.followed_by}
    if not logs:
        raise InputError(f"There is no log in {folder} to follow", "Load history with `jobledger ingest`.")
    return logs


class _FolderSearch:
    """Searches folders in depth, and keeps the files that it passed over or could not read."""

    def __init__(self) -> None:
        self.errors: dict[Path, InputError] = {}
        self.passed_over = PassedOver()

    def files_in(self, folder: Path) -> dict[Path, FileFormat]:
        files = dict(self._search(folder))
        if {QUEUE_LOG, ADS}.isdisjoint(files.values()):
            return files
        for path in [path for path, found in files.items() if found in (EVENT_LOG, DAG)]:
            del files[path]
            self.passed_over.add(path, "is an event log or a DAG, whose jobs a queue log or history tells better")
        return files

    def _search(self, folder: Path) -> Iterator[tuple[Path, FileFormat]]:
        entries = sorted(folder.iterdir())
        for kind in SOURCE_KINDS:
            if only := kind.folder_to_search(folder):
                inner, reason = only
                self.passed_over.add(folder, reason)
                yield from self._search(inner)
                return
        is_spool = (folder / "spool_version").exists()
        folders = []
        for entry in entries:
            is_nodes_log = without_archive_suffix(entry).name.endswith(".nodes.log")
            if htcondor.NOT_THE_SCHEDDS.fullmatch(entry.name):
                self.passed_over.add(entry, "is hidden, temporary, or of a daemon other than the schedd")
            elif entry.is_dir():
                folders.append(entry)
            elif (dag := htcondor.submitted_dag_of(entry)) and not is_nodes_log:
                yield dag, DAG
            elif found := self._format_of_file(entry):
                is_spool |= found is QUEUE_LOG
                yield entry, found
        for entry in folders:
            if is_spool:
                # What users wrote must never be taken for the schedd's own files.
                self.passed_over.add(entry, "is a folder of users' files in a spool")
            elif entry.is_symlink():
                self.passed_over.add(entry, "links to a folder")
            else:
                try:
                    yield from self._search(entry)
                except OSError as error:
                    self.errors[entry] = unreadable(entry, error)

    def _format_of_file(self, file: Path) -> FileFormat | None:
        # Other files are none of our business, but to pass over these is an error.
        is_expected = any(kind.is_named_like_input(file) for kind in SOURCE_KINDS)
        try:
            with _open_plain_file(file) as opened:
                size = opened.status().st_size
            if size <= (0 if is_expected else len(b"107 ")):
                self.passed_over.add(file, "is empty")
            elif (found := _format_of(file, is_expected=is_expected)) is not DAG:
                return found
            elif not htcondor.is_submitted_dag(file):
                self.passed_over.add(file, "is a DAG file that was not submitted by itself")
        except (OSError, InputError) as error:
            is_cut_log = isinstance(error, ArchiveError) and _NAMED_LIKE_A_LOG.search(file.name)
            if (is_expected and file.is_file()) or is_cut_log:
                self.errors[file] = unreadable(file, error) if isinstance(error, OSError) else error
            elif isinstance(error, OSError):
                self.passed_over.add(file, f"cannot be read: {error.strerror}")
            else:
                self.passed_over.add(file, error.reason if isinstance(error, FormatError) else "cannot be unpacked")
        return None


def _open_plain_file(path: Path) -> InputFile:
    if not stat.S_ISREG(path.stat().st_mode):
        raise FormatError(path, "is not a plain file", "Give the path of a schedd's job_queue.log.")
    return open_file(path)


def _format_of(path: Path, *, is_expected: bool = True) -> FileFormat:
    """The file's format, or FormatError. It tries harder with a file that was named, or has an input's name."""
    if htcondor.is_submitted_dag(path):
        return DAG
    is_likely = is_expected or _NAMED_LIKE_A_LOG.search(path.name) is not None
    with _open_plain_file(path) as file:
        text = next(filter(None, map(bytes.lstrip, file.unchecked_chunks())), b"")
        head = FileHead(path, text, text[: HEAD_BYTES if is_likely else _SHORT_HEAD_BYTES])
        _refuse(head, _CONTAINERS)
        if found := _format_by_head(head) or htcondor.recognise_unmarked(head):
            return found
        for kind in SOURCE_KINDS:
            _refuse(head, kind.near_misses)
        # An ad may be longer than the head.
        if is_expected and any(map(names_a_job, file.chunks() if begins_like_ads(text) else [text])):
            return ADS
        if is_likely and (damage := file.damage()):
            raise damage
    raise FormatError(path, _why_unrecognised(text, is_expected=is_expected), _WHAT_WE_READ)


def _refuse(head: FileHead, refusals: Iterable[Refusal]) -> None:
    for pattern, reason, remedy in refusals:
        if re.match(pattern, head.text):
            raise FormatError(head.path, reason, remedy)


def _format_by_head(head: FileHead) -> FileFormat | None:
    """Asks the kinds. Where one format can quote another, whichever comes first in the file decides."""
    formats = _ask_the_kinds(head)
    for found in formats:
        if found.text_before:
            before = found.text_before(head.start)
            if earlier := _ask_the_kinds(FileHead(head.path, before, before)):
                return earlier[0]
            return None if names_a_job(before) else found
    return formats[0] if formats else None


def _ask_the_kinds(head: FileHead) -> list[FileFormat]:
    return [found for kind in SOURCE_KINDS if (found := kind.recognise(head))]


def _why_unrecognised(text: bytes, *, is_expected: bool) -> str:
    if not text:
        return "is empty"
    if names_a_job(text):
        return "has a job's ad among other text, and is read only if it is named"
    if is_expected and begins_like_ads(text):
        return "is in no format that jobledger recognises: if it holds ads, they lack ClusterId"
    return "is in no format that jobledger recognises"
