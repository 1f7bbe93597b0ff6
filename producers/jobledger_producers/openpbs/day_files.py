"""Reading on through a series of files, of which only the last still grows."""

import logging
import os
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from jobledger_producers.files.lines import LONGEST_LINE, name_of, unreadable
from jobledger_producers.files.saved import SavedFile
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError

Piece = TypeVar("Piece")

_log = logging.getLogger(__name__)

ACCOUNTING_FILE = re.compile(r"([0-9]{8})(?:\.gz|\.bz2|\.xz)?")
# The last field of an end record, or of a line of the hook. An editor may have dropped the newline after it.
_ENDS_WHOLE = re.compile(rb'( run_count=[0-9]+| resources_used\.walltime=[0-9]+:[0-9]{2}:[0-9]{2}|"}})\Z')
_CHUNK_BYTES = 1024 * 1024
_HEAD_BYTES = 200
# The server writes a record at once. One that stays open while others follow it was torn by a crash.
_PATIENCE_SECONDS = 10
_DAYS_READ_AGAIN = 7
_MEGABYTE = 1024 * 1024
_MAX_TIMES_PACKED = 200
_ALWAYS_UNPACKED = 64 * _MEGABYTE
_MAX_SKIPPED = 1200 * _MEGABYTE


class Splitter(Protocol[Piece]):
    def __call__(self, data: bytes, *, at_end: bool, complete: bool) -> tuple[list[Piece], int]:
        """The whole pieces that the data begins with, and their length."""


class Place(Struct):
    day: str = ""
    # In the file as it is when unpacked.
    offset: int = 0
    head_checksum: int = 0


class Folder:
    """The files of a folder by their days; or one file that has no day."""

    def __init__(self, path: Path, pattern: re.Pattern[str]) -> None:
        self.path = path
        self._pattern = pattern
        self._listed_at = -1
        self._files: dict[str, Path] = {}

    def files(self) -> dict[str, Path]:
        try:
            if not self.path.is_dir():
                return {"file": self.path} if self.path.stat() else {}
            changed = self.path.stat().st_mtime_ns
            # A change within one tick of the file system's clock does not show.
            if changed != self._listed_at or time.time_ns() - changed < 2e9:
                # While a file is being compressed, it is the plain one that is whole.
                named = sorted(self.path.iterdir(), key=lambda path: (path.name[:8], -len(path.name)))
                found = {day[1]: path for path in named if (day := self._pattern.fullmatch(path.name))}
                self._files, self._listed_at = found, changed
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise unreadable(self.path, error) from error
        return self._files


class Listed:
    """Files that are read once, in this order."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.path = paths[0] if len(paths) == 1 else paths[0].parent
        self._files = {f"{index:09}": path for index, path in enumerate(paths)}

    def files(self) -> dict[str, Path]:
        return self._files


class DayFiles(Generic[Piece]):
    def __init__(
        self, series: Folder | Listed, split: Splitter[Piece], stats: SourceStats, *, days_go_back: bool = False
    ) -> None:
        """After a clock that was ahead, the server goes back to the true day's file; the hook never does."""
        self.place = Place()
        self.bytes_read = 0
        # Set when a file went away, or was replaced, before it was known to be read to its end.
        self.missed: str | None = None
        self.series = series
        self._split = split
        self._tally = stats
        self._once = isinstance(series, Listed)
        self._days_go_back = days_go_back and not self._once
        self._file: SavedFile | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._unsplit = self._head = b""
        self._on_disk = self._unpacked = self._skipped = 0
        self._is_in_long_line = False
        self._grew_at = 0.0
        self._passed_over: set[str] = set()

    def __str__(self) -> str:
        return name_of(self.series.path)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._unsplit, self._on_disk = None, b"", 0
        self._unpacked, self._skipped, self._is_in_long_line = 0, 0, False

    def bytes_unread(self) -> int:
        total = 0
        for day, path in self.series.files().items():
            if day == self.place.day or (day > self.place.day and not (self._days_go_back and _is_in_the_future(day))):
                with suppress(OSError):
                    total += path.stat().st_size
        return max(total - self._on_disk, 0)

    def read(self) -> list[Piece] | None:
        # Listed first: a file is over only if it has no more after its successor was seen.
        files = self.series.files()
        following = self._following(files)
        try:
            if self._file is None and not self._open(files):
                return None if following is None else self._go_to(following)
            return self._read_on(following)
        except (OSError, InputError) as error:
            if isinstance(error, FileNotFoundError) and not self._once:
                # It was compressed just now, and the next listing will show under which name.
                return None
            problem = (
                unreadable(files.get(self.place.day, self.series.path), error) if isinstance(error, OSError) else error
            )
            # Damage in an old archive will not heal, and must not hold up the days after it.
            if not self._once and (isinstance(error, OSError) or following is None):
                raise problem from error
            _log.error("%s", problem)
            self._tally.failed_files += 1
            pieces, _ = self._split(self._unsplit, at_end=True, complete=True)
            self._go_to(following or "~")
            return pieces

    def _following(self, files: dict[str, Path]) -> str | None:
        if not self._days_go_back:
            return next((day for day in files if day > self.place.day), None)
        if _is_in_the_future(self.place.day):
            true_days = [day for day in files if not _is_in_the_future(day)]
            return next(iter(true_days[-_DAYS_READ_AGAIN:]), None)
        later = [day for day in files if day > self.place.day]
        for day in filter(_is_in_the_future, later):
            if day not in self._passed_over:
                self._passed_over.add(day)
                _log.warning("%s is dated in the future, and waits for its day. `ingest` reads it now.", files[day])
        return later[0] if later and not _is_in_the_future(later[0]) else None

    def _read_on(self, following: str | None) -> list[Piece] | None:
        assert self._file is not None
        chunk = next(self._chunks, b"") or self._file.read_more(_CHUNK_BYTES)
        self.bytes_read += max(self._file.offset - self._on_disk, 0)
        self._on_disk = self._file.offset
        self._refuse_bomb(self._file, len(chunk))
        if chunk:
            self._unsplit += chunk
            self._grew_at = time.monotonic()
            if (pieces := self._without_bulk(self._file, chunk)) is not None:
                return pieces
        return self._split_next(self._file, following, has_grown=bool(chunk))

    def _split_next(self, file: SavedFile, following: str | None, *, has_grown: bool) -> list[Piece] | None:
        is_over = not has_grown and (self._once or following is not None)
        if is_over and _ENDS_WHOLE.search(self._unsplit[-_HEAD_BYTES:]):
            self._unsplit += b"\n"
        is_stuck = (
            not has_grown and self._unsplit.count(b"\n") > 1 and time.monotonic() - self._grew_at > _PATIENCE_SECONDS
        )
        is_huge = len(self._unsplit) > LONGEST_LINE
        is_whole = is_over or is_huge or (is_stuck and self._unsplit.endswith(b"\n"))
        at_end = is_huge or not has_grown or file.is_plain_and_read()
        pieces, length = self._split(self._unsplit, at_end=at_end, complete=is_whole)
        self._advance(length)
        if is_over:
            self._note_torn_end(is_last=following is None)
            self._go_to(following or "~")
        elif not (has_grown or length):
            if not file.is_replaced():
                return None
            # Opening it again shows whether it is still the same text.
            self.close()
        return pieces

    def _refuse_bomb(self, file: SavedFile, length: int) -> None:
        """A plain file never meets these limits, so no user's text can end the reading of a live log."""
        self._unpacked += 0 if self._is_in_long_line else length
        if self._unpacked > max(_ALWAYS_UNPACKED, _MAX_TIMES_PACKED * file.offset):
            excess = f"{_MAX_TIMES_PACKED} times its size"
        elif self._skipped > max(_MAX_SKIPPED, file.offset):
            excess = f"{_MAX_SKIPPED // _MEGABYTE:,} MB of overlong or repeated lines"
        else:
            return
        raise InputError(
            f"{file.path} unpacks to more than {excess}, so the rest of it is not read",
            "If it is sound, unpack it first.",
        )

    def _without_bulk(self, file: SavedFile, chunk: bytes) -> list[Piece] | None:
        """Gets past a line that is too long, or a long stretch of repeated lines. None if the text has neither."""
        unsplit = self._unsplit
        if self._is_in_long_line:
            self._is_in_long_line = b"\n" not in unsplit
            self._skipped += len(chunk) if self._is_in_long_line else 0
            self._advance(unsplit.find(b"\n") + 1 or len(unsplit))
            return []
        whole = unsplit.rfind(b"\n") + 1
        begins = unsplit.rfind(b"\n", 0, len(unsplit) - len(chunk)) + 1
        if (unsplit.find(b"\n", begins) + 1 or len(unsplit)) - begins > LONGEST_LINE:
            _log.error("%s has a line of more than %d MB, which is skipped", file.path, LONGEST_LINE // _MEGABYTE)
            self._tally.damaged_lines += 1
            pieces, _ = self._split(unsplit[:begins], at_end=True, complete=True)
            self._is_in_long_line = whole == begins
            self._advance(unsplit.find(b"\n", begins) + 1 or len(unsplit))
            return pieces
        if whole == begins:
            return []
        if whole < _CHUNK_BYTES // 2:
            return None
        distinct = b"\n".join(dict.fromkeys(unsplit[: whole - 1].split(b"\n"))) + b"\n"
        if len(distinct) > whole // 8:
            return None
        # A record that is written again changes nothing.
        pieces, _ = self._split(distinct, at_end=True, complete=True)
        self._skipped += whole - len(distinct)
        self._advance(whole)
        return pieces

    def _advance(self, length: int) -> None:
        if len(self._head) < _HEAD_BYTES:
            self._head = (self._head + self._unsplit[:length])[:_HEAD_BYTES]
        self.place = Place(self.place.day, self.place.offset + length, zlib.crc32(self._head))
        self._unsplit = self._unsplit[length:]

    def _note_torn_end(self, *, is_last: bool) -> None:
        if self._file and self._unsplit.strip():
            _log.warning(
                "The last line of %s has no end, and is not counted. If it is whole, add a newline.", self._file.path
            )
            self._tally.damaged_lines += not is_last

    def _go_to(self, day: str) -> list[Piece]:
        self.close()
        self.place = Place(day)
        return []

    def _open(self, files: dict[str, Path]) -> bool:
        place = self.place
        if place.day not in files:
            if place.offset and any(day > place.day for day in files):
                self.missed = place.day
            return False
        self._file = file = SavedFile(files[place.day])
        self._tally.files += 1
        self._head = file.head(_HEAD_BYTES)[: min(place.offset, _HEAD_BYTES)] if place.offset else b""
        self._chunks, left = file.chunks(), place.offset
        while left > 0 and (chunk := next(self._chunks, b"")):
            self._unsplit, left = chunk[left:], left - len(chunk)
        if left > 0 or zlib.crc32(self._head) != place.head_checksum:
            self.missed, self.place = place.day, Place(place.day)
            self._chunks, self._unsplit, self._head = file.chunks(), b"", b""
        self._grew_at = time.monotonic()
        return True


def _is_in_the_future(day: str) -> bool:
    """In every time zone."""
    return day.isdigit() and day > time.strftime("%Y%m%d", time.gmtime(time.time() + 86_400))


def head_of(path: Path) -> bytes:
    with closing(SavedFile(path)) as file:
        return file.head(_CHUNK_BYTES)


def days_before(path: Path, most: int) -> list[Path]:
    """The accounting files that lie beside this one and came before it."""
    if not (own := ACCOUNTING_FILE.fullmatch(path.name)) or not os.access(path.parent, os.R_OK):
        return []
    return [each for day, each in Folder(path.parent, ACCOUNTING_FILE).files().items() if day < own[1]][-most:]
