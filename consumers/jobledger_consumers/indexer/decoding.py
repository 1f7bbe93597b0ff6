"""From a topic's messages to events."""

from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from jobledger_consumers.indexer.framings import Framings
from jobledger_consumers.ledger.merge import progress_of
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.codec import DecodeError, Decoder, event_class_of
from jobledger_schemas.events import Event, Finished, RunEnded, Sample, Submitted, Updated

# The ads of other events are only for notices, and for the site's rules.
_GivesTheAd = Submitted | Updated | Finished
_GIVE_THE_AD = frozenset(get_args(_GivesTheAd))


class TopicDecoder:
    def __init__(self, settings: KafkaSettings, topic: str, framings: Framings) -> None:
        self._is_of_samples = topic == settings.samples_topic
        self._framings = framings
        self._decoder = Decoder()

    def whole(self, value: bytes) -> Event:
        """Raises DecodeError."""
        return self._decode(self._framings.single_object(value), with_ad=True)

    def for_the_fold(self, values: Sequence[bytes]) -> list[Event | DecodeError]:
        """Of the messages with one key. An ad that the fold would drop for a later one is left unread."""
        decoded: list[Event | DecodeError] = []
        with_latest_ad: _GivesTheAd | None = None
        for value in reversed(values):
            try:
                event = self._before(with_latest_ad, self._framings.single_object(value))
            except DecodeError as error:
                decoded.append(error)
                continue
            decoded.append(event)
            if isinstance(event, _GivesTheAd) and event.ad:
                with_latest_ad = event
        return decoded[::-1]

    def _before(self, later: _GivesTheAd | None, value: bytes) -> Event:
        gives_the_ad = event_class_of(value) in _GIVE_THE_AD
        if gives_the_ad and later:
            event = self._decode(value, with_ad=False)
            if isinstance(event, _GivesTheAd) and _is_outdated(event, later):
                return event
        if event_class_of(value) is RunEnded:
            # The run must count even if its ad is damaged.
            with suppress(DecodeError):
                return self._decode(value, with_ad=True)
        return self._decode(value, with_ad=gives_the_ad)

    def _decode(self, value: bytes, *, with_ad: bool) -> Event:
        event = self._decoder.decode(value, with_ad=with_ad)
        # Every worker node may write to the samples topic, so nothing from there may bear on a charge.
        if self._is_of_samples and type(event) is not Sample:
            raise DecodeError(f"a {type(event).__name__} does not belong in the samples topic")
        return event


def _is_outdated(event: _GivesTheAd, later: _GivesTheAd) -> bool:
    # Each of several views of an end keeps its own ad, and epoch history tells of each run's in such an event.
    if type(event) is Finished:
        return False
    return event.job.id == later.job.id and progress_of(event) < progress_of(later)
