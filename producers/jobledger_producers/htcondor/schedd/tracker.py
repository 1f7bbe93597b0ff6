"""All jobs of one queue: which are new, which have gone, and when the last word on each is said."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import keys
from jobledger_producers.htcondor.jobs import dags, rescues
from jobledger_producers.htcondor.jobs import lifecycle as transitions
from jobledger_producers.htcondor.jobs.describe import identify
from jobledger_producers.htcondor.jobs.identity import UNKNOWN_SCHEDULER, commonest_scheduler, epoch_of, parse_global_id
from jobledger_producers.htcondor.jobs.lifecycle import Step
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.jobs.runs import shadowed
from jobledger_producers.htcondor.jobs.runs.history import last_sign_of_life
from jobledger_producers.htcondor.jobs.sharing import shared
from jobledger_producers.htcondor.jobs.state import TrackedJob
from jobledger_producers.htcondor.schedd.mirror import Change, Mirror
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Job, JobEvent, Position, Status
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import State

_MAX_WAITING_ENDS = 500
_SIGNS_OF_LIFE = keys("LastJobLeaseRenewal WallClockCheckpoint LastRemoteStatusUpdate")


class Tracker:
    def __init__(self, name: str | None, labels: Sequence[str], stats: SourceStats) -> None:
        self._configured_name = name
        self._labels = labels
        self._tally = stats
        # These five are saved in the checkpoint. The time is the latest that the log has shown.
        self.latest_time: int | None = None
        self.none_has_left = False
        self.jobs: dict[str, TrackedJob] = {}
        self.schedd_name: str | None = None
        self.rescues = Rescues()
        # An end is written in several steps. Waiting for the end of the read makes them one event.
        self._waiting_ends: dict[str, tuple[TrackedJob, Step]] = {}

    @property
    def scheduler(self) -> str | None:
        return self._configured_name or self.schedd_name

    def copy(self) -> "Tracker":
        twin = Tracker(self._configured_name, self._labels, self._tally)
        twin.jobs, twin.schedd_name = {key: each.copy() for key, each in self.jobs.items()}, self.schedd_name
        twin.rescues.add(self.rescues)
        return twin

    def observe(self, change: Change, position: Position, read_time: float) -> list[JobEvent]:
        ad = change.ad
        tracked = None if change.created else self.jobs.get(ad.job_id)
        if change.created and change.destroyed:
            return []
        if tracked and not change.written.isdisjoint(_SIGNS_OF_LIFE):
            self._note_life(tracked, ad, read_time)
        if tracked and not change.destroyed and transitions.is_uneventful(tracked, change.written):
            return []
        # A job that is neither new nor known was too incomplete to take up from the snapshot.
        unseen = tracked is None and not change.created
        step = Step(ad, change.written, position, read_time, not unseen, tracked is None, unseen, change.destroyed)
        events = self._advance(tracked, step, change.first_global_id if change.created else None)
        if change.destroyed:
            self.jobs.pop(ad.job_id, None)
            self.none_has_left = False
        return events

    def flush_finished(self) -> list[JobEvent]:
        """Call it after each read."""
        waiting, self._waiting_ends = self._waiting_ends, {}
        events = (transitions.final_event(tracked, step, self._labels) for tracked, step in waiting.values())
        return list(filter(None, events))

    def reconcile(
        self, mirror: Mirror, position: Position, read_time: float, *, after_gap: bool, complete: bool
    ) -> Iterator[list[JobEvent]]:
        """The real differences between what we know and a snapshot, a job at a time."""
        ads = {ad.job_id: ad for ad in mirror.jobs()}
        self.schedd_name = self.schedd_name or commonest_scheduler(ads.values())
        if complete or after_gap:
            gone = [key for key, tracked in self.jobs.items() if not _is_same_job(tracked, ads.get(key), after_gap)]
            yield from self.close_vanished(gone, position, read_time)
        for ad in _managers_first(ads):
            tracked = self.jobs.get(ad.job_id)
            # The file may be a copy that stops short in this ad; an id made up from half of it would be for ever.
            if tracked is None and not complete and not all(map(ad.get, ("globaljobid", "jobstatus", "owner"))):
                continue
            written = mirror.written_behind_snapshot.get(ad, set())
            first = tracked is None
            yield self._advance(tracked, Step(ad, written, position, read_time, False, first, after_gap or first), None)
        yield self.flush_finished()

    def correct(self, job_id: str, ad: JobAd | None, position: Position, read_time: float) -> list[JobEvent]:
        """For a job of which the schedd says other than its log did: this ad, or that it is gone."""
        tracked = self.jobs.get(job_id)
        if ad is None:
            return [
                event
                for events in self.close_vanished([job_id] if tracked else [], position, read_time)
                for event in events
            ]
        step = Step(ad, set(), position, read_time, observed=False, first=tracked is None, after_gap=True)
        return self._advance(tracked, step, None) + self.flush_finished()

    def close_vanished(self, job_ids: Sequence[str], position: Position, read_time: float) -> Iterator[list[JobEvent]]:
        for job_id in job_ids:
            tracked = self.jobs.pop(job_id)
            if tracked.end is None:
                yield [transitions.vanished_event(tracked, position, read_time)]

    def _advance(self, tracked: TrackedJob | None, step: Step, first_global_id: object) -> list[JobEvent]:
        events: list[JobEvent] = []
        try:
            tracked = tracked or self._take_up(step, first_global_id)
            if len(self._waiting_ends) >= _MAX_WAITING_ENDS or (tracked.end and "shadowbday" in step.written):
                # A job that is about to run again still had its end.
                events += self.flush_finished()
            if tracked.job.dag and tracked.job.dag.manager and tracked.end is None:
                events += self._advance_manager(tracked, step)
            else:
                events += transitions.advance(tracked, step, self._labels)
            self.latest_time = max(self.latest_time or 0, min(tracked.status.since or 0, int(step.read_time))) or None
            self._tally.note_time(tracked.status.since, step.read_time)
            if not step.observed:
                self._note_life(tracked, step.ad, step.read_time)
            if tracked.end:
                self._waiting_ends[tracked.job.id] = tracked, replace(step, ad=step.ad.frozen())
        except Exception as error:
            self._tally.note_failed_job(f"{step.ad.job_id}, at byte {step.position.offset}", error)
        return events

    def _note_life(self, tracked: TrackedJob, ad: JobAd, read_time: float) -> None:
        if tracked.runs.open:
            alive_at = last_sign_of_life(ad, read_time)
            shadowed.note_lease(tracked.runs, alive_at)
            self._tally.note_time(alive_at, read_time)

    def note_signs_of_life(self, mirror: Mirror, read_time: float) -> None:
        """After a restart: how far the log had come."""
        self._tally.note_time(self.latest_time, read_time)
        for ad in mirror.jobs():
            if tracked := self.jobs.get(ad.job_id):
                self._note_life(tracked, ad, read_time)

    def oldest_start_time(self) -> int | None:
        """Of the runs that are open."""
        return min((run.run.start_time for each in self.jobs.values() if (run := each.runs.open)), default=None)

    def _advance_manager(self, tracked: TrackedJob, step: Step) -> list[JobEvent]:
        if tracked.nodes_begun_with is None and rescues.can_tell(step.ad):
            tracked.nodes_begun_with = rescues.begun_with(step.ad)
            tracked.job = self.rescues.linked(tracked.job, step.ad)
        events = transitions.advance(tracked, step, self._labels)
        if tracked.end:
            self.rescues.note_end(tracked.job, step.ad, tracked.nodes_begun_with or 0)
            self.rescues.forget_oldest()
        return events

    def _take_up(self, step: Step, first_global_id: object) -> TrackedJob:
        ad = step.ad
        written_by_schedd = parse_global_id(first_global_id) if first_global_id else None
        if written_by_schedd and written_by_schedd.scheduler:
            self.schedd_name = written_by_schedd.scheduler
        scheduler = self.scheduler or commonest_scheduler([ad]) or UNKNOWN_SCHEDULER
        epoch = epoch_of(ad, written_by_schedd)
        job = identify(ad, JobId(scheduler, ad.job_id, epoch), self._job_in_queue)
        tracked = self.jobs[ad.job_id] = TrackedJob(job, Status(State.IDLE), shown_epoch=shared(epoch))
        self._tally.jobs += 1
        return tracked

    def _job_in_queue(self, job_id: str) -> Job | None:
        tracked = self.jobs.get(job_id)
        return tracked.job if tracked else None


def _is_same_job(tracked: TrackedJob, ad: JobAd | None, after_gap: bool) -> bool:
    """Over a gap, cluster numbers may have come round again."""
    if ad is None:
        return False
    epoch = epoch_of(ad)
    if not after_gap or epoch == tracked.shown_epoch:
        return True
    # Short of a whole new submission, a changed epoch is the owner's edit.
    submitted_later = min(epoch, ad.time("qdate") or 0) > max(tracked.status.since or 0, tracked.job.submit_time or 0)
    born_together = parse_global_id(ad.value("globaljobid")).job_id == ad.job_id
    return ad.text("owner") == tracked.job.owner and not (submitted_later and born_together)


def _managers_first(ads: dict[str, JobAd]) -> list[JobAd]:
    """Order of number is not enough once numbers have wrapped."""

    def depth(ad: JobAd | None) -> int:
        for levels in range(dags.DEEPEST_DAG):
            if ad is None:
                return levels
            ad = ads.get(dags.parent_job_id(ad) or "")
        return dags.DEEPEST_DAG

    return sorted(ads.values(), key=depth)
