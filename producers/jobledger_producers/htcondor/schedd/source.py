"""A queue log as a Source: one generation after another, from the oldest kept or from a checkpoint."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.files.lines import LineFile, unreadable
from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader, AttributeReader
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.location import advertised_name
from jobledger_producers.htcondor.schedd.catch_up import CatchUp
from jobledger_producers.htcondor.schedd.checkpoint import CHECKPOINT_VERSION, Checkpoint, Place
from jobledger_producers.htcondor.schedd.generations import Generation, OpenGeneration, QueueLogFiles, generation_of
from jobledger_producers.htcondor.schedd.mirror import Mirror
from jobledger_producers.htcondor.schedd.queue_log import QueueLogParser, SecondHeaderError, Transaction
from jobledger_producers.htcondor.schedd.resync import Repairs, Resync
from jobledger_producers.htcondor.schedd.skimming import SkimmedAds
from jobledger_producers.htcondor.schedd.tracker import Tracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import CheckpointError, DamagedCheckpointError, SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Event, Gap, Heartbeat, Position

_log = logging.getLogger(__name__)

_BATCH_EVENTS = 250
_DAMAGE_REPORTS = 5
_LONGEST_HEADER = 1024


class _Reading:
    """One generation, as far as it has been read."""

    def __init__(self, opened: OpenGeneration, parser: QueueLogParser, *, after_gap: bool) -> None:
        self.generation, self.file = opened
        self.parser = parser
        self.after_gap = after_gap
        self.mirror = Mirror()
        self.skimmed: SkimmedAds | None = None
        self.in_snapshot = True
        # The end of the last whole transaction, and of the snapshot when it was last previewed.
        self.offset = 0
        self.previewed = 0
        self.preview: Tracker | None = None

    def position(self) -> Position:
        return Position("queue_log", self.generation.origin, self.generation.number, self.offset)

    def close(self) -> None:
        """The next generation needs the memory now, not when Python next looks for cycles."""
        self.file.close()
        self.mirror.clear()
        self.skimmed = None


class ScheddSource:
    def __init__(
        self,
        files: QueueLogFiles,
        name: str | None,
        labels: Sequence[str],
        attributes: AttributeSettings,
        history_files: Callable[[], Sequence[Path]] = tuple,
        resync_seconds: float = 0,
    ) -> None:
        """History is read over a gap in the log."""
        self.stats = SourceStats()
        self._files = files
        self._catch_up = CatchUp(history_files, name, labels, attributes, self.stats)
        self._attributes = AttributeReader(Redactor(attributes))
        self._tracker = Tracker(name, labels, self.stats)
        self._resync = (
            Resync(files.current, resync_seconds, self._mirrored, AdLineReader(Redactor(attributes)), self.stats)
            if resync_seconds
            else None
        )
        self._checkpoint_lost = False
        self._reading: _Reading | None = None
        # Where the tracker stands; None before the first snapshot is taken in.
        self._place: Place | None = None
        self._saved_place: Place | None = None
        self._between_reads = True
        self._bytes_read = 0
        self._accounted_offset = 0
        self._batches = self._read_forever()

    def __str__(self) -> str:
        return str(self._files)

    @property
    def ends_in_transaction(self) -> bool:
        return self._reading is not None and self._reading.parser.in_transaction

    @property
    def rescues(self) -> Rescues:
        return self._tracker.rescues

    def known_jobs(self) -> list[KnownJob]:
        tracker = (self._reading and self._reading.preview) or self._tracker
        return [KnownJob(tracked.job, tracked.shown_epoch) for tracked in tracker.jobs.values()]

    def restore(self, checkpoint: bytes) -> None:
        try:
            saved = decode_checkpoint(checkpoint, Checkpoint, CHECKPOINT_VERSION)
            jobs = saved.all_jobs()
        except DamagedCheckpointError:
            self._checkpoint_lost = True
            raise
        if saved.queue_log != str(self) and not self._holds_queue(saved.place.generation.origin):
            # Going on would close all of the other schedd's jobs as vanished.
            raise CheckpointError(f"it is of another schedd's log, {saved.queue_log}")
        self._place = self._saved_place = saved.place
        self._tracker.jobs, self._tracker.schedd_name = jobs, saved.schedd_name
        self._tracker.latest_time, self._tracker.none_has_left = saved.latest_time, saved.none_has_left
        self._tracker.rescues = saved.rescues

    def read(self) -> Sequence[Event] | None:
        try:
            batch = next(self._batches)
        except OSError as error:
            raise unreadable(Path(error.filename or str(self)), error) from error
        except SecondHeaderError as error:
            raise InputError(
                f"{self._reading.file.path if self._reading else self} has a second 107 line, at byte {error}",
                "Give each generation as a file of its own, not joined.",
            ) from error
        for passed_over in self._files.take_errors():
            self._note_failed_file(passed_over)
        return batch

    def checkpoint(self) -> bytes | None:
        if not self._between_reads or self._place is None or self._place == self._saved_place:
            return None
        self._saved_place, tracker = self._place, self._tracker
        return Checkpoint(
            CHECKPOINT_VERSION,
            str(self),
            self._place,
            tracker.schedd_name,
            tracker.latest_time,
            tracker.none_has_left,
            tracker.jobs,
            tracker.rescues,
        ).encoded()

    def heartbeat(self, now: float) -> Heartbeat | None:
        if (reading := self._reading) is None or not (tracker := reading.preview or self._tracker).scheduler:
            return None
        return Heartbeat("htcondor", tracker.scheduler, now, reading.position(), None, tracker.oldest_start_time())

    def bytes_read(self) -> int:
        return self._bytes_read

    def bytes_unread(self) -> int:
        reading = self._reading
        try:
            if reading is None:
                return self._files.bytes_after(self._place.generation if self._place else None)
            later = 0 if reading.file.is_at(self._files.current) else self._files.bytes_after(reading.generation)
            return max(reading.file.size() - self._accounted_offset, 0) + later
        except OSError as error:
            raise unreadable(Path(error.filename or str(self)), error) from error

    def close(self) -> None:
        if self._reading:
            self._reading.file.close()

    def _holds_queue(self, origin: int) -> bool:
        opened = self._files.open_from(Generation(origin, 0))
        if opened:
            opened.file.close()
        return opened is not None and opened.generation.origin == origin

    def _read_forever(self) -> Iterator[Sequence[Event] | None]:
        self._tracker.schedd_name = self._tracker.schedd_name or advertised_name(self._files.current)
        place = self._place
        wanted, inclusive = (place.generation, not place.complete) if place else (None, False)
        while (opened := self._files.open_from(wanted, inclusive=inclusive)) is None:
            yield None
        if place and opened.generation == place.generation and opened.file.size() >= place.offset:
            reading = self._begin(opened, after_gap=False)
            yield from self._rebuild_mirror(reading, place.offset)
        else:
            reading = yield from self._begin_after(opened)
        while True:
            opened = yield from self._read_generation(reading)
            reading.close()
            reading = yield from self._begin_after(opened)

    def _begin(self, opened: OpenGeneration, *, after_gap: bool) -> _Reading:
        self.stats.files += 1
        self._accounted_offset = 0
        if damage := opened.file.damage():
            self._note_failed_file(damage)
        self._reading = _Reading(opened, self._new_parser(), after_gap=after_gap)
        return self._reading

    def _begin_after(self, opened: OpenGeneration) -> Generator[Sequence[Event], None, _Reading]:
        last = self._place
        continuous = last is not None and last.complete and opened.generation.follows(last.generation)
        reading = self._begin(opened, after_gap=not continuous)
        is_young = self._tracker.none_has_left
        if not continuous:
            self._tracker.none_has_left = last is None and opened.generation.number == 1
        if last is None and self._checkpoint_lost:
            gap = self._gap(reading, "checkpoint_lost") if opened.generation.number > 1 else None
            yield from self._in_batches(self._catch_up.events([], self.rescues, gap))
        elif last is None:
            yield from self._catch_up.recall(self.rescues)
        elif not continuous:
            _log.warning(
                "%s does not go on from byte %d of generation %d, but with generation %d",
                *(self, last.offset, last.generation.number, opened.generation.number),
            )
            gap = self._gap(reading, "log_rotated")
            missed = self._catch_up.events(self.known_jobs(), self.rescues, gap, none_left_before=is_young)
            yield from self._in_batches(missed)
            if last.generation.origin != opened.generation.origin:
                # A new queue uses the old one's numbers for other jobs.
                end = Position("queue_log", *last.generation, last.offset + 1)
                closings = self._tracker.close_vanished(list(self._tracker.jobs), end, time.time())
                yield from self._in_batches(self._catch_up.checking(closings))
        return reading

    def _gap(self, reading: _Reading, cause: str) -> Gap:
        """The one that ends with this generation's snapshot. That has no time, but is no later than the file."""
        scheduler, (origin, number) = self._tracker.scheduler, reading.generation
        start = self._tracker.latest_time or (self._place.generation.origin if self._place else None)
        return Gap(f"{scheduler or ''}#{origin}.{number}", cause, int(reading.file.modified()), start, scheduler)

    def _mirrored(self) -> list[JobAd]:
        return self._reading.mirror.jobs() if self._reading else []

    def _repair(self, reading: _Reading, repairs: Repairs) -> Iterator[Sequence[Event]]:
        _log.warning("The schedd says other than its log of %d jobs, such as %s", len(repairs), next(iter(repairs)))
        self.stats.repairs += len(repairs)
        if None in repairs.values():
            yield from self._catch_up.events(self.known_jobs(), self.rescues, None)
        yield from self._catch_up.checking(
            self._tracker.correct(job_id, reading.mirror.correct(job_id, truth), reading.position(), time.time())
            for job_id, truth in repairs.items()
        )
        self._saved_place = None

    def _rebuild_mirror(self, reading: _Reading, offset: int) -> Iterator[Sequence[Event]]:
        """Ads are not in the checkpoint, so they are read again up to it, in silence."""
        self._accounted_offset = reading.offset = offset
        header_end = min(reading.file.peek(_LONGEST_HEADER).find(b"\n") + 1, offset)
        self._replay(reading, header_end)
        # An archive is slow to read out of order.
        if not reading.file.is_archive:
            reading.skimmed = SkimmedAds(partial(self._load_skimmed, reading))
            yield from ([] for _ in reading.skimmed.skim(reading.file, offset))
        while self._replay(reading, offset):
            yield []
        reading.in_snapshot = False
        reading.mirror.written_behind_snapshot.clear()
        self._tracker.note_signs_of_life(reading.mirror, time.time())

    def _replay(self, reading: _Reading, up_to: int) -> bool:
        """The next piece of the log, if there is one, into the mirror only."""
        if chunk := reading.file.read_lines(up_to):
            for records, _, in_snapshot in reading.parser.parse(*chunk):
                if reading.skimmed:
                    reading.skimmed.load_named_in(records)
                if in_snapshot:
                    reading.mirror.load(records)
                else:
                    reading.mirror.apply(records)
        return chunk is not None

    def _load_skimmed(self, reading: _Reading, start: int, end: int) -> None:
        text = reading.file.peek(end - start, start)
        if len(text) < end - start or not _is_unchanged(reading.file, reading.generation):
            raise InputError(f"{reading.file.path} was overwritten while it was read", "Start jobledger again.")
        for records, _, _ in self._new_parser().parse(start, text.split(b"\n")):
            reading.mirror.load(records)

    def _read_generation(self, reading: _Reading) -> Generator[Sequence[Event] | None, None, OpenGeneration]:
        """Returns the generation to read next, once there is one."""
        while True:
            yield from self._read_to_end(reading)
            successor = self._successor(reading)
            if successor is None and reading.skimmed:
                # A resync needs them all.
                reading.skimmed.load_some()
                yield []
            elif successor is None:
                yield from self._preview_snapshot(reading)
                if self._resync and not reading.in_snapshot and (repairs := self._resync.poll()):
                    yield from self._in_batches(self._repair(reading, repairs))
                yield None
            elif successor.generation != reading.generation:
                # The schedd may have written more before it moved on, but writes nothing after.
                yield from self._read_to_end(reading)
                yield from self._leave(reading)
                return successor
            elif successor.file.size() >= reading.file.offset:
                successor.file.carry_on_from(reading.file)
                reading.file.close()
                reading.file = successor.file
            else:
                return successor

    def _leave(self, reading: _Reading) -> Iterator[Sequence[Event]]:
        """The next generation then follows over a gap, unless this one was read whole."""
        is_cut = reading.file.damage() is not None
        if reading.in_snapshot:
            if is_cut:
                # A part of a snapshot would have the other jobs vanish.
                return
            yield from self._in_batches(self._take_in_snapshot(reading))
        is_whole = not is_cut and _is_unchanged(reading.file, reading.generation)
        self._place = Place(reading.generation, reading.offset, is_whole)

    def _successor(self, reading: _Reading) -> OpenGeneration | None:
        """A later generation; or this one again, if its file was replaced by a copy or cut short."""
        file = reading.file
        if file.size() < file.offset or not _is_unchanged(file, reading.generation):
            return self._files.open_from(reading.generation, inclusive=True)
        if file.is_at(self._files.current):
            return None
        if later := self._files.open_from(reading.generation):
            return later
        again = self._files.open_from(reading.generation, inclusive=True)
        if again and file.is_at(again.file.path):
            again.file.close()
            return None
        return again

    def _read_to_end(self, reading: _Reading) -> Iterator[Sequence[Event]]:
        while _is_unchanged(reading.file, reading.generation) and (chunk := reading.file.read_lines()):
            transactions = reading.parser.parse(*chunk)
            yield from self._in_batches(self._events_of(reading, transactions), read_up_to=reading.file.offset)

    def _events_of(self, reading: _Reading, transactions: Iterable[Transaction]) -> Iterator[Sequence[Event]]:
        now = time.time()
        for records, end, in_snapshot in transactions:
            if reading.skimmed:
                reading.skimmed.load_named_in(records)
            if in_snapshot:
                reading.mirror.load(records)
                reading.offset = end
                continue
            if reading.in_snapshot:
                yield from self._take_in_snapshot(reading)
            reading.offset = end
            position = reading.position()
            for change in reading.mirror.apply(records):
                if events := self._tracker.observe(change, position, now):
                    yield events
        yield self._tracker.flush_finished()
        if not reading.in_snapshot:
            self._place = Place(reading.generation, reading.offset)

    def _take_in_snapshot(self, reading: _Reading) -> Iterator[Sequence[Event]]:
        reading.in_snapshot, reading.preview = False, None
        position, after_gap = reading.position(), reading.after_gap
        events = self._tracker.reconcile(reading.mirror, position, time.time(), after_gap=after_gap, complete=True)
        yield from self._catch_up.checking(events)
        reading.mirror.written_behind_snapshot.clear()

    def _preview_snapshot(self, reading: _Reading) -> Iterator[Sequence[Event]]:
        """Say what a snapshot with nothing behind it shows, but remember none of it: more may yet come."""
        has_news = reading.after_gap or reading.mirror.written_behind_snapshot
        if reading.in_snapshot and has_news and reading.previewed < reading.offset and not reading.file.damage():
            reading.previewed = reading.offset
            twin, position = self._tracker.copy(), reading.position()
            reading.preview = twin
            events = twin.reconcile(reading.mirror, position, time.time(), after_gap=reading.after_gap, complete=False)
            yield from self._in_batches(self._catch_up.checking(events))

    def _in_batches(self, parts: Iterable[Sequence[Event]], read_up_to: int | None = None) -> Iterator[Sequence[Event]]:
        """One transaction can concern every job in the queue. No checkpoint may be taken part-way through."""
        self._between_reads = False
        batch: list[Event] = []
        for events in parts:
            batch += events
            if len(batch) >= _BATCH_EVENTS:
                yield batch
                batch = []
        if read_up_to is not None:
            self._bytes_read += read_up_to - self._accounted_offset
            self._accounted_offset = read_up_to
        self._between_reads = True
        yield batch

    def _new_parser(self) -> QueueLogParser:
        return QueueLogParser(self._attributes, self._note_damage, self._note_oversized)

    def _note_failed_file(self, error: InputError) -> None:
        self.stats.failed_files += 1
        _log.error("%s", error)

    def _note_oversized(self, offset: int, limit: str) -> None:
        self.stats.damaged_lines += 1
        path = self._reading.file.path if self._reading else self
        _log.error("Skipped lines from byte %d of %s, which are over the limit of %s", offset, path, limit)

    def _note_damage(self, offset: int) -> None:
        self.stats.damaged_lines += 1
        if self.stats.damaged_lines <= _DAMAGE_REPORTS and self._reading:
            # Not the line itself: it may hold a secret.
            _log.warning("Skipped a line that is no record, at byte %d of %s", offset, self._reading.file.path)


def _is_unchanged(file: LineFile, generation: Generation) -> bool:
    """A tool that copies over the file in place would have us read on in the middle of another generation."""
    return generation_of(file) == generation
