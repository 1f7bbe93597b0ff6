"""Which events are news, and so may be announced. A log or history also tells of much that was over long ago."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jobledger_schemas.events import NEWS_SECONDS, Event, JobEvent, time_of

# A job can turn up in history or a resync this long after its end. The notifier drops what it has heard before.
LATE_SECONDS = 86_400


class AnnounceWindow(Struct):
    """The times from which events are news: those that were seen happening, and those worked out afterwards."""

    observed: float
    reconstructed: float

    @classmethod
    def of_first_start(cls, now: float) -> "AnnounceWindow":
        return cls(now - NEWS_SECONDS, now - NEWS_SECONDS)

    @classmethod
    def of_one_reading(cls, now: float) -> "AnnounceWindow":
        """Files that are read once may tell only part of a job's story, as epoch history does."""
        return cls(now - NEWS_SECONDS, float("inf"))

    def note_all_read(self, now: float) -> None:
        """After a later outage all of history is read again, but only what ended since now is new."""
        self.reconstructed = max(self.reconstructed, now - LATE_SECONDS)

    def marked(self, events: Sequence[Event]) -> list[Event]:
        return [
            replace(each, news=True) if isinstance(each, JobEvent) and self._is_news(each) else each for each in events
        ]

    def _is_news(self, event: JobEvent) -> bool:
        return time_of(event) >= (self.observed if event.observed else self.reconstructed)
