"""The files of a queue log. Each compaction starts a new generation, and keeps the last as `<log>.<its number>`."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import name_of, without_archive_suffix
from jobledger_runtime.errors import InputError

# Stray lines may come before it, but no record.
_HEADER = re.compile(rb"(?>(?!10[1-7] ).*\n)*+107 ([0-9]{1,18}) CreationTimestamp ([0-9]{1,18})\s*?\n")
_HEADER_BYTES = 16 * 1024
_ROTATED_SUFFIX = re.compile(r"\.[0-9]+")


class Generation(NamedTuple):
    """The name of one file of a queue log, from its 107 line. Later ones compare greater."""

    # The birth of the queue: one that is deleted starts again at number 1.
    origin: int
    number: int

    def follows(self, other: "Generation") -> bool:
        return self == (other.origin, other.number + 1)


class OpenGeneration(NamedTuple):
    """A generation whose file is open."""

    generation: Generation
    file: InputFile


class _GenerationFile(NamedTuple):
    """A file that holds a generation."""

    generation: Generation
    path: Path
    bytes_on_disk: int


def may_be_queue_log(head: bytes) -> bool:
    """Whether a file that begins thus has a queue log's first line, or as much of one as has been written."""
    head = head[:_HEADER_BYTES].lstrip()
    shape = re.sub(rb"(?<= )[0-9]+", b"0", head).rstrip(b"\r")
    return bool(_HEADER.match(head) or (head and b"107 0 CreationTimestamp 0".startswith(shape)))


def current_log_of(path: Path) -> Path:
    path = without_archive_suffix(path)
    return path.with_suffix("") if _ROTATED_SUFFIX.fullmatch(path.suffix) else path


class QueueLogFiles:
    """Finds and opens the generations of one queue log, while the schedd may be renaming them."""

    def __init__(self, current: Path, only: Sequence[Path] | None = None, refused: Collection[Path] = ()) -> None:
        """`only` names the generations to read, in place of the current log and all that are kept beside it.

        `refused` are files that are known to be unreadable, and have been reported.
        """
        self.current = current
        self._only = only
        self._refused = refused
        self._reported: set[Path] = set()
        self._errors: list[InputError] = []

    def __str__(self) -> str:
        return name_of(self._only[0] if self._only else self.current)

    def open_from(self, wanted: Generation | None, *, inclusive: bool = False) -> OpenGeneration | None:
        """The first generation after `wanted`, or that one itself; None if the schedd has not written it yet."""
        while True:
            found = self._find_all()
            later = [each for each in found if wanted is None or each > wanted or (inclusive and each == wanted)]
            # A queue restored from a backup goes back in time, and is the truth all the same.
            restored = [each for each, file in found.items() if file.path == self.current and each != wanted]
            chosen = min(later or restored, default=None)
            if chosen is None:
                return None
            opened = _open(found[chosen].path)
            if opened and opened.generation == chosen:
                return opened
            # A compaction came between looking and opening.
            if opened:
                opened.file.close()

    def has_queue(self, origin: int) -> bool:
        """Whether the log has a generation of the queue that was born at that time."""
        return any(generation.origin == origin for generation in self._find_all())

    def bytes_after(self, generation: Generation | None) -> int:
        found = self._find_all().items()
        return sum(file.bytes_on_disk for each, file in found if generation is None or each > generation)

    def take_errors(self) -> list[InputError]:
        """Why archives have been passed over since the last call."""
        errors, self._errors = self._errors, []
        return errors

    def _find_all(self) -> dict[Generation, _GenerationFile]:
        # The current log first: what a compaction takes from under that name is then among the rotated ones.
        newest = None if self._only else _describe(self.current)
        found: dict[Generation, _GenerationFile] = {}
        for file in filter(None, map(self._describe_rotated, self._only or self._rotated())):
            # Those beyond the current log are left from an earlier queue. Of two copies, the longer has more.
            if newest is None or file.generation < newest.generation:
                twin = found.get(file.generation)
                found[file.generation] = max(file, twin, key=_length) if twin else file
        return found | ({newest.generation: newest} if newest else {})

    def _rotated(self) -> list[Path]:
        live = without_archive_suffix(self.current)
        beside = (path for path in self.current.parent.iterdir() if path not in (self.current, *self._refused))
        return [path for path in beside if current_log_of(path) == live]

    def _describe_rotated(self, path: Path) -> _GenerationFile | None:
        try:
            return _describe(path)
        except InputError as error:
            # An archive is not the schedd's own file, and must not stop a producer.
            if path == without_archive_suffix(path):
                raise
            if path not in self._reported:
                self._reported.add(path)
                self._errors.append(error)
            return None


def _describe(path: Path) -> _GenerationFile | None:
    if (opened := _open(path)) is None:
        return None
    with opened.file as file:
        return _GenerationFile(opened.generation, path, file.status().st_size)


def _length(found: _GenerationFile) -> tuple[int, bool]:
    """At a tie, the plain file wins."""
    try:
        with open_file(found.path) as file:
            return file.size(), not file.is_archive
    except FileNotFoundError:
        return 0, False


def generation_of(file: InputFile) -> Generation | None:
    header = _HEADER.match(file.head(_HEADER_BYTES).lstrip())
    return Generation(int(header[2]), int(header[1])) if header else None


def _open(path: Path) -> OpenGeneration | None:
    try:
        file = open_file(path)
    except FileNotFoundError:
        return None
    if generation := generation_of(file):
        return OpenGeneration(generation, file)
    with file:
        head = file.head(_HEADER_BYTES)
        if damage := file.damage():
            raise damage
    if head and not may_be_queue_log(head):
        raise InputError(f"{path} does not begin as a queue log does", "Restore it, or move it away.")
    return None
