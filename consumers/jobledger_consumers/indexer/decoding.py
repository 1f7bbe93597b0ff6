"""Turns the messages of a topic into events."""

from msgspec.structs import replace

from jobledger_consumers.indexer.framings import Framings
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.codec import DecodeError, decode, event_class_of
from jobledger_schemas.events import Event, Held, JobEvent, RunEnded, RunStarted, Sample
from jobledger_schemas.terms import Flag

# No record keeps the ads of these events. They serve only webhooks and the site's rules.
_EVENTS_WITH_UNSTORED_AD = (RunStarted, RunEnded, Held)


class TopicDecoder:
    """Decodes the messages of one topic, in either framing."""

    def __init__(self, settings: KafkaSettings, topic: str, framings: Framings) -> None:
        self._is_samples_topic = topic == settings.samples_topic
        self._framings = framings

    def decode(self, value: bytes, *, with_ad: bool = True) -> Event:
        """Return the event in a message, or raise DecodeError."""
        event = decode(self._framings.single_object(value), with_ad=with_ad)
        # Every worker node may write to the samples topic, so nothing from there may bear on a charge.
        if self._is_samples_topic and not isinstance(event, Sample):
            raise DecodeError(f"a {type(event).__name__} does not belong in the samples topic")
        return event

    def decode_for_store(self, value: bytes) -> Event:
        """Like `decode`, but drop a damaged ad that no record would keep: the run or the hold must still count."""
        try:
            return self.decode(value)
        except DecodeError:
            if event_class_of(self._framings.single_object(value)) not in _EVENTS_WITH_UNSTORED_AD:
                raise
            return self.decode(value, with_ad=False)

    def salvage(self, value: bytes) -> JobEvent | None:
        """Return the job event of a message that is damaged only in its ad, flagged `ad_truncated`; otherwise None."""
        try:
            event = self.decode(value, with_ad=False)
        except DecodeError:
            return None
        if not isinstance(event, JobEvent):
            return None
        flags = tuple(sorted({*event.job.flags, Flag.AD_TRUNCATED.value}))
        return replace(event, job=replace(event.job, flags=flags))
