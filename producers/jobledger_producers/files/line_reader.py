"""Reads whole lines, with their offsets, from a file that may still be growing."""

from jobledger_producers.files.opening import InputFile

MAX_LINE_BYTES = 16 * 1024 * 1024
_CHUNK_BYTES = 512 * 1024


class LineReader:
    """Keeps how far the lines of a file have been read. `file` may be swapped for a copy that has taken its place."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.offset = file.text_start
        self._partial = b""

    def read_lines(self, up_to: int | None = None) -> tuple[int, list[bytes]] | None:
        """The offset of the next lines, and those lines without their newlines. None at the end, or at `up_to`.

        A last line without its newline waits for it. One over MAX_LINE_BYTES loses its middle; the offset is then
        moved on by as much, so that the ends of the lines can still be counted from it.
        """
        length = _CHUNK_BYTES if up_to is None else min(_CHUNK_BYTES, max(up_to - self.offset, 0))
        chunk = self.file.read_at(self.offset, length)
        if not chunk:
            return None
        start = self.offset - len(self._partial)
        self.offset += len(chunk)
        if b"\n" not in chunk and len(self._partial) >= MAX_LINE_BYTES:
            return start, []
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        return start, lines
