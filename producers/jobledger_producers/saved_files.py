"""The bytes of a file as people keep it: perhaps compressed, perhaps saved by Windows."""

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from jobledger_runtime.errors import InputError

_CHUNK_BYTES = 1024 * 1024
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class SavedFile:
    """An open file, which can be read again even if it is rotated away meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        self._is_plain = False

    def close(self) -> None:
        self._file.close()

    @property
    def offset(self) -> int:
        """In the file as it is on disk."""
        return self._file.tell()

    def chunks(self) -> Iterator[bytes]:
        """From the start, unpacked and as UTF-8. What precedes any damage is given before InputError is raised."""
        self._file.seek(0)
        magic = self._file.read(8)
        self._file.seek(0)
        unpack = next((opener for start, opener in _UNPACKERS.items() if magic.startswith(start)), None)
        self._is_plain = unpack is None and not magic.startswith(_UTF16_MARKS)
        if unpack is None:
            yield from _as_utf8(iter(lambda: self._file.read(_CHUNK_BYTES), b""))
            return
        stream = unpack(self._file)
        try:
            # read1, because read drops what it has gathered when it meets damage.
            yield from _as_utf8(iter(lambda: stream.read1(_CHUNK_BYTES), b""))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self.path} cannot be unpacked to its end: {error}", "Copy it again.") from error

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

    def lines(self, longest: int | None = None) -> Iterator[bytes]:
        """However they are ended. One that is longer than that loses its middle."""
        for passage in self.passages(longest):
            yield from passage.split(b"\n")

    def passages(self, longest: int | None = None) -> Iterator[bytes]:
        """The same lines many at a time, with a newline between them."""
        partial = b""
        for chunk in self.chunks():
            text = partial + chunk
            if b"\r" in text:
                text = text[:-1].replace(b"\r\n", b"\n").replace(b"\r", b"\n") + text[-1:]
            passage, newline, partial = text.rpartition(b"\n")
            partial = partial[:longest]
            if newline:
                yield passage
        yield partial

    def head(self, length: int) -> bytes:
        head = b""
        try:
            for chunk in self.chunks():
                head += chunk
                if len(head) >= length:
                    break
        except InputError:
            if not head:
                raise
        return head


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if first.startswith(_UTF16_MARKS):
        decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(chunk).encode() for chunk in chunks)
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks
