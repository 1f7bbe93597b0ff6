"""A schedd's queue log as a Source: it hands what the reader meets to the mirror, the tracker and the recovery."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from jobledger_producers.files.paths import unreadable
from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader, AttributeReader
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.location import advertised_name
from jobledger_producers.htcondor.schedd import reader
from jobledger_producers.htcondor.schedd.checkpoint import ScheddCheckpoint
from jobledger_producers.htcondor.schedd.generations import Generation, QueueLogFiles
from jobledger_producers.htcondor.schedd.mirror import Mirror
from jobledger_producers.htcondor.schedd.parser import SecondHeaderError, SnapshotPart
from jobledger_producers.htcondor.schedd.reader import QueueLogPosition, QueueLogReader
from jobledger_producers.htcondor.schedd.recovery import Recovery
from jobledger_producers.htcondor.schedd.resync import Resync
from jobledger_producers.htcondor.schedd.tracker import QueueTracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import CheckpointError, DamagedCheckpointError, SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Event, Heartbeat, Position

_BATCH_EVENTS = 250
_BATCH_SECONDS = 0.5


@dataclass(kw_only=True)
class _Queue:
    """The queue as one generation shows it, as far as that has been read."""

    generation: Generation
    # Whether records are missing between the last generation and this one.
    follows_gap: bool
    # The end of the last whole transaction.
    offset: int = 0
    mirror: Mirror = field(default_factory=Mirror)
    # The snapshot has no end marker, so it is over only at the first transaction, or at the next generation.
    in_snapshot: bool = True
    # A copy of the tracker that has seen the unfinished snapshot, up to that offset.
    preview: QueueTracker | None = None
    previewed_offset: int = 0

    def position(self) -> Position:
        return Position("queue_log", self.generation.origin, self.generation.number, self.offset)


class ScheddSource:
    """Gives the events of one schedd's jobs, from the oldest generation that is kept or from a checkpoint."""

    def __init__(
        self,
        files: QueueLogFiles,
        name: str | None,
        labels: Sequence[str],
        attributes: AttributeSettings,
        history_files: Callable[[], Sequence[Path]] = tuple,
        resync_seconds: float = 0,
    ) -> None:
        """`history_files` lists the schedd's history, oldest first. It is read over a gap in the log."""
        self.stats = SourceStats()
        self._files = files
        self._attributes = AttributeReader(Redactor(attributes))
        self._reader = QueueLogReader(files, self._attributes, self.stats)
        self._tracker = QueueTracker(name, labels, self.stats)
        self._recovery = Recovery(self._tracker, history_files, attributes)
        ad_reader = AdLineReader(Redactor(attributes))
        self._resync = Resync(files.current, resync_seconds, self._mirrored, ad_reader, self.stats)
        self._queue: _Queue | None = None
        # Where the tracker stands; None before the first snapshot is taken in.
        self._position: QueueLogPosition | None = None
        self._saved_position: QueueLogPosition | None = None
        # One transaction can concern every job in the queue. No checkpoint may be taken part-way through its events.
        self._is_between_items = True
        self._batches = self._read_batches()

    def __str__(self) -> str:
        return str(self._files)

    @property
    def ends_in_transaction(self) -> bool:
        return self._reader.parser.in_transaction

    @property
    def rescues(self) -> Rescues:
        return self._tracker.rescues

    def known_jobs(self) -> list[KnownJob]:
        return self._latest_tracker().known_jobs()

    def restore(self, checkpoint: bytes) -> None:
        try:
            saved = ScheddCheckpoint.decode(checkpoint)
        except DamagedCheckpointError:
            self._recovery.checkpoint_lost = True
            raise
        if saved.queue_log != str(self) and not self._files.has_queue(saved.position.generation.origin):
            # Going on would close all of the other schedd's jobs as vanished.
            raise CheckpointError(f"it is of another schedd's log, {saved.queue_log}")
        self._position = self._saved_position = saved.position
        self._tracker.restore(saved)

    def read(self) -> Sequence[Event] | None:
        with self._explaining_errors():
            batch = next(self._batches)
        self._reader.report_failed_files()
        return batch

    def checkpoint(self) -> bytes | None:
        if not self._is_between_items or self._position is None or self._position == self._saved_position:
            return None
        self._saved_position = self._position
        return self._tracker.checkpoint(str(self), self._position).encode()

    def heartbeat(self, now: float) -> Heartbeat | None:
        tracker = self._latest_tracker()
        if self._queue is None or not tracker.scheduler:
            return None
        position, oldest_start = self._queue.position(), tracker.oldest_start_time()
        return Heartbeat("htcondor", tracker.scheduler, now, position, oldest_start_time=oldest_start)

    def bytes_read(self) -> int:
        return self._reader.bytes_read

    def bytes_unread(self) -> int:
        with self._explaining_errors():
            return self._reader.bytes_unread(self._position)

    def close(self) -> None:
        self._reader.close()

    def _read_batches(self) -> Iterator[Sequence[Event] | None]:
        self._tracker.schedd_name = self._tracker.schedd_name or advertised_name(self._files.current)
        for item in self._reader.items(self._position):
            self._is_between_items = False
            batch: list[Event] = []
            due = time.monotonic() + _BATCH_SECONDS
            for events in self._events_of(item):
                batch += events
                if len(batch) >= _BATCH_EVENTS or time.monotonic() > due:
                    yield batch
                    batch, due = [], time.monotonic() + _BATCH_SECONDS
            self._is_between_items = True
            yield None if isinstance(item, reader.CaughtUp) and not batch else batch

    def _events_of(self, item: reader.LogItem) -> Iterator[Sequence[Event]]:
        match item, self._queue:
            case reader.GenerationStarted(generation, modified_time), _:
                yield from self._start_generation(generation, modified_time)
            case reader.GenerationResumed() as resumed, _:
                yield from self._resume_generation(resumed)
            case reader.NewRecords() as records, _Queue() as queue:
                yield from self._apply(queue, records)
            case reader.CaughtUp(is_cut=False), _Queue(in_snapshot=True) as queue:
                yield from self._preview_snapshot(queue)
            case reader.CaughtUp(), _Queue(in_snapshot=False) as queue:
                yield from self._repair(queue)
            case reader.GenerationEnded() as ended, _Queue() as queue:
                yield from self._end_generation(queue, ended)

    def _start_generation(self, generation: Generation, modified_time: float) -> Iterator[Sequence[Event]]:
        if self._queue:
            # The next generation needs the memory now, not when Python next looks for cycles.
            self._queue.mirror.clear()
        last = self._position
        goes_on = last is not None and last.complete and generation.follows(last.generation)
        self._queue = _Queue(generation=generation, follows_gap=not goes_on)
        if last is None:
            yield from self._recovery.at_first_start(generation, modified_time)
        elif not goes_on:
            yield from self._recovery.over_gap(last, generation, modified_time, str(self))

    def _resume_generation(self, resumed: reader.GenerationResumed) -> Iterator[Sequence[Event]]:
        """The checkpoint has no ads, so the mirror is built again. That gives no events."""
        generation, offset = resumed.position.generation, resumed.position.offset
        queue = self._queue = _Queue(generation=generation, follows_gap=False, offset=offset, in_snapshot=False)
        for parts in resumed.replayed:
            queue.mirror.replay(parts)
            yield []
        self._tracker.note_signs_of_life(queue.mirror, time.time())

    def _apply(self, queue: _Queue, records: reader.NewRecords) -> Iterator[Sequence[Event]]:
        now = time.time()
        for part in records.parts:
            if isinstance(part, SnapshotPart):
                queue.mirror.load(part.records)
                # A part that was skimmed lies further back.
                queue.offset = max(queue.offset, part.end)
                continue
            if queue.in_snapshot:
                yield from self._take_in_snapshot(queue)
            queue.offset = part.end
            position = queue.position()
            for change in queue.mirror.apply(part.records):
                if events := self._tracker.observe(change, position, now):
                    yield events
        yield self._tracker.flush_finished()
        self._reader.count_as_read(records)
        if not queue.in_snapshot:
            self._position = QueueLogPosition(queue.generation, queue.offset)

    def _take_in_snapshot(self, queue: _Queue) -> Iterator[Sequence[Event]]:
        queue.in_snapshot, queue.preview = False, None
        yield from self._compare_with_snapshot(self._tracker, queue)
        queue.mirror.written_behind_snapshot.clear()

    def _preview_snapshot(self, queue: _Queue) -> Iterator[Sequence[Event]]:
        """Gives the events of a snapshot with nothing behind it, but remembers none of it: more of it may yet come."""
        may_differ = queue.follows_gap or queue.mirror.written_behind_snapshot
        if may_differ and queue.previewed_offset < queue.offset:
            queue.previewed_offset = queue.offset
            queue.preview = self._tracker.copy()
            yield from self._compare_with_snapshot(queue.preview, queue)

    def _compare_with_snapshot(self, tracker: QueueTracker, queue: _Queue) -> Iterator[Sequence[Event]]:
        events = tracker.reconcile(
            queue.mirror, queue.position(), time.time(), follows_gap=queue.follows_gap, complete=not queue.in_snapshot
        )
        return self._recovery.checked(events)

    def _end_generation(self, queue: _Queue, ended: reader.GenerationEnded) -> Iterator[Sequence[Event]]:
        """The next generation then follows over a gap, unless this one was read whole."""
        if queue.in_snapshot:
            if ended.is_cut:
                # A part of a snapshot would have the other jobs vanish.
                return
            yield from self._take_in_snapshot(queue)
        is_whole = not (ended.is_cut or ended.was_overwritten)
        self._position = QueueLogPosition(queue.generation, queue.offset, complete=is_whole)

    def _repair(self, queue: _Queue) -> Iterator[Sequence[Event]]:
        if repairs := self._resync.poll():
            yield from self._recovery.repair(repairs, queue.mirror, queue.position())
            self._saved_position = None

    def _latest_tracker(self) -> QueueTracker:
        return self._queue.preview if self._queue and self._queue.preview else self._tracker

    def _mirrored(self) -> list[JobAd]:
        return self._queue.mirror.jobs() if self._queue else []

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unreadable(Path(error.filename or str(self)), error) from error
        except SecondHeaderError as error:
            raise InputError(
                f"{self._reader.file_name} has a second 107 line, at byte {error}",
                "Give each generation as a file of its own, not joined.",
            ) from error
