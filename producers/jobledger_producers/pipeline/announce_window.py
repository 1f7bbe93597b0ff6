"""Decides which events are recent enough to cause a webhook. A log or history also holds much that is long over."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jobledger_schemas.events import NEWS_SECONDS, Event, JobEvent, time_of

# A job can turn up in history or a resync this long after its end. The notifier drops what it has already announced.
LATE_SECONDS = 86_400


class AnnounceWindow(Struct):
    """The times from which events are announced. It is saved with the checkpoint."""

    # For events that were seen happening.
    observed: float
    # For events that were worked out afterwards.
    reconstructed: float

    @classmethod
    def of_first_start(cls, now: float) -> "AnnounceWindow":
        return cls(now - NEWS_SECONDS, now - NEWS_SECONDS)

    def note_all_read(self, now: float) -> None:
        """Move the window up, so that old jobs are not announced when history is read again after an outage."""
        self.reconstructed = max(self.reconstructed, now - LATE_SECONDS)

    def marked(self, events: Sequence[Event]) -> list[Event]:
        """Return the events, with `news` set on those in the window."""
        return [replace(event, news=True) if self._contains(event) else event for event in events]

    def _contains(self, event: Event) -> bool:
        if not isinstance(event, JobEvent):
            return False
        return time_of(event) >= (self.observed if event.observed else self.reconstructed)
