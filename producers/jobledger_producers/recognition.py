"""Tells which of the paths that a person gives hold something that a source reads, by asking each kind of source."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from jobledger_producers.catalog import FORMAT_OF_EMPTY_LOG, SOURCE_KINDS
from jobledger_producers.files.archives import ArchiveError
from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.passed_over import PassedOver
from jobledger_producers.files.paths import reading, unreadable
from jobledger_producers.kind import FileFormat, FileHead, FormatError, Inputs, SourceKind
from jobledger_runtime.errors import InputError

Answer = TypeVar("Answer")

_WHAT_WE_READ = f"Give {', '.join(kind.files_help for kind in SOURCE_KINDS if kind.files_help)}, or a folder."
_HEAD_BYTES = 64 * 1024
_SHORT_HEAD_BYTES = 4096
_FIRST_LINE_BYTES = 100
_MAX_BYTES_AS_EMPTY = 4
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
    for path in _without_parts(paths):
        try:
            with reading(path):
                files = search.files_in(path) if path.is_dir() else {path: _format_of(path)}
            if not files and not (inputs.errors or search.errors):
                cause = f"There is no queue log, history, event log or accounting log in {path}"
                raise InputError(cause, _WHAT_WE_READ)
            for file, found in files.items():
                inputs.formats[(found.real_path or _in_real_folder)(file)] = found
        except InputError as error:
            inputs.errors.append(error)
    inputs.errors += search.errors.values()
    inputs.refused = list(map(_in_real_folder, search.errors))
    recognised = set(inputs.formats)
    for kind in SOURCE_KINDS:
        kind.tidy(inputs, to_follow=False)
    recognised.update(inputs.formats)
    search.passed_over.log(unless=lambda file: _in_real_folder(file) in recognised)
    return inputs


def _in_real_folder(file: Path) -> Path:
    return file.parent.resolve() / file.name


def _first(answers: Iterable[Answer | None]) -> Answer | None:
    return next(filter(None, answers), None)


def _format_by_name(path: Path) -> FileFormat | None:
    return _first(kind.recognise_by_name(path) for kind in SOURCE_KINDS)


def _main_file_of(file: Path) -> Path | None:
    return _first(kind.main_file_of(file) for kind in SOURCE_KINDS)


def _without_parts(paths: Sequence[Path]) -> list[Path]:
    """Leaves out the parts of a log whose main file is named too, as by a shell's `*`."""
    named = {(found.real_path or _in_real_folder)(path) for path in paths if (found := _format_by_name(path))}
    return [path for path in paths if not ((main := _main_file_of(path)) and _in_real_folder(main) in named)]


def inputs_to_follow(paths: Sequence[Path]) -> Inputs:
    """Finds the logs to follow, or raises InputError."""
    paths = _without_parts(paths)
    formats = {path: _folder_format(path) if _is_folder(path) else format_to_follow(path) for path in paths}
    companion = _first(found.companion for found in formats.values() if found)
    inputs = Inputs()
    for path, found in formats.items():
        if found or not _is_folder(path):
            found = found or FORMAT_OF_EMPTY_LOG
            real_path = found.real_path(path) if found.real_path else path.resolve()
            inputs.formats[real_path] = found
            inputs.named.add(real_path)
        elif companion and not any(path.iterdir()):
            inputs.formats[path.resolve()] = companion
        else:
            inputs.formats |= _logs_in(path)
    for kind in SOURCE_KINDS:
        kind.tidy(inputs, to_follow=True)
    return inputs


def format_to_follow(path: Path) -> FileFormat | None:
    """The format of a file that is to be followed, or None while too little of it is written to tell."""
    with reading(path):
        if found := _format_by_name(path):
            return found
        with _open_plain_file(path) as file:
            head = file.head(_FIRST_LINE_BYTES)
            is_unwritten = len(head) < _FIRST_LINE_BYTES and b"\n" not in head and not file.is_archive
        if is_unwritten:
            return _first(kind.recognise_unwritten(path, head) for kind in SOURCE_KINDS)
        found = _format_of(path)
    if found.followed_by is None:
        raise InputError(f"{path} is {found.description}, which cannot be followed", "Load it with `jobledger ingest`.")
    return found


def is_too_short_to_recognise(path: Path) -> bool:
    """Whether the path is a file that only its further content can tell the format of."""
    return not _is_folder(path) and format_to_follow(path) is None


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path's own raises if a folder above is closed to us)


def _folder_format(folder: Path) -> FileFormat | None:
    """The format of a folder that is one log, with a file for each day."""
    with reading(folder):
        return _first(kind.recognise_folder(folder, _format_of) for kind in SOURCE_KINDS)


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
        formats = set(files.values())
        for file, found in list(files.items()):
            if reason := _first(kind.reason_not_to_read(file, found, formats) for kind in SOURCE_KINDS):
                del files[file]
                self.passed_over.add(file, reason)
        return files

    def _search(self, folder: Path) -> Iterator[tuple[Path, FileFormat]]:
        entries = sorted(folder.iterdir())
        if only := _first(kind.folder_to_search(folder) for kind in SOURCE_KINDS):
            inner, why = only
            self.passed_over.add(folder, why)
            yield from self._search(inner)
            return
        formats: set[FileFormat] = set()
        # Files first, because they show what the folders beside them are.
        for entry in sorted(entries, key=_is_folder):
            if reason := _first(kind.reason_not_to_open(entry, formats) for kind in SOURCE_KINDS):
                self.passed_over.add(entry, reason)
            elif entry.is_dir():
                yield from self._search_subfolder(entry)
            elif main := _main_file_of(entry):
                yield main, _format_of(main)
            elif found := self._format_of_file(entry):
                formats.add(found)
                yield entry, found

    def _search_subfolder(self, folder: Path) -> Iterator[tuple[Path, FileFormat]]:
        if folder.is_symlink():
            self.passed_over.add(folder, "links to a folder")
            return
        try:
            yield from self._search(folder)
        except OSError as error:
            self.errors[folder] = unreadable(folder, error)

    def _format_of_file(self, file: Path) -> FileFormat | None:
        # Other files are none of our business, but to pass over these is an error.
        is_expected = any(kind.is_named_like_input(file) for kind in SOURCE_KINDS)
        try:
            with _open_plain_file(file) as opened:
                size = opened.status().st_size
            if size > (0 if is_expected else _MAX_BYTES_AS_EMPTY):
                return _format_of(file, is_expected=is_expected)
            self.passed_over.add(file, "is empty")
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
    if found := _format_by_name(path):
        return found
    is_likely = is_expected or _NAMED_LIKE_A_LOG.search(path.name) is not None
    with _open_plain_file(path) as file:
        text = next(filter(None, map(bytes.lstrip, file.unchecked_chunks())), b"")
        head = FileHead(path, text, text[: _HEAD_BYTES if is_likely else _SHORT_HEAD_BYTES])
        head.refuse(_CONTAINERS)
        unmarked = (kind.recognise_unmarked(head, file, is_expected=is_expected) for kind in SOURCE_KINDS)
        if found := _format_by_head(head) or _first(unmarked):
            return found
        if is_likely and (damage := file.damage()):
            raise damage
    if not text:
        raise FormatError(path, "is empty", _WHAT_WE_READ)
    reason = _first(kind.why_unrecognised(text, is_expected=is_expected) for kind in SOURCE_KINDS)
    raise FormatError(path, reason or "is in no format that jobledger recognises", _WHAT_WE_READ)


def _format_by_head(head: FileHead) -> FileFormat | None:
    """Asks the kinds. Where one format can quote another, whichever comes first in the file decides."""
    formats = _ask_the_kinds(head)
    for found in formats:
        if found.text_before:
            before = found.text_before(head.start)
            if earlier := _ask_the_kinds(FileHead(head.path, before, before)):
                return earlier[0]
            return None if any(kind.has_unmarked_record(before) for kind in SOURCE_KINDS) else found
    return formats[0] if formats else None


def _ask_the_kinds(head: FileHead) -> list[FileFormat]:
    return [found for kind in SOURCE_KINDS if (found := kind.recognise(head))]
