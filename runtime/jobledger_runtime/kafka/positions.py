"""Saves how far a reader has come in each partition, with the results of its work.

Kafka drops a group's offsets after 7 days without a member. Only these then tell whether the messages that retention
has removed had been read. They never decide where reading begins, so one that is lost or behind costs no message.
"""

import time
from collections.abc import Callable, Iterable

import msgspec
from confluent_kafka import Message
from msgspec import Struct

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.subscriber import Expiry, seconds_of
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.storage.state_files import SavedState
from jobledger_runtime.versions import require_known_format, version_of_json

POSITION_VERSION = 1
_SAVE_EVERY_SECONDS = 10


class _PartitionPosition(Struct):
    """The stored form of one partition's position."""

    version: int
    # A topic that is made again has a new id, and its offsets start again.
    topic_id: str
    # All messages before it are handled, or recorded as lost.
    offset: int
    # When the last message that was read was produced.
    time: int | None


class Positions:
    """The saved positions of one topic's partitions."""

    def __init__(self, topic: str, checkpoint_of: Callable[[str], SavedState]) -> None:
        self._topic = topic
        self._checkpoint_of = checkpoint_of
        self._saved: dict[int, _PartitionPosition | None] = {}
        self._unsaved: dict[int, _PartitionPosition] = {}
        self._save_due = self._retry_due = 0.0
        self._outage = OutageLog(f"a place to save how far {topic} is read")

    def unread(self, expiry: Expiry, topic_id: str) -> Expiry:
        """Return the part of an expiry that no reader had handled, which may be empty. Raises UnavailableError."""
        saved = self._load(expiry.partition)
        known = [each for each in (saved, self._unsaved.get(expiry.partition)) if each and each.topic_id == topic_id]
        position = max(known, key=lambda each: each.offset, default=None)
        if position is None or position.offset < expiry.first_offset:
            return expiry
        first = min(position.offset, expiry.end_offset)
        after = position.time or expiry.after
        return Expiry(expiry.partition, first, expiry.end_offset - first, after, is_first_reading=False)

    def note_handled(self, topic_id: str, expiries: Iterable[Expiry], messages: Iterable[Message]) -> None:
        """Move the positions past these expiries and messages, for the next `save`."""
        reached = [(expiry.partition, expiry.end_offset, expiry.after) for expiry in expiries]
        last = {message.partition() or 0: message for message in messages}
        reached += ((number, (each.offset() or 0) + 1, seconds_of(each)) for number, each in last.items())
        for partition, offset, seconds in reached:
            position = _PartitionPosition(POSITION_VERSION, topic_id, offset, seconds)
            if _is_ahead(position, self._unsaved.get(partition)):
                self._unsaved[partition] = position

    def save(self, *, at_once: bool) -> None:
        """Save the positions, at once or every few seconds. A failure is logged, and holds up no message."""
        if not self._unsaved or time.monotonic() < (self._retry_due if at_once else self._save_due):
            return
        try:
            for partition, position in list(self._unsaved.items()):
                # A group that has lost its offsets reads again what is handled already.
                if _is_ahead(position, self._saved[partition] if partition in self._saved else self._load(partition)):
                    self._checkpoint(partition).save(msgspec.json.encode(position))
                    self._saved[partition] = position
                del self._unsaved[partition]
            self._outage.clear()
        except UnavailableError as error:
            self._outage.report(error)
            self._retry_due = time.monotonic() + _SAVE_EVERY_SECONDS
        self._save_due = time.monotonic() + _SAVE_EVERY_SECONDS

    def _load(self, partition: int) -> _PartitionPosition | None:
        checkpoint = self._checkpoint(partition)
        value = checkpoint.load() or b""
        try:
            require_known_format(f"A position in {checkpoint}", version_of_json(value), POSITION_VERSION)
            self._saved[partition] = msgspec.json.decode(value, type=_PartitionPosition)
        except msgspec.DecodeError:
            self._saved[partition] = None
        return self._saved[partition]

    def _checkpoint(self, partition: int) -> SavedState:
        return self._checkpoint_of(f"kafka:{self._topic}:{partition}")


def _is_ahead(position: _PartitionPosition, known: _PartitionPosition | None) -> bool:
    return known is None or known.topic_id != position.topic_id or known.offset < position.offset
