"""Remembers what was sent for a site's month. APEL deletes nothing, so a summary that is gone must be sent as zeros.

A sending is remembered before it is written, and every later one has all the keys that were ever remembered. So
wherever a command is killed, the next sending covers all that APEL may have.
"""

from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec import Struct

from jobledger_consumers.billing.documents import DamagedDocumentError
from jobledger_consumers.grid.messages import Summary
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.versions import require_known_format, version_of_json

SENT = "apel"
SENT_VERSION = 1


class _Sending(Struct, kw_only=True):
    """The document `apel/<month><digest of the site>n<N>`. It is added only if it differs from the one before."""

    version: int
    site: str
    month: str
    time: int
    summaries: list[Summary]


class Sendings:
    """The sendings of one site's month, as far as they have been read."""

    def __init__(self, store: Store, site: str, month: str) -> None:
        self._store, self._site, self._month = store, site, month
        self._series = f"{SENT}/{month.replace('-', '')}{sha256(site.lower().encode()).hexdigest()[:12]}n"
        self._count = 0
        self._zeros: dict[tuple[str, str, int, int], Summary] = {}
        self.latest: list[Summary] = []
        self.read_on()

    def read_on(self) -> bool:
        """Reads the sendings that were added meanwhile, and returns whether there were any."""
        known = self._count
        while (body := self._store.document(self._next_id())) is not None:
            require_known_format(f"The document {self._next_id()}", version_of_json(body), SENT_VERSION)
            try:
                self._note(msgspec.json.decode(body, type=_Sending).summaries)
            except msgspec.DecodeError as error:
                raise DamagedDocumentError(self._store, self._next_id(), f"damaged ({error})") from None
        return self._count > known

    def corrected_by(self, summaries: Sequence[Summary]) -> list[Summary]:
        """Returns the summaries, with zeros for each other key that was ever sent.

        Those come first, so that they cannot replace a summary whose key differs only in case.
        """
        gone = self._zeros.keys() - {each.key for each in summaries}
        return [*(self._zeros[key] for key in sorted(gone)), *summaries]

    def lowered_by(self, summaries: Sequence[Summary]) -> int:
        """Returns how many summaries of the latest sending these would make smaller in any figure."""
        new = {each.key: each.figures for each in self.corrected_by(summaries)}
        # A sum's last second depends on the order of adding.
        slack = (1, 1, 1, 1, 0)
        return sum(
            any(now < then - by for now, then, by in zip(new[old.key], old.figures, slack, strict=True))
            for old in self.latest
        )

    def remember(self, summaries: list[Summary], now: int) -> bool:
        """Makes these the latest sending. Returns False if another process has added one first."""
        if summaries != self.latest:
            sending = _Sending(version=SENT_VERSION, site=self._site, month=self._month, time=now, summaries=summaries)
            if not self._store.add_document(self._next_id(), msgspec.json.encode(sending)):
                return False
            self._note(summaries)
        return True

    def _next_id(self) -> str:
        return f"{self._series}{self._count + 1}"

    def _note(self, summaries: list[Summary]) -> None:
        self._count += 1
        self.latest = summaries
        self._zeros |= {each.key: each.emptied() for each in summaries}
