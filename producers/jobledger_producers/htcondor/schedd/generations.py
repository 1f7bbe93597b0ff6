"""The files of a queue log. Each compaction starts a new generation, and keeps the last as `<log>.<its number>`."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.follow import LineFile, name_of
from jobledger_runtime.errors import InputError

_HEADER = re.compile(rb"107 ([0-9]{1,18}) CreationTimestamp ([0-9]{1,18})\s*?\n")
_HEADER_BYTES = 4096
_ROTATED_SUFFIX = re.compile(r"\.[0-9]+")


class Generation(NamedTuple):
    """Later ones compare greater."""

    # The birth of the queue: one that is deleted starts again at number 1.
    origin: int
    number: int

    def follows(self, other: "Generation") -> bool:
        return self == (other.origin, other.number + 1)


class OpenGeneration(NamedTuple):
    generation: Generation
    file: LineFile


def _without_preamble(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8).lstrip()


def may_be_queue_log(head: bytes) -> bool:
    """Whether a file that begins thus has a queue log's first line, or as much of one as has been written."""
    head = _without_preamble(head)
    shape = re.sub(rb"(?<= )[0-9]+", b"0", head).rstrip(b"\r")
    return bool(_HEADER.match(head) or (head and b"107 0 CreationTimestamp 0".startswith(shape)))


def current_log_of(path: Path) -> Path:
    return path.with_suffix("") if _ROTATED_SUFFIX.fullmatch(path.suffix) else path


class QueueLogFiles:
    def __init__(self, current: Path, only: Sequence[Path] | None = None) -> None:
        """`only` names the generations to read, in place of the current log and all that are kept beside it."""
        self.current = current
        self._only = only

    def __str__(self) -> str:
        return name_of(self._only[0] if self._only else self.current)

    def open_from(self, wanted: Generation | None, *, inclusive: bool = False) -> OpenGeneration | None:
        """The first generation after `wanted`, or that one itself; None if the schedd has not written it yet."""
        while True:
            found = self._survey()
            later = [each for each in found if wanted is None or each > wanted or (inclusive and each == wanted)]
            # A queue restored from a backup goes back in time, and is the truth all the same.
            restored = [each for each, (_, path) in found.items() if path == self.current and each != wanted]
            chosen = min(later or restored, default=None)
            if chosen is None:
                return None
            opened = _open(found[chosen][1])
            if opened and opened.generation == chosen:
                return opened
            # A compaction came between looking and opening.
            if opened:
                opened.file.close()

    def bytes_after(self, generation: Generation | None) -> int:
        return sum(size for each, (size, _) in self._survey().items() if generation is None or each > generation)

    def _survey(self) -> dict[Generation, tuple[int, Path]]:
        # The current log first: what a compaction takes from under that name is then among the rotated ones.
        newest = None if self._only else _describe(self.current)
        found: dict[Generation, tuple[int, Path]] = {}
        for generation, place in filter(None, map(_describe, self._only or self._rotated())):
            # Those beyond the current log are left from an earlier queue. Of two copies, the longer has more.
            if newest is None or generation < newest[0]:
                found[generation] = max(place, found.get(generation, place))
        return found | dict([newest] if newest else [])

    def _rotated(self) -> list[Path]:
        return [path for path in self.current.parent.iterdir() if path != self.current == current_log_of(path)]


def _describe(path: Path) -> tuple[Generation, tuple[int, Path]] | None:
    if (opened := _open(path)) is None:
        return None
    size = opened.file.size()
    opened.file.close()
    return opened.generation, (size, path)


def generation_of(file: LineFile) -> Generation | None:
    header = _HEADER.match(_without_preamble(file.peek(_HEADER_BYTES)))
    return Generation(int(header[2]), int(header[1])) if header else None


def _open(path: Path) -> OpenGeneration | None:
    try:
        file = LineFile(path)
    except FileNotFoundError:
        return None
    if generation := generation_of(file):
        return OpenGeneration(generation, file)
    head = file.peek(_HEADER_BYTES)
    file.close()
    if head and not may_be_queue_log(head):
        raise InputError(f"{path} does not begin as a queue log does", "Restore it, or move it away.")
    return None
