"""The loop that moves events from sources to a sink. It owns checkpoints, heartbeats and lag.

A checkpoint is taken between two reads, and saved only when every event sent before it is acknowledged.
"""

import logging
import time
from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct
from prometheus_client import CollectorRegistry

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.pipeline.ack_timer import AckTimer
from jobledger_producers.pipeline.announce_window import LATE_SECONDS, AnnounceWindow
from jobledger_producers.pipeline.lag import Lag
from jobledger_producers.pipeline.metrics import ProducerMetrics, SourceReading
from jobledger_producers.pipeline.open_runs import joined, vouching
from jobledger_producers.source import CheckpointError, DamagedCheckpointError, LiveSource, SelfCleaningSource, Sink
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_runtime.service.health import HEALTH, SLOW_SECONDS
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_runtime.storage.state_files import SavedState
from jobledger_schemas.events import Heartbeat

_log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_STOP_SECONDS = 5
_CHECKPOINT_SECONDS = 2
# A large queue's checkpoint is saved less often, to spare the schedd's disk.
_CHECKPOINT_BYTES_PER_SECOND = 100_000
FEED_VERSION = 2
_NOTHING_READ = Raw(b"null")


class _FeedCheckpoint(Struct):
    version: int
    horizon: AnnounceWindow
    source: Raw
    latest_time: int | None = None


class CheckpointedSource:
    """A source, with the place where its checkpoint is kept."""

    def __init__(self, source: LiveSource, saved: SavedState, heartbeat_seconds: float) -> None:
        self._heartbeat_seconds = heartbeat_seconds
        self.source = source
        self.lag = Lag()
        self._saved = saved
        self._outage = OutageLog("the checkpoint")
        self._due = self._retry_at = self._heartbeat_due = 0.0
        # A checkpoint, and the number of events that must be acknowledged before it may be saved.
        self._unsaved: tuple[bytes, int] | None = None
        self._horizon = AnnounceWindow.of_first_start(time.time())
        self._bytes_read, self._grown_at = 0, time.time()
        self._has_caught_up = False
        self.last_heartbeat: Heartbeat | None = None
        self._restore()

    def read_into(self, sink: Sink) -> bool:
        """False if the source has nothing more for now."""
        events = self.source.read()
        if events is None:
            self._horizon.note_all_read(time.time())
            if not self._has_caught_up:
                # Only now can it vouch for the present.
                self._has_caught_up, self._heartbeat_due = True, 0.0
            return False
        if (bytes_read := self.source.bytes_read()) > self._bytes_read:
            self._bytes_read, self._grown_at = bytes_read, time.time()
        sink.send(self._horizon.marked(events))
        self.lag.note_read(self.source.bytes_read(), sink.sent)
        return True

    def send_heartbeat(self, sink: Sink, feeds: "Sequence[CheckpointedSource]") -> None:
        is_due = self._heartbeat_seconds and time.monotonic() >= self._heartbeat_due and not sink.is_full
        if is_due and (heartbeat := self.source.heartbeat(time.time())):
            grown_at = self._grown_at if self._has_caught_up else None
            self.last_heartbeat = vouching(heartbeat, self.source.stats.latest_time, grown_at)
            sink.send([joined(self.last_heartbeat, filter(None, (feed.last_heartbeat for feed in feeds)))])
            self._heartbeat_due = time.monotonic() + self._heartbeat_seconds

    def take_checkpoint(self, sink: Sink, *, now: bool = False) -> None:
        if not now and (self._unsaved or time.monotonic() < self._due):
            return
        if (checkpoint := self.source.checkpoint()) is not None:
            self._unsaved = self._with_horizon(Raw(checkpoint)), sink.sent
            self._due = time.monotonic() + max(_CHECKPOINT_SECONDS, len(checkpoint) / _CHECKPOINT_BYTES_PER_SECOND)

    def save_if_acknowledged(self, sink: Sink, *, now: bool = False) -> None:
        if self._unsaved and self._unsaved[1] <= sink.acknowledged and (now or time.monotonic() >= self._retry_at):
            try:
                self._saved.save(self._unsaved[0])
            except UnavailableError as error:
                # Events keep flowing meanwhile.
                self._outage.report(error)
                self._retry_at = time.monotonic() + _CHECKPOINT_SECONDS
            else:
                self._outage.clear()
                self._unsaved = None
                if isinstance(self.source, SelfCleaningSource):
                    self.source.remove_read_input()

    def _with_horizon(self, source: Raw) -> bytes:
        return msgspec.json.encode(_FeedCheckpoint(FEED_VERSION, self._horizon, source, self.source.stats.latest_time))

    def _restore(self) -> None:
        if (encoded := self._saved.load()) is None:
            # At once: what ends from now on is news, even if we are stopped before anything is acknowledged.
            self._unsaved = self._with_horizon(_NOTHING_READ), 0
            return
        try:
            if (checkpoint := self._unwrap(encoded)) != _NOTHING_READ:
                self.source.restore(bytes(checkpoint))
        except DamagedCheckpointError as error:
            _log.warning(
                "The checkpoint in %s is damaged (%s). Reading again from the oldest file that is kept; nothing will "
                "count twice.",
                self._saved,
                error,
            )
        except CheckpointError as error:
            raise JobledgerError(
                f"Cannot use the checkpoint in {self._saved}: {error}",
                "Run the release and settings that wrote it, or remove it to read the log again.",
            ) from error

    def _unwrap(self, encoded: bytes) -> Raw:
        try:
            saved = decode_checkpoint(encoded, _FeedCheckpoint, FEED_VERSION)
        except DamagedCheckpointError:
            # The source must learn of the damage too. How long we were away is unknown.
            self._horizon = AnnounceWindow.of_first_start(time.time() - LATE_SECONDS)
            return Raw(encoded)
        self._horizon, self.source.stats.latest_time = saved.horizon, saved.latest_time
        return saved.source


def follow(feeds: Sequence[CheckpointedSource], sink: Sink, registry: CollectorRegistry, stop: StopRequest) -> None:
    """Until told to stop. Whatever ails the sink, this waits."""
    metrics = ProducerMetrics({str(feed.source): SourceReading(0, None, feed.source.stats) for feed in feeds})
    registry.register(metrics)
    outage, loop_health, silence = OutageLog(str(sink)), HEALTH.watch("sending"), AckTimer(sink)
    stop.note_started()
    while not stop:
        busy = False
        for feed in feeds:
            busy |= not sink.is_full and feed.read_into(sink)
            feed.take_checkpoint(sink)
            feed.send_heartbeat(sink, feeds)
        _measure(feeds, sink, metrics)
        sink.poll(0 if busy else _IDLE_SECONDS)
        for feed in feeds:
            feed.save_if_acknowledged(sink)
        loop_health.beat(sink.problem or _complaint(sink, silence.seconds()))
        if sink.problem:
            outage.report(sink.problem)
        else:
            outage.clear()
    _finish(feeds, sink)


def _complaint(sink: Sink, silent_seconds: float) -> str | None:
    if silent_seconds > SLOW_SECONDS or (silent_seconds and not sink.acknowledged):
        return f"{sink} has acknowledged nothing for {silent_seconds:.0f} s"
    return None


def _measure(feeds: Sequence[CheckpointedSource], sink: Sink, metrics: ProducerMetrics) -> None:
    if sink.acknowledged > metrics.acknowledged:
        metrics.last_acknowledged = time.time()
    metrics.sent, metrics.acknowledged, metrics.waiting = sink.sent, sink.acknowledged, sink.problem is not None
    for feed in feeds:
        feed.lag.note_available(feed.source.bytes_read() + feed.source.bytes_unread(), time.monotonic())
        feed.lag.note_acknowledged(sink.acknowledged)
        metrics.sources[str(feed.source)] = SourceReading(feed.lag.bytes, feed.lag.since, feed.source.stats)


def _finish(feeds: Sequence[CheckpointedSource], sink: Sink) -> None:
    deadline = time.monotonic() + _STOP_SECONDS
    while sink.acknowledged < sink.sent and time.monotonic() < deadline:
        sink.poll(_IDLE_SECONDS)
    for feed in feeds:
        feed.save_if_acknowledged(sink, now=True)
        feed.take_checkpoint(sink, now=True)
        feed.save_if_acknowledged(sink, now=True)
    if waiting := sink.sent - sink.acknowledged:
        _log.warning("%d events were not acknowledged; the next start sends them again", waiting)
