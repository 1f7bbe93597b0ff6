"""Unpacks files that are compressed with gzip, bzip2 or xz, in memory and within a limit.

A file that was saved as UTF-16 counts as an archive too, and unpacks to UTF-8: it does not grow, and its offsets on
disk are not those of its text.
"""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from jobledger_runtime.errors import InputError

CHUNK_BYTES = 1024 * 1024
_HEAD_BYTES = 64 * 1024
# Readers step back by less than this. A longer step costs unpacking from the start.
_KEPT_BEHIND_BYTES = 5 * 1024 * 1024
# Against decompression bombs: an archive may unpack to so many bytes, and so many more for each of its own.
_UNPACKED_BYTES = 512 * 1024 * 1024
_UNPACKED_PER_BYTE = 500

_Opener = Callable[[Any], io.BufferedIOBase]
_OPENERS: dict[bytes, _Opener] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class ArchiveError(InputError):
    """An archive cannot be unpacked to its end. What came out before is sound."""


class CorruptArchiveError(ArchiveError):
    """An archive's bytes were changed. That shows only some way behind the change, so none of it is sound."""


class Extent(NamedTuple):
    """Says how many of an archive's unpacked bytes are sound, and why the others are not."""

    size: int
    damage: ArchiveError | None = None


def archive_in(path: Path, file: io.FileIO) -> "Archive | None":
    """The archive that an open file holds, by its first bytes and whatever its name. None for a plain file."""
    start = os.pread(file.fileno(), 8, 0)
    for signature, opener in _OPENERS.items():
        if start.startswith(signature):
            return Archive(path, file, opener)
    return Archive(path, file, io.BufferedReader) if _is_utf16(start) else None


def _is_utf16(start: bytes) -> bool:
    """Only by a byte order mark. The library also guesses by zeros, but a log can begin with a hole of those."""
    return json.detect_encoding(start) == "utf-16"


class Archive:
    """Gives the unpacked bytes of a compressed file, from the start or at any offset."""

    def __init__(self, path: Path, file: io.FileIO, opener: _Opener) -> None:
        # How far into the compressed bytes the latest unpacking has come.
        self.disk_offset = 0
        self._path = path
        self._file = file
        self._opener = opener
        self._window = bytearray()
        self._window_start = 0
        self._after_window: Iterator[bytes] | None = None

    @cached_property
    def extent(self) -> Extent:
        """Checks the archive, which takes a pass over all of it."""
        size = 0
        try:
            for chunk in self.chunks():
                size += len(chunk)
        except ArchiveError as error:
            return Extent(0 if isinstance(error, CorruptArchiveError) else size, error)
        return Extent(size)

    def chunks(self) -> Iterator[bytes]:
        """Unpacks from the start. A corrupt archive gives wrong bytes before it raises."""
        chunks = self._decompressed()
        first = next(chunks, b"")
        chunks = chain([first], chunks)
        yield from map(str.encode, codecs.iterdecode(chunks, "utf-16", "replace")) if _is_utf16(first) else chunks

    def _decompressed(self) -> Iterator[bytes]:
        packed = _PackedBytes(self._file)
        stream = self._opener(packed)
        chunk = bytearray()
        size = 0
        try:
            # read1, because read drops what it has gathered when it meets damage.
            while piece := stream.read1(CHUNK_BYTES - len(chunk)):
                chunk += piece
                size += len(piece)
                self.disk_offset = packed.offset
                if len(chunk) == CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
                    if size > _UNPACKED_BYTES + _UNPACKED_PER_BYTE * packed.offset:
                        cause = f"unpacks to over {_UNPACKED_PER_BYTE} times its size, so the rest is not read"
                        raise ArchiveError(f"{self._path} {cause}", "If it is sound, unpack it first.")
        except (EOFError, OSError, zlib.error, lzma.LZMAError, MemoryError) as error:
            if chunk:
                yield bytes(chunk)
            raise self._damage(error) from error
        self.disk_offset = packed.offset
        if chunk:
            yield bytes(chunk)

    def peek_at(self, offset: int, length: int) -> bytes:
        """The unpacked bytes at an offset, unchecked. There are none beyond damage."""
        end = offset + length
        if end <= _HEAD_BYTES or not length:
            return self._head[offset:end]
        self._move_window(offset, end)
        return bytes(self._window[offset - self._window_start : end - self._window_start])

    @cached_property
    def _head(self) -> bytes:
        """Kept apart from the window, because readers go back to it to tell which file this is."""
        with suppress(ArchiveError):
            return next(self.chunks(), b"")[:_HEAD_BYTES]
        return b""

    def _move_window(self, start: int, end: int) -> None:
        if self._after_window is None or start < self._window_start:
            self._after_window = self.chunks()
            self._window.clear()
            self._window_start = 0
        with suppress(ArchiveError):
            while self._window_start + len(self._window) < end and (chunk := next(self._after_window, b"")):
                dropped = min(max(start - _KEPT_BEHIND_BYTES - self._window_start, 0), len(self._window))
                del self._window[:dropped]
                self._window_start += dropped
                self._window += chunk

    def release(self) -> None:
        """Frees the memory of the window and of its decompressor."""
        self._window.clear()
        self._after_window = None

    def _damage(self, error: Exception) -> ArchiveError:
        # gzip says "Not a gzipped file" of bytes that follow a whole archive.
        if isinstance(error, EOFError) or str(error).startswith("Not a gzipped file"):
            return ArchiveError(f"{self._path} cannot be unpacked to its end: {error}", "Copy it again.")
        cause = f"{self._path} cannot be unpacked, so none of it is read: {str(error) or 'it needs too much memory'}"
        return CorruptArchiveError(cause, "Copy it again.")


class _PackedBytes(io.RawIOBase):
    """Reads a file with a position of its own, so that two passes over one archive do not disturb each other."""

    def __init__(self, file: io.FileIO) -> None:
        self.offset = 0
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._file.fileno(), [buffer], self.offset)
        self.offset += count
        return count
