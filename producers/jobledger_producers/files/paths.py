"""Finds the archive of a path, and names paths in checkpoints and error messages."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobledger_runtime.errors import InputError

ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz")


def without_archive_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in ARCHIVE_SUFFIXES else path


def plain_or_archive(path: Path) -> Path:
    """The file itself, unless there is only an archive of it."""
    names = (Path(f"{path}{suffix}") for suffix in ("", *ARCHIVE_SUFFIXES))
    return next((name for name in names if os.access(name, os.F_OK)), path)


def name_of(path: Path) -> str:
    """The path as text for checkpoints and metrics, which must be UTF-8 although a path need not be."""
    return bytes(path).decode(errors="backslashreplace")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns an OSError into the InputError for the file that it names, or else for that path."""
    try:
        yield
    except OSError as error:
        raise unreadable(Path(error.filename or path), error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    """The error to report, with its remedy, for a path that could not be opened or read."""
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
