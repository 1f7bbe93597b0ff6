"""Follows all jobs of one queue: which are new, which have gone, and when the end of each is sent."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import keys
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.htcondor.jobs import dags, rescues
from jobledger_producers.htcondor.jobs.describe import identify
from jobledger_producers.htcondor.jobs.identity import UNKNOWN_SCHEDULER, commonest_scheduler, epoch_of, parse_global_id
from jobledger_producers.htcondor.jobs.lifecycle import ending
from jobledger_producers.htcondor.jobs.lifecycle.advance import advance, is_uneventful
from jobledger_producers.htcondor.jobs.lifecycle.state import TrackedJob
from jobledger_producers.htcondor.jobs.observation import AFTER_GAP, CHANGED, FOUND, RECHECKED, SUBMITTED, Observation
from jobledger_producers.htcondor.jobs.runs import figures, shadow
from jobledger_producers.htcondor.schedd.checkpoint import CHECKPOINT_VERSION, ScheddCheckpoint
from jobledger_producers.htcondor.schedd.mirror import JobChange, Mirror
from jobledger_producers.htcondor.schedd.reader import QueueLogPosition
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Job, JobEvent, Position, Status
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import State

_MAX_WAITING_ENDS = 500
_SIGNS_OF_LIFE = keys("LastJobLeaseRenewal WallClockCheckpoint LastRemoteStatusUpdate")


class QueueTracker:
    """Keeps the state of each job in the queue, and passes each observation of one to the job lifecycle."""

    def __init__(self, name: str | None, labels: Sequence[str], stats: SourceStats) -> None:
        self.configured_name = name
        self.labels = labels
        self.stats = stats
        self.jobs: dict[str, TrackedJob] = {}
        self.schedd_name: str | None = None
        self.rescues = rescues.Rescues()
        # The latest time that the log has shown.
        self.latest_time: int | None = None
        # Whether every job since the birth of the queue is still in it.
        self.none_has_left = False
        # An end is written in several transactions. Waiting for the end of the read makes them one event.
        self._waiting_ends: dict[str, tuple[TrackedJob, Observation]] = {}

    @property
    def scheduler(self) -> str | None:
        return self.configured_name or self.schedd_name

    def checkpoint(self, queue_log: str, position: QueueLogPosition) -> ScheddCheckpoint:
        return ScheddCheckpoint(
            version=CHECKPOINT_VERSION,
            queue_log=queue_log,
            position=position,
            schedd_name=self.schedd_name,
            latest_time=self.latest_time,
            none_has_left=self.none_has_left,
            jobs=self.jobs,
            rescues=self.rescues,
        )

    def restore(self, saved: ScheddCheckpoint) -> None:
        self.schedd_name = saved.schedd_name
        self.latest_time = saved.latest_time
        self.none_has_left = saved.none_has_left
        self.jobs = saved.jobs
        self.rescues = saved.rescues

    def copy(self) -> "QueueTracker":
        """A tracker with the same jobs, which can be advanced without changing this one."""
        twin = QueueTracker(self.configured_name, self.labels, self.stats)
        twin.jobs = {key: each.copy() for key, each in self.jobs.items()}
        twin.schedd_name = self.schedd_name
        twin.rescues.add(self.rescues)
        return twin

    def known_jobs(self) -> list[KnownJob]:
        return [KnownJob(tracked.job, tracked.shown_epoch) for tracked in self.jobs.values()]

    def oldest_start_time(self) -> int | None:
        """The earliest start of a run that is still open."""
        return min((run.run.start_time for each in self.jobs.values() if (run := each.runs.open)), default=None)

    def observe(self, change: JobChange, position: Position, read_time: float) -> list[JobEvent]:
        """The events of what one transaction did to one job."""
        ad, written = change.ad, change.written
        if change.created and change.destroyed:
            return []
        if change.created:
            kind = SUBMITTED
        elif tracked := self.jobs.get(ad.job_id):
            kind = CHANGED
            if not written.isdisjoint(_SIGNS_OF_LIFE):
                self._note_life(tracked, ad, read_time)
            if not change.destroyed and is_uneventful(tracked, written):
                return []
        else:
            # It was too incomplete to take up from the snapshot.
            kind = FOUND
        seen = Observation(kind, ad, written, position, read_time, is_leaving=change.destroyed)
        events = self._advance(seen, change.first_global_id)
        if change.destroyed:
            self.jobs.pop(ad.job_id, None)
            self.none_has_left = False
        return events

    def flush_finished(self) -> list[JobEvent]:
        """The final events of the jobs that have ended, or changed after their end. Call it after each read."""
        waiting, self._waiting_ends = self._waiting_ends, {}
        events = (ending.final_event(tracked, seen, self.labels) for tracked, seen in waiting.values())
        return [event for event in events if event]

    def reconcile(
        self, mirror: Mirror, position: Position, read_time: float, *, follows_gap: bool, complete: bool
    ) -> Iterator[list[JobEvent]]:
        """The events of the real differences between what we know and a snapshot, a job at a time."""
        ads = {ad.job_id: ad for ad in mirror.jobs()}
        self.schedd_name = self.schedd_name or commonest_scheduler(ads.values())
        if complete or follows_gap:
            gone = [key for key in self.jobs if key not in ads or (follows_gap and self._is_other_job(ads[key]))]
            yield from self.close_vanished(gone, position, read_time)
        kind_if_known = AFTER_GAP if follows_gap else RECHECKED
        for ad in _managers_first(ads):
            if ad.job_id in self.jobs:
                kind = kind_if_known
            elif complete or all(map(ad.get, ("globaljobid", "jobstatus", "owner"))):
                kind = FOUND
            else:
                # The file may be a copy that stops short in this ad; an id made up from half of it would be for ever.
                continue
            written = mirror.written_behind_snapshot.get(ad, set())
            yield self._advance(Observation(kind, ad, written, position, read_time))
        yield self.flush_finished()

    def correct(self, ad: JobAd, position: Position, read_time: float) -> list[JobEvent]:
        """The events of a job whose ad, as the schedd gives it, differs from what its log has shown."""
        kind = AFTER_GAP if ad.job_id in self.jobs else FOUND
        return self._advance(Observation(kind, ad, set(), position, read_time)) + self.flush_finished()

    def close_vanished(self, job_ids: Sequence[str], position: Position, read_time: float) -> Iterator[list[JobEvent]]:
        """Forgets jobs that are no longer in the queue, and gives an unknown end to each that had none."""
        for job_id in job_ids:
            tracked = self.jobs.pop(job_id, None)
            if tracked and tracked.end is None:
                yield [ending.vanished_event(tracked, position, read_time)]

    def note_signs_of_life(self, mirror: Mirror, read_time: float) -> None:
        """Notes after a restart how far the log had come, and when each open run was last known to be going."""
        self.stats.note_time(self.latest_time, read_time)
        for ad in mirror.jobs():
            if tracked := self.jobs.get(ad.job_id):
                self._note_life(tracked, ad, read_time)

    def _advance(self, seen: Observation, first_global_id: object = None) -> list[JobEvent]:
        events: list[JobEvent] = []
        try:
            tracked = self._take_up(seen.ad, first_global_id) if seen.is_first else self.jobs[seen.ad.job_id]
            if len(self._waiting_ends) >= _MAX_WAITING_ENDS or (tracked.end and "shadowbday" in seen.written):
                # A job that is about to run again still had its end.
                events += self.flush_finished()
            if dags.manages_dag(tracked.job) and tracked.end is None:
                events += self._advance_manager(tracked, seen)
            else:
                events += advance(tracked, seen, self.labels)
            self._note_times(tracked, seen)
            if tracked.end:
                self._waiting_ends[tracked.job.id] = tracked, replace(seen, ad=seen.ad.frozen())
        except Exception as error:
            self.stats.note_failed_job(f"{seen.ad.job_id}, at byte {seen.position.offset}", error)
        return events

    def _advance_manager(self, tracked: TrackedJob, seen: Observation) -> list[JobEvent]:
        """A DAGMan job may continue an earlier one, and may leave a rescue file for a later one."""
        if tracked.nodes_begun_with is None and rescues.can_tell(seen.ad):
            tracked.nodes_begun_with = rescues.begun_with(seen.ad)
            tracked.job = self.rescues.linked(tracked.job, seen.ad)
        events = advance(tracked, seen, self.labels)
        if tracked.end:
            self.rescues.note_end(tracked.job, seen.ad, tracked.nodes_begun_with or 0)
            self.rescues.forget_oldest()
        return events

    def _take_up(self, ad: JobAd, first_global_id: object) -> TrackedJob:
        written_by_schedd = parse_global_id(first_global_id) if first_global_id else None
        if written_by_schedd and written_by_schedd.scheduler:
            self.schedd_name = written_by_schedd.scheduler
        scheduler = self.scheduler or commonest_scheduler([ad]) or UNKNOWN_SCHEDULER
        epoch = epoch_of(ad, written_by_schedd)
        job = identify(ad, JobId(scheduler, ad.job_id, epoch), self._job_in_queue)
        tracked = self.jobs[ad.job_id] = TrackedJob(job, Status(State.IDLE), shown_epoch=epoch)
        self.stats.jobs += 1
        return tracked

    def _job_in_queue(self, job_id: str) -> Job | None:
        tracked = self.jobs.get(job_id)
        return tracked.job if tracked else None

    def _note_times(self, tracked: TrackedJob, seen: Observation) -> None:
        since = tracked.status.since
        if since and since > (self.latest_time or 0):
            self.latest_time = max(self.latest_time or 0, min(since, int(seen.read_time)))
        self.stats.note_time(since, seen.read_time)
        if not seen.is_live:
            self._note_life(tracked, seen.ad, seen.read_time)

    def _note_life(self, tracked: TrackedJob, ad: JobAd, read_time: float) -> None:
        if tracked.runs.open:
            alive_at = figures.last_sign_of_life(ad, read_time)
            shadow.note_lease(tracked.runs, alive_at)
            self.stats.note_time(alive_at, read_time)

    def _is_other_job(self, ad: JobAd) -> bool:
        """Whether the ad is of a new job with a known job's number. Over a gap, numbers may have come round again."""
        tracked, epoch = self.jobs[ad.job_id], epoch_of(ad)
        if epoch == tracked.shown_epoch:
            return False
        # Short of a whole new submission, a changed epoch is the owner's edit.
        last_known_time = max(tracked.status.since or 0, tracked.job.submit_time or 0)
        submitted_later = min(epoch, ad.time("qdate") or 0) > last_known_time
        born_together = parse_global_id(ad.value("globaljobid")).job_id == ad.job_id
        return ad.text("owner") != tracked.job.owner or (submitted_later and born_together)


def _managers_first(ads: dict[str, JobAd]) -> list[JobAd]:
    """Puts each DAGMan job before its nodes. Order of number is not enough once numbers have wrapped."""

    def depth(ad: JobAd | None) -> int:
        for levels in range(dags.DEEPEST_DAG):
            if ad is None:
                return levels
            ad = ads.get(dags.parent_job_id(ad) or "")
        return dags.DEEPEST_DAG

    return sorted(ads.values(), key=depth)
