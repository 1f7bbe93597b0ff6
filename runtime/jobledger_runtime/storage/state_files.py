"""Keeps what a service must remember across restarts."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from jobledger_runtime.errors import JobledgerError, UnavailableError


class SavedState(Protocol):
    """One value that outlives the process. `str()` tells a person where it is."""

    def load(self) -> bytes | None:
        """Return the value last saved, or None if there is none."""

    def save(self, value: bytes) -> None:
        """Replace the value, whole and durably, or raise UnavailableError and leave the old one."""


def create_private(path: Path) -> None:
    """Create an empty file with mode 600, unless one exists. SQLite gives its journals the mode of their database."""
    # An existing file is never opened: closing it would drop the locks that SQLite holds on it in this process.
    with suppress(FileExistsError):
        descriptor = os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        # A umask may take the owner's rights too. Some file systems have no modes.
        with suppress(OSError):
            os.fchmod(descriptor, 0o600)
        os.close(descriptor)


def claim(lock: Path, service: str) -> None:
    """Lock that file in the state folder for as long as this process lives. Raises JobledgerError if it is locked."""
    try:
        lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(lock, os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise JobledgerError(
            f"Another {service} is using {lock.parent}", f"Stop it, or give each {service} its own state_dir."
        ) from error
    except OSError as error:
        raise JobledgerError(
            f"Cannot use the state folder {lock.parent}: {error.strerror}",
            "Set state_dir to a folder that this account can write.",
        ) from error


class StateFile:
    """A SavedState in a file that only this process may use while it lives."""

    def __init__(self, path: Path) -> None:
        self._path = path
        claim(path.with_suffix(".lock"), "producer")

    def __str__(self) -> str:
        return str(self._path)

    def load(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise JobledgerError(
                f"Cannot read {self._path}: {error.strerror}", "Let this account read and write the state folder."
            ) from error

    def save(self, value: bytes) -> None:
        draft = self._path.with_suffix(".new")
        try:
            with os.fdopen(os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600), "wb") as file:
                file.write(value)
                file.flush()
                os.fsync(file.fileno())
            # A crash that undoes the rename leaves the older value, which only repeats work.
            draft.replace(self._path)
        except OSError as error:
            raise UnavailableError(
                f"Cannot write {self._path}: {error.strerror}", "Free some space there, or fix its permissions."
            ) from error
