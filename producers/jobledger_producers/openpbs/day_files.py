"""Reads on through a series of files, one for each day, of which only the last still grows."""

import logging
import re
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from jobledger_producers.files.line_reader import MAX_LINE_BYTES
from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import name_of, reading, unreadable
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
_TORN_AFTER_SECONDS = 10
_DAYS_READ_AGAIN = 7
_AFTER_ALL_DAYS = "~"
_MEGABYTE = 1024 * 1024
_MAX_TIMES_PACKED = 200
_ALWAYS_UNPACKED = 64 * _MEGABYTE
_MAX_SKIPPED = 1200 * _MEGABYTE


class Splitter(Protocol[Piece]):
    """Cuts text into records or lines."""

    def __call__(self, data: bytes, *, at_end: bool, complete: bool) -> tuple[list[Piece], int]:
        """The whole pieces that the data begins with, and their length.

        `at_end` means that the file has no more for now, and `complete` that nothing more will close a piece.
        """


class DayFilePosition(Struct):
    """How far a series has been read. Checkpoints store it."""

    day: str = ""
    # In the file as it is when unpacked.
    offset: int = 0
    # Of the first bytes that were read, to notice another file under the same name.
    head_checksum: int = 0


class Folder:
    """Lists the files of a folder by their days; or one file, which has no day."""

    def __init__(self, path: Path, pattern: re.Pattern[str]) -> None:
        self.path = path
        self._pattern = pattern
        self._listed_at = -1
        self._files: dict[str, Path] = {}

    def files(self) -> dict[str, Path]:
        with reading(self.path), suppress(FileNotFoundError):
            changed = self.path.stat().st_mtime_ns
            if not self.path.is_dir():
                return {"file": self.path}
            # A change within one tick of the file system's clock does not show.
            if changed != self._listed_at or time.time_ns() - changed < 2e9:
                # While a file is being compressed, it is the plain one that is whole.
                named = sorted(self.path.iterdir(), key=lambda path: (path.name[:8], -len(path.name)))
                self._files = {day[1]: path for path in named if (day := self._pattern.fullmatch(path.name))}
                self._listed_at = changed
            return self._files
        return {}


class DayFiles(Generic[Piece]):
    """Reads files in order, and gives their text as the pieces that a Splitter cuts. Only a Folder is followed."""

    def __init__(
        self, series: Folder | Sequence[Path], split: Splitter[Piece], stats: SourceStats, *, days_go_back: bool = False
    ) -> None:
        """`days_go_back` is because after a clock that was ahead, the server goes back to the true day's file."""
        self.files: Callable[[], dict[str, Path]]
        if isinstance(series, Folder):
            self._path = series.path
            self.files = series.files
        else:
            self._path = series[0] if len(series) == 1 else series[0].parent
            self.files = {f"{index:09}": path for index, path in enumerate(series)}.copy
        self.position = DayFilePosition()
        self.bytes_read = 0
        # Set when a file went away, or was replaced, before it was known to be read to its end.
        self.missed_day: str | None = None
        self._split = split
        self._stats = stats
        self._once = not isinstance(series, Folder)
        self._days_go_back = days_go_back and not self._once
        self._file: InputFile | None = None
        self._unsplit = b""
        self._on_disk = self._unpacked = self._skipped = 0
        self._is_in_long_line = False
        self._grew_at = 0.0
        self._future_days: set[str] = set()

    def __str__(self) -> str:
        return name_of(self._path)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._unsplit = b""
        self._on_disk = self._unpacked = self._skipped = 0
        self._is_in_long_line = False

    def bytes_unread(self) -> int:
        total = 0
        for day, path in self.files().items():
            if day == self.position.day or (day > self.position.day and not self._is_in_the_future(day)):
                with suppress(OSError):
                    total += path.stat().st_size
        return max(total - self._on_disk, 0)

    def read(self) -> list[Piece] | None:
        # Listed first: a file is over only if it has no more after its successor was seen.
        files = self.files()
        following = self._following(files)
        try:
            if file := self._file or self._open(files):
                return self._read_on(file, following)
            return None if following is None else self._go_to(following)
        except (OSError, InputError) as error:
            if isinstance(error, FileNotFoundError) and not self._once:
                # It was compressed just now, and the next listing will show under which name.
                return None
            problem = (
                unreadable(files.get(self.position.day, self._path), error) if isinstance(error, OSError) else error
            )
            # Damage in an old archive will not heal, and must not hold up the days after it.
            if not self._once and (isinstance(error, OSError) or following is None):
                raise problem from error
            _log.error("%s", problem)
            self._stats.failed_files += 1
            pieces, _ = self._split(self._unsplit, at_end=True, complete=True)
            self._go_to(following)
            return pieces

    def _following(self, files: dict[str, Path]) -> str | None:
        if self._is_in_the_future(self.position.day):
            true_days = [day for day in files if not self._is_in_the_future(day)]
            return next(iter(true_days[-_DAYS_READ_AGAIN:]), None)
        later = [day for day in files if day > self.position.day]
        for day in filter(self._is_in_the_future, later):
            if day not in self._future_days:
                self._future_days.add(day)
                _log.warning("%s is dated in the future, and waits for its day. `ingest` reads it now.", files[day])
        return later[0] if later and not self._is_in_the_future(later[0]) else None

    def _is_in_the_future(self, day: str) -> bool:
        """Whether that day's file must wait, because the day has not begun in any time zone."""
        return self._days_go_back and day.isdigit() and day > time.strftime("%Y%m%d", time.gmtime(time.time() + 86_400))

    def _read_on(self, file: InputFile, following: str | None) -> list[Piece] | None:
        chunk = file.read_at(file.text_start + self.position.offset + len(self._unsplit), _CHUNK_BYTES)
        if not chunk and (damage := file.damage()):
            raise damage
        self.bytes_read += max(file.disk_offset - self._on_disk, 0)
        self._on_disk = file.disk_offset
        self._refuse_bomb(file, len(chunk))
        if not chunk:
            return self._finish(file, following) if self._once or following else self._wait_at_end(file)
        self._unsplit += chunk
        self._grew_at = time.monotonic()
        if (pieces := self._skip_bulk(file, chunk)) is not None:
            return pieces
        return self._take_pieces(at_end=not file.is_archive and file.disk_offset >= file.size(), complete=False)

    def _finish(self, file: InputFile, following: str | None) -> list[Piece]:
        """Takes the rest of a file that will grow no more, and goes on to the next."""
        if _ENDS_WHOLE.search(self._unsplit[-_HEAD_BYTES:]):
            self._unsplit += b"\n"
        pieces = self._take_pieces(at_end=True, complete=True)
        if self._unsplit.strip():
            _log.warning(
                "The last line of %s has no end, and is not counted. If it is whole, add a newline.", file.path
            )
            self._stats.damaged_lines += following is not None
        self._go_to(following)
        return pieces

    def _wait_at_end(self, file: InputFile) -> list[Piece] | None:
        """At the end of the last file, takes what has waited long enough, and notices if the file is replaced."""
        is_torn = self._unsplit.count(b"\n") > 1 and time.monotonic() - self._grew_at > _TORN_AFTER_SECONDS
        offset = self.position.offset
        pieces = self._take_pieces(at_end=True, complete=is_torn and self._unsplit.endswith(b"\n"))
        if self.position.offset == offset:
            is_replaced = file.status().st_size < file.disk_offset or (file.path.exists() and not file.is_at(file.path))
            if not is_replaced:
                return None
            # Opening it again shows whether it is still the same text.
            self.close()
        return pieces

    def _take_pieces(self, *, at_end: bool, complete: bool) -> list[Piece]:
        is_huge = len(self._unsplit) > MAX_LINE_BYTES
        pieces, length = self._split(self._unsplit, at_end=at_end or is_huge, complete=complete or is_huge)
        self._advance(length)
        return pieces

    def _refuse_bomb(self, file: InputFile, length: int) -> None:
        """A plain file never meets these limits, so no user's text can end the reading of a live log."""
        self._unpacked += 0 if self._is_in_long_line else length
        if self._unpacked > max(_ALWAYS_UNPACKED, _MAX_TIMES_PACKED * file.disk_offset):
            excess = f"{_MAX_TIMES_PACKED} times its size"
        elif self._skipped > max(_MAX_SKIPPED, file.disk_offset):
            excess = f"{_MAX_SKIPPED // _MEGABYTE:,} MB of overlong or repeated lines"
        else:
            return
        cause = f"{file.path} unpacks to more than {excess}, so the rest of it is not read"
        raise InputError(cause, "If it is sound, unpack it first.")

    def _skip_bulk(self, file: InputFile, chunk: bytes) -> list[Piece] | None:
        """Gets past a line that is too long, or a long stretch of repeated lines. None if the text has neither."""
        unsplit = self._unsplit
        if self._is_in_long_line:
            self._is_in_long_line = b"\n" not in unsplit
            self._skipped += len(chunk) if self._is_in_long_line else 0
            self._advance(unsplit.find(b"\n") + 1 or len(unsplit))
            return []
        whole = unsplit.rfind(b"\n") + 1
        begins = unsplit.rfind(b"\n", 0, len(unsplit) - len(chunk)) + 1
        if (unsplit.find(b"\n", begins) + 1 or len(unsplit)) - begins > MAX_LINE_BYTES:
            _log.error("%s has a line of more than %d MB, which is skipped", file.path, MAX_LINE_BYTES // _MEGABYTE)
            self._stats.damaged_lines += 1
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
        position = self.position
        of_head = min(length, max(_HEAD_BYTES - position.offset, 0))
        position.head_checksum = zlib.crc32(self._unsplit[:of_head], position.head_checksum)
        position.offset += length
        self._unsplit = self._unsplit[length:]

    def _go_to(self, day: str | None) -> list[Piece]:
        self.close()
        self.position = DayFilePosition(day or _AFTER_ALL_DAYS)
        return []

    def _open(self, files: dict[str, Path]) -> InputFile | None:
        position = self.position
        if position.day not in files:
            if position.offset and any(day > position.day for day in files):
                self.missed_day = position.day
            return None
        self._file = file = open_file(files[position.day])
        self._stats.files += 1
        is_shorter = file.size() < file.text_start + position.offset
        if is_shorter and (damage := file.damage()):
            raise damage
        if is_shorter or zlib.crc32(file.head(min(position.offset, _HEAD_BYTES))) != position.head_checksum:
            self.missed_day = position.day
            self.position = DayFilePosition(position.day)
        self._grew_at = time.monotonic()
        return file


def head_of(path: Path) -> bytes:
    """The beginning of a file's text. Raises InputError if it cannot be read, or is an archive that gives none."""
    with reading(path), open_file(path) as file:
        head = file.head(_CHUNK_BYTES)
        if not head and (damage := file.damage()):
            raise damage
        return head
