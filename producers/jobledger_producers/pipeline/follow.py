"""Follows live sources: moves their events to a sink, saves their checkpoints, and sends their heartbeats.

A checkpoint is taken between two reads, and saved only when every event sent before it is acknowledged.
"""

import logging
import time
from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from jobledger_producers.pipeline.ack_timer import AckTimer
from jobledger_producers.pipeline.announce_window import LATE_SECONDS, AnnounceWindow
from jobledger_producers.pipeline.metrics import Lag, ProducerMetrics, SourceReading
from jobledger_producers.source import (
    CheckpointError,
    DamagedCheckpointError,
    LiveSource,
    SelfCleaningSource,
    Sink,
    decode_checkpoint,
)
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
# A schedd with running jobs writes at least once an hour.
_QUIET_SECONDS = 2 * 3600
# A log that was only just copied has grown, but its times are old.
_OLD_SECONDS = 86_400
FEED_VERSION = 2
_NOTHING_READ = Raw(b"null")


class _StoredCheckpoint(Struct):
    """What is saved for a source: its own checkpoint, and what this loop must remember about it."""

    version: int
    window: AnnounceWindow = field(name="horizon")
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
        self._checkpoint_due = self._retry_due = self._heartbeat_due = 0.0
        # A checkpoint that may be saved once the sink has acknowledged that many events.
        self._pending: bytes | None = None
        self._pending_events = 0
        self._window = AnnounceWindow.of_first_start(time.time())
        self._bytes_read = 0
        self._grown_at = time.time()
        self._has_caught_up = False
        self.last_heartbeat: Heartbeat | None = None
        self._restore()

    def read_into(self, sink: Sink) -> bool:
        """Send the source's next events. Return False if it has nothing more for now."""
        events = self.source.read()
        if events is None:
            self._window.note_all_read(time.time())
            if not self._has_caught_up:
                self._has_caught_up = True
                # Only now can a heartbeat say that the open runs are running at present, so one is due at once.
                self._heartbeat_due = 0.0
            return False
        bytes_read = self.source.bytes_read()
        if bytes_read > self._bytes_read:
            self._bytes_read = bytes_read
            self._grown_at = time.time()
        sink.send(self._window.marked(events))
        self.lag.note_read(bytes_read, sink.sent)
        return True

    def send_heartbeat(self, sink: Sink, all_sources: "Sequence[CheckpointedSource]") -> None:
        """Send a heartbeat, if one is due."""
        is_due = self._heartbeat_seconds and time.monotonic() >= self._heartbeat_due and not sink.is_full
        if is_due and (heartbeat := self.source.heartbeat(time.time())):
            grown_at = self._grown_at if self._has_caught_up else None
            self.last_heartbeat = _with_vouched_time(heartbeat, self.source.stats.latest_time, grown_at)
            latest = [each.last_heartbeat for each in all_sources if each.last_heartbeat]
            sink.send([_merged_heartbeat(self.last_heartbeat, latest)])
            self._heartbeat_due = time.monotonic() + self._heartbeat_seconds

    def take_checkpoint(self, sink: Sink, *, now: bool = False) -> None:
        """Take a checkpoint for `save_if_acknowledged`, if one is due and none is pending, or else with `now`."""
        if not now and (self._pending or time.monotonic() < self._checkpoint_due):
            return
        if (checkpoint := self.source.checkpoint()) is not None:
            self._set_pending(Raw(checkpoint), sink.sent)
            pause = max(_CHECKPOINT_SECONDS, len(checkpoint) / _CHECKPOINT_BYTES_PER_SECOND)
            self._checkpoint_due = time.monotonic() + pause

    def save_if_acknowledged(self, sink: Sink, *, now: bool = False) -> None:
        """Save the pending checkpoint if its events are durable. `now` skips the pause after a failed save."""
        if not self._pending or sink.acknowledged < self._pending_events:
            return
        if not now and time.monotonic() < self._retry_due:
            return
        try:
            self._saved.save(self._pending)
        except UnavailableError as error:
            # Events keep flowing meanwhile.
            self._outage.report(error)
            self._retry_due = time.monotonic() + _CHECKPOINT_SECONDS
            return
        self._outage.clear()
        self._pending = None
        if isinstance(self.source, SelfCleaningSource):
            self.source.remove_read_input()

    def _set_pending(self, source: Raw, events_sent: int) -> None:
        stored = _StoredCheckpoint(FEED_VERSION, self._window, source, self.source.stats.latest_time)
        self._pending = msgspec.json.encode(stored)
        self._pending_events = events_sent

    def _restore(self) -> None:
        if (encoded := self._saved.load()) is None:
            # Saved at once, so that what ends from now on is announced even if we stop before any acknowledgement.
            self._set_pending(_NOTHING_READ, 0)
            return
        try:
            if (checkpoint := self._unwrap(encoded)) != _NOTHING_READ:
                self.source.restore(bytes(checkpoint))
        except DamagedCheckpointError as error:
            outcome = "Reading again from the oldest file that is kept; nothing will count twice."
            _log.warning("The checkpoint in %s is damaged (%s). %s", self._saved, error, outcome)
        except CheckpointError as error:
            raise JobledgerError(
                f"Cannot use the checkpoint in {self._saved}: {error}",
                "Run the release and settings that wrote it, or remove it to read the log again.",
            ) from error

    def _unwrap(self, encoded: bytes) -> Raw:
        try:
            saved = decode_checkpoint(encoded, _StoredCheckpoint, FEED_VERSION)
        except DamagedCheckpointError:
            # The source must learn of the damage too. How long we were stopped is unknown.
            self._window = AnnounceWindow.of_first_start(time.time() - LATE_SECONDS)
            return Raw(encoded)
        self._window = saved.window
        self.source.stats.latest_time = saved.latest_time
        return saved.source


def _with_vouched_time(heartbeat: Heartbeat, latest_time: int | None, grown_at: float | None) -> Heartbeat:
    """Say until when the open runs were running: now if the log is alive, else the latest time in the log.

    `grown_at` is when the log last had something new, or None until it has all been read.
    """
    now = int(heartbeat.time)
    is_alive = grown_at is not None and now - grown_at < _QUIET_SECONDS and now - (latest_time or 0) < _OLD_SECONDS
    oldest = heartbeat.oldest_start_time or now
    return replace(heartbeat, vouched_time=now if is_alive else latest_time or oldest, oldest_start_time=oldest)


def _merged_heartbeat(heartbeat: Heartbeat, latest_of_each_log: Sequence[Heartbeat]) -> Heartbeat:
    """Widen a heartbeat to cover all live logs of its scheduler, because their heartbeats share one record."""
    record = heartbeat.scheduler, heartbeat.position.source
    alike = [each for each in latest_of_each_log if (each.scheduler, each.position.source) == record]
    alive = [each for each in alike if each.vouched_time == int(each.time)]
    covered = alive or [max(alike, key=lambda each: each.vouched_time or 0)]
    return replace(
        heartbeat,
        vouched_time=max(each.vouched_time or 0 for each in covered),
        oldest_start_time=min(each.oldest_start_time or 0 for each in covered),
    )


def follow(sources: Sequence[CheckpointedSource], sink: Sink, registry: CollectorRegistry, stop: StopRequest) -> None:
    """Run until a stop is requested. If the sink is unreachable or refuses, wait for it."""
    metrics = ProducerMetrics({str(each.source): SourceReading(0, None, each.source.stats) for each in sources})
    registry.register(metrics)
    outage = OutageLog(str(sink))
    loop_health = HEALTH.watch("sending")
    ack_timer = AckTimer(sink)
    stop.note_started()
    while not stop:
        busy = False
        for each in sources:
            if not sink.is_full and each.read_into(sink):
                busy = True
            each.take_checkpoint(sink)
            each.send_heartbeat(sink, sources)
        _update_metrics(sources, sink, metrics)
        sink.poll(0 if busy else _IDLE_SECONDS)
        for each in sources:
            each.save_if_acknowledged(sink)
        loop_health.beat(sink.problem or _describe_hang(sink, ack_timer.seconds()))
        if sink.problem:
            outage.report(sink.problem)
        else:
            outage.clear()
    _finish(sources, sink)


def _describe_hang(sink: Sink, waited_seconds: float) -> str | None:
    """Say that the sink is overdue, if it is. Until its first acknowledgement, any wait counts."""
    if waited_seconds > SLOW_SECONDS or (waited_seconds and not sink.acknowledged):
        return f"{sink} has acknowledged nothing for {waited_seconds:.0f} s"
    return None


def _update_metrics(sources: Sequence[CheckpointedSource], sink: Sink, metrics: ProducerMetrics) -> None:
    if sink.acknowledged > metrics.acknowledged:
        metrics.last_acknowledged = time.time()
    metrics.sent = sink.sent
    metrics.acknowledged = sink.acknowledged
    metrics.waiting = sink.problem is not None
    for each in sources:
        each.lag.note_available(each.source.bytes_read() + each.source.bytes_unread(), time.monotonic())
        each.lag.note_acknowledged(sink.acknowledged)
        metrics.sources[str(each.source)] = SourceReading(each.lag.bytes, each.lag.since, each.source.stats)


def _finish(sources: Sequence[CheckpointedSource], sink: Sink) -> None:
    """Wait a moment for the last acknowledgements, and save the latest checkpoints that they allow."""
    deadline = time.monotonic() + _STOP_SECONDS
    while sink.acknowledged < sink.sent and time.monotonic() < deadline:
        sink.poll(_IDLE_SECONDS)
    for each in sources:
        each.save_if_acknowledged(sink, now=True)
        each.take_checkpoint(sink, now=True)
        each.save_if_acknowledged(sink, now=True)
    if waiting := sink.sent - sink.acknowledged:
        _log.warning("%d events were not acknowledged; the next start sends them again", waiting)
