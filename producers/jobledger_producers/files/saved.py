"""The bytes of a file as people keep it: perhaps compressed, perhaps saved by Windows."""

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

from jobledger_producers.files.archives import ArchiveError as ArchiveError
from jobledger_producers.files.archives import CorruptArchiveError

ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz")
_CHUNK_BYTES = 1024 * 1024
# That of a backup, whose reader knows a longer one by its length.
_LONGEST_LINE = 64 * 1024 * 1024
# An archive may unpack to so many bytes, and so many more for each of its own.
_UNPACKED_BYTES, _UNPACKED_PER_BYTE = 512 * 1024 * 1024, 500
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class Extent(NamedTuple):
    """How many of a file's unpacked bytes are sound, and why the others are not."""

    size: int
    damage: ArchiveError | None = None


def without_archive_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in ARCHIVE_SUFFIXES else path


def plain_or_archive(path: Path) -> Path:
    """The file itself, unless there is only an archive of it."""
    names = (Path(f"{path}{suffix}") for suffix in ("", *ARCHIVE_SUFFIXES))
    return next((name for name in names if os.access(name, os.F_OK)), path)


class SavedFile:
    """An open file, which can be read again even if it is rotated away meanwhile. Nothing is unpacked to disk."""

    def __init__(self, path: Path, descriptor: int | None = None) -> None:
        """A descriptor that is given stands in for the path, and is closed with this."""
        self.path = path
        self._file = open(path if descriptor is None else descriptor, "rb", opener=_without_waiting)  # noqa: SIM115
        self._is_plain = False

    def close(self) -> None:
        self._file.close()

    def fileno(self) -> int:
        return self._file.fileno()

    @property
    def offset(self) -> int:
        """In the file as it is on disk."""
        return self._file.tell()

    def is_plain(self) -> bool:
        """Whether its bytes on disk are its text."""
        return not os.pread(self.fileno(), 8, 0).startswith((*_UNPACKERS, *_UTF16_MARKS))

    @cached_property
    def extent(self) -> Extent:
        """It takes a pass over the whole file."""
        size = 0
        try:
            for chunk in self.unchecked_chunks():
                size += len(chunk)
        except ArchiveError as error:
            return Extent(0 if isinstance(error, CorruptArchiveError) else size, error)
        return Extent(size)

    def chunks(self) -> Iterator[bytes]:
        """From the start, unpacked and as UTF-8. What is sound is given before ArchiveError is raised."""
        if not self.is_plain() and isinstance(self.extent.damage, CorruptArchiveError):
            raise self.extent.damage
        yield from self.unchecked_chunks()

    def unchecked_chunks(self) -> Iterator[bytes]:
        """The same, but a corrupt archive gives wrong text first."""
        self._file.seek(0)
        self._is_plain, magic = self.is_plain(), os.pread(self.fileno(), 8, 0)
        unpack = next((opener for start, opener in _UNPACKERS.items() if magic.startswith(start)), None)
        plain = iter(lambda: self._file.read(_CHUNK_BYTES), b"")
        yield from _as_utf8(self._unpacked(unpack(self._file)) if unpack else plain)

    def read_more(self, length: int) -> bytes:
        """What has been appended since `chunks` ended. Only a plain file grows."""
        return self._file.read(length) if self._is_plain else b""

    def is_plain_and_read(self) -> bool:
        return self._is_plain and self.offset >= os.fstat(self._file.fileno()).st_size

    def is_replaced(self) -> bool:
        """Whether it was cut short, or another file has taken its name."""
        own = os.fstat(self._file.fileno())
        try:
            return own.st_size < self.offset or not os.path.samestat(own, self.path.stat())
        except FileNotFoundError:
            return False

    def lines(self, longest: int = _LONGEST_LINE) -> Iterator[bytes]:
        """However they are ended. One that is longer than that loses its middle, but stays at least so long."""
        for passage in self.passages(longest):
            yield from passage.split(b"\n")

    def passages(self, longest: int = _LONGEST_LINE) -> Iterator[bytes]:
        """The same lines many at a time, with a newline between them."""
        partial, after_return = bytearray(), False
        for chunk in self.chunks():
            text = chunk.removeprefix(b"\n") if after_return else chunk
            after_return = text.endswith(b"\r")
            if b"\r" in text:
                text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            passage, newline, rest = text.rpartition(b"\n")
            if newline:
                passage, partial = b"".join((partial, passage)), bytearray()
                yield passage
            if len(partial) < longest:
                partial += rest
        yield bytes(partial)

    def head(self, length: int) -> bytes:
        """At least that much if there is, to tell the format by."""
        head = b""
        try:
            for chunk in self.unchecked_chunks():
                head += chunk
                if len(head) >= length:
                    break
        except ArchiveError:
            if not head:
                raise
        return head

    def _unpacked(self, stream: Any) -> Iterator[bytes]:
        chunk, size = bytearray(), 0
        try:
            # read1, because read drops what it has gathered when it meets damage.
            while piece := stream.read1(_CHUNK_BYTES - len(chunk)):
                chunk += piece
                if len(chunk) == _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk, size = bytearray(), size + _CHUNK_BYTES
                    if size > _UNPACKED_BYTES + _UNPACKED_PER_BYTE * self.offset:
                        raise ArchiveError(
                            f"{self.path} unpacks to over {_UNPACKED_PER_BYTE} times its size, so the rest is not read",
                            "If it is sound, unpack it first.",
                        )
        except (EOFError, OSError, zlib.error, lzma.LZMAError, MemoryError) as error:
            if chunk:
                yield bytes(chunk)
            # gzip says this of bytes that follow a whole archive.
            if isinstance(error, EOFError) or str(error).startswith("Not a gzipped file"):
                raise ArchiveError(f"{self.path} cannot be unpacked to its end: {error}", "Copy it again.") from error
            cause = f"{self.path} cannot be unpacked, so none of it is read: {str(error) or 'it needs too much memory'}"
            raise CorruptArchiveError(cause, "Copy it again.") from error
        if chunk:
            yield bytes(chunk)


def _without_waiting(path: str, flags: int) -> int:
    """Opening a pipe would otherwise wait for a writer."""
    return os.open(path, flags | os.O_NONBLOCK)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if first.startswith(_UTF16_MARKS):
        decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(chunk).encode() for chunk in chunks)
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks
