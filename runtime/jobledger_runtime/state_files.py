"""Where a service keeps what it must remember across restarts."""

import fcntl
import os
from pathlib import Path
from typing import Protocol

from jobledger_runtime.errors import JobledgerError, UnavailableError


class SavedState(Protocol):
    """One value that outlives the process. `str()` tells a person where it is."""

    def load(self) -> bytes | None:
        """The value last saved, or None if there is none."""

    def save(self, value: bytes) -> None:
        """Replace the value, whole and durably, or raise UnavailableError and leave the old one."""


class StateFile:
    """A SavedState in a file that only this process may use while it lives."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise JobledgerError(
                f"Another producer is using {path.parent}", "Stop it, or give each producer its own state_dir."
            ) from error
        except OSError as error:
            raise JobledgerError(
                f"Cannot use the state folder {path.parent}: {error.strerror}",
                "Set state_dir to a folder that this account can write.",
            ) from error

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
                f"Cannot write {self._path}: {error.strerror}", "Free some space there, or mend its permissions."
            ) from error
