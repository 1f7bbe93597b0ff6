"""Opens every file that a source reads, whether it still grows, was compressed, or was saved by an editor."""

import codecs
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from jobledger_producers.files.archives import CHUNK_BYTES, ArchiveError, CorruptArchiveError, archive_in
from jobledger_runtime.errors import InputError

# That of a backup, whose reader knows a longer line by its length.
_DEFAULT_MAX_LINE_BYTES = 64 * 1024 * 1024


def open_file(path: Path) -> "InputFile":
    """Opens a plain or compressed file. Raises OSError if it cannot, and InputError for a pipe or a device."""
    # Without O_NONBLOCK, opening a pipe would wait for a writer.
    file = io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise InputError(f"{path} is not a plain file", "Give the path of the log itself.")
    return InputFile(path, file)


class InputFile:
    """An open file, which gives the same bytes whether or not it is compressed.

    It stays readable after it is renamed or deleted, so a rotation loses nothing. Offsets count the unpacked bytes from
    the file's very start, as checkpoints store them. What takes no offset begins at `text_start`.
    """

    def __init__(self, path: Path, file: io.FileIO) -> None:
        self.path = path
        self._file = file
        self._archive = archive_in(path, file)
        self._read_up_to = 0
        self.is_archive = self._archive is not None
        status = self.status()
        self.inode = (status.st_dev, status.st_ino)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()
        if self._archive:
            self._archive.release()

    def duplicate(self) -> "InputFile":
        """The same file, whatever its name is by now, to be closed on its own."""
        return InputFile(self.path, io.FileIO(os.dup(self._file.fileno())))

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def is_at(self, path: Path) -> bool:
        """Whether this is the file that the path names now."""
        try:
            return os.path.samestat(path.stat(), self.status())
        except FileNotFoundError:
            return False

    @property
    def text_start(self) -> int:
        """The offset of the text, which is after the UTF-8 byte order mark if an editor has written one."""
        mark = codecs.BOM_UTF8
        return len(mark) if self.peek_at(0, len(mark)) == mark else 0

    @property
    def disk_offset(self) -> int:
        """How far into the bytes on disk the latest `read_at` or chunk has come, for reporting progress."""
        return self._archive.disk_offset if self._archive else self._read_up_to

    def size(self) -> int:
        """The offset at which the sound text ends. The first call on an archive unpacks all of it."""
        return self._archive.extent.size if self._archive else self.status().st_size

    def damage(self) -> ArchiveError | None:
        """Why an archive's text ends early, if it does. The first call unpacks all of it."""
        return self._archive.extent.damage if self._archive else None

    def read_at(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes that are sound. Where an archive gives none, `damage` tells whether that is its end."""
        if self._archive:
            length = min(length, max(self.size() - offset, 0))
        data = self.peek_at(offset, length)
        self._read_up_to = offset + len(data)
        return data

    def peek_at(self, offset: int, length: int) -> bytes:
        """Like `read_at`, but it does not first check an archive. Use it to recognise a file, never for events."""
        if self._archive:
            return self._archive.peek_at(offset, length)
        return os.pread(self._file.fileno(), length, offset)

    def head(self, length: int) -> bytes:
        """Peeks at the first `length` bytes of the text."""
        return self.peek_at(self.text_start, length)

    def chunks(self) -> Iterator[bytes]:
        """The text, about a megabyte at a time. A damaged archive gives what is sound, then raises ArchiveError."""
        if isinstance(damage := self.damage(), CorruptArchiveError):
            raise damage
        yield from self.unchecked_chunks()

    def unchecked_chunks(self) -> Iterator[bytes]:
        """Like `chunks`, but a corrupt archive gives wrong text before it raises. Use it to recognise a file."""
        offset = self.text_start
        if self._archive:
            chunks = self._archive.chunks()
            yield next(chunks, b"")[offset:]
            yield from chunks
        else:
            while chunk := self.read_at(offset, CHUNK_BYTES):
                offset += len(chunk)
                yield chunk

    def lines(self, longest: int = _DEFAULT_MAX_LINE_BYTES) -> Iterator[bytes]:
        """The lines, however they are ended. One over `longest` loses its middle, but stays at least that long."""
        for passage in self.passages(longest):
            yield from passage.split(b"\n")

    def passages(self, longest: int = _DEFAULT_MAX_LINE_BYTES) -> Iterator[bytes]:
        """The same lines as `lines`, many at a time, with a newline between them."""
        partial = bytearray()
        after_return = False
        for chunk in self.chunks():
            text = chunk.removeprefix(b"\n") if after_return else chunk
            after_return = text.endswith(b"\r")
            if b"\r" in text:
                text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            passage, newline, rest = text.rpartition(b"\n")
            if newline:
                yield b"".join((partial, passage))
                partial.clear()
            if len(partial) < longest:
                partial += rest
        yield bytes(partial)
