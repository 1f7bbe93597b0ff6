"""Whole lines from a file that may still be growing, or may be replaced under its name."""

import os
import pwd
from pathlib import Path

from jobledger_producers.files.offsets import OffsetFile
from jobledger_runtime.errors import InputError

_CHUNK_BYTES = 512 * 1024
LONGEST_LINE = 16 * 1024 * 1024


class LineFile(OffsetFile):
    """An open file, and how far its lines have been read."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._partial = b""
        self.offset = 0

    def modified(self) -> float:
        return self.status().st_mtime

    def is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), self.status())
        except FileNotFoundError:
            return False

    def read_lines(self, up_to: int | None = None) -> tuple[int, list[bytes]] | None:
        """The next lines without their newlines, and the offset from which their lengths count. None at the end.

        A last line without its newline waits for it. One that is absurdly long loses its middle.
        """
        length = _CHUNK_BYTES if up_to is None else min(_CHUNK_BYTES, up_to - self.offset)
        chunk = self.read_at(self.offset, length)
        if not chunk:
            return None
        start = self.offset - len(self._partial)
        self.offset += len(chunk)
        if b"\n" not in chunk and len(self._partial) >= LONGEST_LINE:
            return start, []
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        return start, lines

    def carry_on_from(self, other: "LineFile") -> None:
        """For a copy that has taken the other's place."""
        self.offset, self._partial = other.offset, other._partial


def name_of(path: Path) -> str:
    """A path need not be UTF-8, but its name in checkpoints and metrics must be."""
    return bytes(path).decode(errors="backslashreplace")


def unreadable(path: Path, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return InputError(
            f"{path} does not exist", "Check the path; `condor_config_val JOB_QUEUE_LOG` gives a schedd's."
        )
    if isinstance(error, PermissionError):
        # Where the file is out of sight, it is a folder above it that keeps us out.
        barrier = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))  # noqa: PTH110
        owner = _account(barrier.stat().st_uid)
        return InputError(
            f"The account {_account(os.geteuid())} may not read {path}",
            f"Run jobledger as {owner}, who owns {'it' if barrier == path else barrier}: sudo -u {owner} jobledger ...",
        )
    return InputError(f"Cannot read {path}: {error.strerror}", "Check the path and its disk.")


def _account(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"'#{uid}'"
