"""Makes up for what the queue log has not shown: from history where it can, and else with a record of the gap."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from jobledger_producers.htcondor.history.source import HistorySource, latest_with_dags
from jobledger_producers.htcondor.schedd.generations import Generation
from jobledger_producers.htcondor.schedd.mirror import Mirror
from jobledger_producers.htcondor.schedd.reader import QueueLogPosition
from jobledger_producers.htcondor.schedd.resync import Repairs
from jobledger_producers.htcondor.schedd.tracker import QueueTracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas.events import Event, Finished, Gap, Position
from jobledger_schemas.terms import Outcome

_log = logging.getLogger(__name__)


class Recovery:
    """Reads a schedd's history at a first start, over a gap in the log, and when a resync finds that a job is gone."""

    def __init__(
        self, tracker: QueueTracker, history_files: Callable[[], Sequence[Path]], attributes: AttributeSettings
    ) -> None:
        # Whether a first start is really a restart, whose checkpoint could not be read.
        self.checkpoint_lost = False
        self._tracker = tracker
        self._history_files = history_files
        self._settings = tracker.configured_name, tracker.labels, attributes
        self._stats = tracker.stats
        # Of the jobs that the tracker knew when history was last read: the attempt at which each had ended there.
        self._ended: dict[str, int] = {}
        # A gap that history seemed to cover, and the known jobs that were not in that history.
        self._unconfirmed_gap: Gap | None = None
        self._not_in_history: set[str] = set()

    def at_first_start(self, generation: Generation, modified_time: float) -> Iterator[Sequence[Event]]:
        """After a lost checkpoint, this reads all of history. Otherwise it gives no event, and only learns of DAGs."""
        self._tracker.none_has_left = generation.number == 1
        if not self.checkpoint_lost:
            yield from self._find_failed_dags()
        elif generation.number == 1:
            yield from self._read_history(None)
        else:
            yield from self._read_history(self._gap("checkpoint_lost", None, generation, modified_time))

    def over_gap(
        self, last: QueueLogPosition, generation: Generation, modified_time: float, log_name: str
    ) -> Iterator[Sequence[Event]]:
        """Gives what history knows of the time between that position and the start of that generation."""
        _log.warning(
            "%s does not go on from byte %d of generation %d, but with generation %d",
            *(log_name, last.offset, last.generation.number, generation.number),
        )
        yield from self._read_history(self._gap("log_rotated", last.generation.origin, generation, modified_time))
        self._tracker.none_has_left = False
        if last.generation.origin != generation.origin:
            # A new queue uses the old one's numbers for other jobs.
            end = Position("queue_log", *last.generation, last.offset + 1)
            yield from self.checked(self._tracker.close_vanished(list(self._tracker.jobs), end, time.time()))

    def repair(self, repairs: Repairs, mirror: Mirror, position: Position) -> Iterator[Sequence[Event]]:
        """Puts the schedd's own ads in place of the mirror's. The end of a job that is gone is looked up in history."""
        _log.warning("The schedd says other than its log of %d jobs, such as %s", len(repairs), next(iter(repairs)))
        self._stats.repairs += len(repairs)
        if None in repairs.values():
            yield from self._read_history(None)
        for job_id, truth in repairs.items():
            if ad := mirror.correct(job_id, truth):
                yield self._tracker.correct(ad, position, time.time())
            else:
                yield from self.checked(self._tracker.close_vanished([job_id], position, time.time()))

    def checked(self, tracker_events: Iterable[Sequence[Event]]) -> Iterator[Sequence[Event]]:
        """Those events, except that a job whose true end history has just told is not called unknown after it.

        A job that is in neither history nor the snapshot shows that history did not cover the gap after all.
        """
        for events in tracker_events:
            vanished = [each for each in events if isinstance(each, Finished) and each.end.outcome is Outcome.UNKNOWN]
            in_history = [each for each in vanished if self._ended.get(each.job.id, -1) >= each.status.attempt]
            yield [event for event in events if event not in in_history]
            if (gap := self._unconfirmed_gap) and any(each.job.id in self._not_in_history for each in vanished):
                self._unconfirmed_gap = None
                yield [self._report(gap)]

    def _find_failed_dags(self) -> Iterator[Sequence[Event]]:
        """DAGs that failed before the log begins may yet be continued."""
        paths, rescues = latest_with_dags(self._history_files()), self._tracker.rescues
        with closing(HistorySource(paths, *self._settings, (), rescues)) as history:
            yield from history.survey()
        rescues.forget_oldest()

    def _gap(self, cause: str, earliest: int | None, generation: Generation, modified_time: float) -> Gap:
        """The gap that ends with that generation's snapshot. A snapshot has no time, but is no later than its file."""
        scheduler = self._tracker.scheduler
        gap_id = f"{scheduler or ''}#{generation.origin}.{generation.number}"
        return Gap(gap_id, cause, int(modified_time), self._tracker.latest_time or earliest, scheduler)

    def _read_history(self, gap: Gap | None) -> Iterator[Sequence[Event]]:
        """Reads all of it: jobs that are recorded already do not change, and no time in an ad is safe to skip by."""
        paths, known = self._history_files(), self._tracker.known_jobs()
        history = HistorySource(paths, *self._settings, known, self._tracker.rescues)
        known_ids = {each.job.id for each in known}
        self._ended = {}
        for batch in iter(history.read, None):
            self._ended |= {event.job.id: event.status.attempt for event in batch if event.job.id in known_ids}
            yield batch
        self._tracker.rescues.forget_oldest()
        self._stats.damaged_lines += history.stats.damaged_lines
        self._stats.failed_jobs += history.stats.failed_jobs
        if paths:
            _log.info("Read %d jobs from %d history files", history.stats.jobs, history.stats.files)
        if gap and (uncovered := self._uncovered_part(gap, history, len(paths))):
            yield [self._report(uncovered)]
        elif gap:
            self._unconfirmed_gap = gap
            self._not_in_history = known_ids - self._ended.keys()

    def _uncovered_part(self, gap: Gap, history: HistorySource, files: int) -> Gap | None:
        """The part of the gap that lies before the first job in history."""
        if not (files and history.stats.is_whole):
            return gap
        begins = history.begins or gap.end_time
        # A history that was empty before the gap, and has never been rotated, cannot reach back but lacks nothing.
        if begins <= (gap.start_time or 0) or (self._tracker.none_has_left and files == 1):
            return None
        return replace(gap, end_time=min(gap.end_time, begins))

    def _report(self, gap: Gap) -> Gap:
        self._stats.gaps += 1
        _log.error(
            "Jobs that left the queue between %s and %s may be missing: neither its log nor history has them. "
            "Check [schedd] history, and raise MAX_JOB_QUEUE_LOG_ROTATIONS.",
            *(_format_time(gap.start_time), _format_time(gap.end_time)),
        )
        return replace(gap, end_time=max(gap.end_time, gap.start_time or 0))


def _format_time(seconds: int | None) -> str:
    return "an unknown time" if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
