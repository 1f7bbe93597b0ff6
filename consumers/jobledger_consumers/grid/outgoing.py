"""Puts messages into the queue folder that `ssmsend` sends from."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dirq.QueueSimple import QueueSimple

from jobledger_runtime.errors import JobledgerError


class Outgoing:
    """A dirq queue. `ssmsend` may run under another account, so what is added gets the rights of the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with self._explained():
            folder.mkdir(exist_ok=True)
            self._mode = folder.stat().st_mode & 0o777
            self._queue = QueueSimple(str(folder), umask=~self._mode & 0o777)
            # So that a folder which is closed to us shows before anything is remembered as sent.
            tempfile.TemporaryFile(dir=folder).close()

    def add(self, message: str) -> None:
        # Not by dirq's `add`, which does not sync the file, and tries for ever if it cannot create it.
        with self._explained():
            descriptor, draft = tempfile.mkstemp(dir=self._folder, prefix=".", suffix=".tmp")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(message.encode())
                    file.flush()
                    os.fchmod(descriptor, self._mode & 0o666)
                    os.fsync(descriptor)
                self._queue.add_path(draft)
            finally:
                Path(draft).unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"Cannot write to the queue folder {self._folder}: {error.strerror or error}"
            raise JobledgerError(cause, "Check its path, its rights and the disk, and run this again.") from error
