"""Spares the requests of a service the search for damage, which takes seconds in a large file."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from jobledger_runtime.errors import JobledgerError

# A table that is searched as quickly as this is searched for every request.
_QUICK_SECONDS = 0.1
_TRUSTED_SECONDS = 300


class _Search(NamedTuple):
    """A search of one table that found no damage."""

    time: float
    seconds: float


class DamageWatch:
    """Remembers which large tables were sound, and searches them again in the background while they are in use.

    `search` must raise if the table that it is given is damaged, and work in any thread.
    """

    def __init__(self, search: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._search, self._clock = search, clock
        self._sound: dict[str, _Search] = {}
        self._is_searching = threading.Lock()
        self._first_searches: dict[str, threading.Thread] = {}

    def begin(self, table: str) -> None:
        """Searches a large table now, in the background, so that the first request need not."""
        thread = threading.Thread(target=self._check_quietly, args=(table,), name="damage-watch", daemon=True)
        self._first_searches[table] = thread
        thread.start()

    def require_undamaged(self, tables: Sequence[str]) -> None:
        """Once a search has found damage, every call searches for itself, and so raises until the file is restored."""
        for table in tables:
            if first := self._first_searches.get(table):
                first.join()
            last = self._sound.get(table)
            if last is None or last.seconds < _QUICK_SECONDS:
                self._check(table)
            elif self._clock() - last.time > _TRUSTED_SECONDS and self._is_searching.acquire(blocking=False):
                threading.Thread(target=self._check_again, args=(table,), name="damage-watch", daemon=True).start()

    def _check(self, table: str) -> None:
        began = self._clock()
        try:
            self._search(table)
        except JobledgerError:
            self._sound.pop(table, None)
            raise
        self._sound[table] = _Search(self._clock(), self._clock() - began)

    def _check_again(self, table: str) -> None:
        try:
            self._check_quietly(table)
        finally:
            self._is_searching.release()

    def _check_quietly(self, table: str) -> None:
        """Damage is reported by the next request, which finds no sound search."""
        with suppress(JobledgerError):
            self._check(table)
