"""Adds up a month by APEL's rules: only finished jobs count, each wholly in the UTC month of its end.

Each run adds its time to the summary of its own cores and nodes, at its own score, so that wall time times processors
is what the job held. The job itself is counted once, with its last run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cache

from jobledger_consumers.amounts import counted
from jobledger_consumers.grid.messages import Summary, as_submit_host, is_name
from jobledger_consumers.grid.settings import ApelSettings
from jobledger_consumers.stores.queries import FinishedJob, RunUsage

_MAX_NAMED = 5


class Omission(Enum):
    """Why a job is not reported. The value completes "jobs ..."."""

    OTHER_SCHEDULER = "of schedulers that [apel] schedulers does not list"
    NO_VO = "with no VO"
    OTHER_VO = "of VOs that [apel] vos does not list"
    BAD_VO = "whose VO is no valid name"


@dataclass
class Tally:
    """Some jobs that the site should know of, with their usage."""

    owners: Counter[str | None] = field(default_factory=Counter)
    # All of them, or only the first few.
    ids: list[str] = field(default_factory=list)
    core_seconds: float = 0.0
    hs23_seconds: float = 0.0

    def add(self, job: FinishedJob, *, names_all: bool) -> None:
        self.owners[job.owner] += 1
        if names_all or len(self.ids) < _MAX_NAMED:
            self.ids.append(job.id)
        self.core_seconds += sum(run.core_seconds or 0 for run in job.runs)
        self.hs23_seconds += sum(run.hs23_seconds or 0 for run in job.runs)

    def lines(self, verdict: str, kind: str) -> Iterator[str]:
        count = self.owners.total()
        ranked = sorted(self.owners.items(), key=lambda each: (-each[1], each[0] or ""))
        owners = [f"{owner or 'no known owner'} ({jobs:,})" for owner, jobs in ranked[:_MAX_NAMED]]
        if others := len(ranked) - len(owners):
            owners.append(counted(others, "other owner"))
        yield f"{verdict}: {counted(count, 'job')} {kind}. Owners: {', '.join(owners)}."
        yield from (f"  {job_id}" for job_id in sorted(self.ids))
        if count > len(self.ids):
            yield f"  and {count - len(self.ids):,} more, which --name-all lists"


@dataclass(slots=True)
class _Sums:
    """A summary before it is rounded."""

    earliest_end: int
    latest_end: int
    wall: float = 0.0
    cpu: float = 0.0
    normalised_wall: float = 0.0
    normalised_cpu: float = 0.0
    jobs: int = 0

    def add(self, run: RunUsage, end: int) -> None:
        self.earliest_end, self.latest_end = min(self.earliest_end, end), max(self.latest_end, end)
        wall, cpu, score = run.wall_seconds or 0, run.cpu_seconds or 0, run.hs23_score or 0
        self.wall += wall
        self.cpu += cpu
        # `hs23_seconds` has each host's own score, and leaves out the cores that were given back early.
        self.normalised_wall += run.hs23_seconds / run.cores if run.hs23_seconds and run.cores else wall * score
        self.normalised_cpu += cpu * score

    def rounded(self) -> Iterator[int]:
        durations = (self.wall, self.cpu, self.normalised_wall, self.normalised_cpu)
        yield from (self.earliest_end, self.latest_end, *(max(round(each), 0) for each in durations), self.jobs)


class MonthTotals:
    """Takes the jobs that ended in one month, and keeps only their sums."""

    def __init__(self, settings: ApelSettings, now: int, *, names_all: bool) -> None:
        self._settings = settings
        self._now = now
        self._names_all = names_all
        self._sums: dict[tuple[str, str, int, int], _Sums] = {}
        # A database that ignores case would let one of two keys that differ only in that replace the other.
        self._listed_vos = {vo.lower(): vo for vo in settings.vos}
        self._listed_hosts = {host.lower(): host for host in settings.submit_hosts.values()}
        self._place_of = cache(self._place)
        self.left_out: dict[Omission, Tally] = defaultdict(Tally)
        # The reported jobs that lack something, by words that complete "jobs ...".
        self.incomplete: dict[str, Tally] = defaultdict(Tally)
        self.without_runs = 0
        # The usage of the reported jobs, as `report` counts it.
        self.core_seconds = self.hs23_seconds = 0.0

    def add(self, job: FinishedJob) -> None:
        if not job.runs:
            self.without_runs += 1
            return
        place = self._place_of(job.vo, job.scheduler)
        if isinstance(place, Omission):
            self.left_out[place].add(job, names_all=self._names_all)
            return
        # APEL refuses a time in the future, which a wrong clock or an owner's edit can give.
        end = min(job.end_time, self._now)
        for run in job.runs:
            key = (*place, run.nodes or 1, run.cores or 1)
            sums = self._sums.get(key) or self._sums.setdefault(key, _Sums(end, end))
            sums.add(run, end)
            self.core_seconds += run.core_seconds or 0
            self.hs23_seconds += run.hs23_seconds or 0
        sums.jobs += 1
        for lack in {lack for run in job.runs for lack in _lacks_of(run)}:
            self.incomplete[lack].add(job, names_all=self._names_all)

    def summaries(self) -> list[Summary]:
        return sorted(Summary(*key, *sums.rounded()) for key, sums in self._sums.items())

    def notes(self) -> Iterator[str]:
        """Counts and names the jobs that are not reported, or not in full."""
        for omission in filter(self.left_out.__contains__, Omission):
            yield from self.left_out[omission].lines("Left out", omission.value)
        if self.without_runs:
            yield f"Left out: {counted(self.without_runs, 'job')} with no run."
        for lack, tally in sorted(self.incomplete.items()):
            yield from tally.lines("Incomplete", lack)

    def _place(self, vo: str | None, scheduler: str) -> tuple[str, str] | Omission:
        """Returns the VO and the submit host under which such a job is reported."""
        settings = self._settings
        if settings.schedulers and scheduler not in settings.schedulers:
            return Omission.OTHER_SCHEDULER
        if not vo:
            return Omission.NO_VO
        if not is_name(vo):
            return Omission.BAD_VO
        if settings.vos and vo.lower() not in self._listed_vos:
            return Omission.OTHER_VO
        host = settings.submit_hosts.get(scheduler, as_submit_host(scheduler)).lower()
        return self._listed_vos.get(vo.lower(), vo.lower()), self._listed_hosts.get(host, host)


def _lacks_of(run: RunUsage) -> Iterator[str]:
    if run.hs23_score is None:
        yield "with no score for a run, which adds 0 to the normalised times"
    if run.wall_seconds is None or run.cpu_seconds is None:
        yield "with no wall time or no CPU time for a run, which adds 0"
    if not run.cores:
        yield "with unknown cores for a run, which is reported on 1"
