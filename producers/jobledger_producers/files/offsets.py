"""A file's text at any offset, whether the file still grows or is an archive."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from jobledger_producers.files.saved import ArchiveError, Extent, SavedFile
from jobledger_runtime.errors import InputError

_HEAD_BYTES = 64 * 1024
# Readers step back by less than this. A longer step costs unpacking from the start.
_KEPT_BEHIND_BYTES = 5 * 1024 * 1024


class OffsetFile:
    """An open file. It stays readable after it is renamed or deleted, so a rotation loses nothing."""

    def __init__(self, path: Path, descriptor: int | None = None) -> None:
        """A descriptor that is given stands in for the path, and is closed with this."""
        self.path = path
        self._saved = SavedFile(path, descriptor)
        status = self.status()
        self.inode = status.st_dev, status.st_ino
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise InputError(f"{path} is not a plain file", "Give the path of the log itself.")
        self.is_archive = not self._saved.is_plain()
        self._head = b""
        self._chunks: Iterator[bytes] | None = None
        self._window, self._window_start = bytearray(), 0

    def close(self) -> None:
        self._saved.close()
        self._chunks, self._window = None, bytearray()

    def status(self) -> os.stat_result:
        return os.fstat(self._saved.fileno())

    def size(self) -> int:
        """Of the text that is sound. The first call on an archive unpacks all of it."""
        return self._extent.size if self.is_archive else self.status().st_size

    def damage(self) -> ArchiveError | None:
        """Why the text ends where it does, if that is not the file's end."""
        return self._extent.damage if self.is_archive else None

    def read_at(self, offset: int, length: int) -> bytes:
        return self.peek(min(length, max(self.size() - offset, 0)) if self.is_archive else length, offset)

    def peek(self, length: int, offset: int = 0) -> bytes:
        """To tell a file by. Unlike `read_at`, it does not first check that an archive is sound."""
        if not self.is_archive:
            return os.pread(self._saved.fileno(), length, offset)
        if offset + length <= len(self._head) or not length:
            return self._head[offset : offset + length]
        self._move_window(offset, offset + length)
        return bytes(self._window[offset - self._window_start : offset + length - self._window_start])

    @cached_property
    def _extent(self) -> Extent:
        # That pass moves the position in the file, on which the window's chunks depend.
        self._chunks = None
        return self._saved.extent

    def _move_window(self, start: int, end: int) -> None:
        if self._chunks is None or start < self._window_start:
            self._chunks, self._window, self._window_start = self._saved.unchecked_chunks(), bytearray(), 0
        with suppress(ArchiveError):
            while self._window_start + len(self._window) < end and (chunk := next(self._chunks, b"")):
                self._head = self._head or chunk[:_HEAD_BYTES]
                dropped = min(max(start - _KEPT_BEHIND_BYTES - self._window_start, 0), len(self._window))
                del self._window[:dropped]
                self._window_start += dropped
                self._window += chunk
