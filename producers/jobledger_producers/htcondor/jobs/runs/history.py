"""What a producer remembers of one job's runs. It is part of the checkpoint."""

from collections.abc import Iterable, Set

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import ON_THE_ACCESS_POINT, SCHEDULER_UNIVERSE
from jobledger_producers.htcondor.jobs import machines, resources, routing
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import transfers
from jobledger_producers.htcondor.jobs.runs.transfers import Counters
from jobledger_producers.htcondor.jobs.sharing import shared
from jobledger_schemas.events import Attribution, EarlierRuns, Resources, Run
from jobledger_schemas.terms import RunEnding

_RECENT_RUNS = 16


class RunNews(Struct, frozen=True, gc=False):
    """A run that has just started, or ended."""

    run: Run
    earlier: EarlierRuns | None


class OpenRun(Struct, omit_defaults=True, gc=False):
    """A run that has not ended, and the evidence so far of how it will."""

    run: Run
    # None between shadows.
    shadow_birth: int | None = None
    # The latest time that the schedd has credited it for.
    credited_until: int | None = None
    # The latest time at which it is known to have been going.
    alive_at: int | None = None
    shadow_ended: bool = False
    completions_before: int = 0
    # Attributes that were written during this run, so are not left over from an earlier one.
    fresh: frozenset[str] = frozenset()
    interrupted: RunEnding | None = None
    # The latest time at which it was told to stop.
    stopped_at: int | None = None
    vacate_code: int | None = None
    exit_pending_at: int | None = None
    exited_at: int | None = None
    cpu_before_reconnect: float | None = None
    # As they stood at its start; or at a first look, if that came later.
    transferred_before: Counters = transfers.NOTHING
    transfers_partly_counted: bool = False
    # CommittedTime, likewise.
    committed_before: float = 0.0

    def as_last_seen(self) -> Run:
        """For when nothing more will be heard of it."""
        return replace(self.run, last_seen_time=self.alive_at)

    def note_fresh(self, keys: Set[str]) -> None:
        if not keys <= self.fresh:
            self.fresh = shared(self.fresh.union(keys))


class RunHistory(Struct, omit_defaults=True, gc=False):
    attempt: int = 0
    # JobRunCount as last seen. The owner can change it, which `attempt` does not follow downward.
    shown_count: int = 0
    open: OpenRun | None = None
    # The last run, if it was closed although its shadow had not ended, and may yet.
    presumed_over: OpenRun | None = None
    recent: tuple[Run, ...] = ()
    # All runs before the last one, which is the open one if there is one.
    earlier: EarlierRuns | None = None
    # RemoteWallClockTime when the last run ended.
    credited: float = 0.0
    # Whether another system runs the job, and only reports on it.
    remote: bool = False
    # Whether what its ad says of runs is a router's mirror of another job's.
    mirrored: bool = False

    @property
    def last(self) -> Run | None:
        return self.open.run if self.open else self.recent[-1] if self.recent else None

    def copy(self) -> "RunHistory":
        opened, over = (run and replace(run) for run in (self.open, self.presumed_over))
        return replace(self, open=opened, presumed_over=over)

    def totals(self) -> EarlierRuns | None:
        """Of all runs so far."""
        last, earlier = self.last, self.earlier
        if last is None:
            return None
        if earlier is None:
            earlier = EarlierRuns(0, last.start_time)
        return EarlierRuns(
            earlier.count + 1,
            earlier.start_time,
            _add(earlier.wall_seconds, last.wall_seconds),
            _add(earlier.cpu_seconds, last.cpu_seconds),
            transfers.add(earlier.input_bytes, last.input_bytes),
            transfers.add(earlier.output_bytes, last.output_bytes),
            _add(earlier.saved_seconds, last.saved_seconds),
        )

    def keep_attribution(self, attribution: Attribution, *, of_open_run: bool) -> None:
        """The job has been edited, and its runs so far keep what it had."""
        self.recent = tuple(replace(run, attribution=run.attribution or attribution) for run in self.recent)
        for run in filter(None, (self.open if of_open_run else None, self.presumed_over)):
            run.run = replace(run.run, attribution=run.run.attribution or attribution)

    def begin(self, run: OpenRun, earlier: EarlierRuns | None) -> RunNews:
        self.open, self.presumed_over, self.earlier = run, None, earlier
        return RunNews(run.run, earlier)

    def reopen(self, run: OpenRun) -> RunNews:
        """The last run was not over after all."""
        self.recent = self.recent[:-1]
        return self.begin(run, self.earlier)

    def end(self, run: Run) -> RunNews:
        """The open run has ended thus; or, with none open, the last one has new figures."""
        others = self.recent if self.open else self.recent[:-1]
        kept = (*others[1 - _RECENT_RUNS :], run)
        while len(kept) > 1 and sum(len(each.hosts) for each in kept) > resources.MAX_HOSTS:
            kept = kept[1:]
        self.open, self.recent = None, kept
        return RunNews(run, self.earlier)


def new_run(
    ad: JobAd, scheduler: str, start: int, attempt: int, given: Resources, written: Iterable[str], *, observed: bool
) -> Run:
    """`written` are the keys that the schedd may have written for this run."""
    hosts = (scheduler.rpartition("@")[2],) if ad.universe in ON_THE_ACCESS_POINT else resources.hosts_of(ad)
    return Run(
        start_time=start,
        attempt=attempt,
        observed=observed,
        hosts=hosts,
        cores=given.cores,
        gpus=given.gpus,
        memory_allocated_bytes=given.memory_bytes,
        shares=resources.shares_of(ad, given),
        # The ad describes one machine only.
        machine=machines.numbers_of(ad, written) if len(hosts) <= 1 else {},
    )


def ended_run(run: Run, how: Exit, end_time: int | None, cpu: float | None, peak: int | None) -> Run:
    return replace(
        run,
        ended=how.ended,
        exit_code=how.code,
        exit_signal=how.signal,
        end_time=end_time,
        wall_seconds=None if end_time is None else float(end_time - run.start_time),
        cpu_seconds=cpu,
        memory_peak_bytes=peak,
    )


def found_open(run: Run, ad: JobAd, earlier: EarlierRuns | None, known: EarlierRuns | None) -> OpenRun:
    """A run whose start was not seen. `known` are the totals of the runs that were."""
    if earlier is None and not routing.predates_copy(ad, ad.time("jobstartdate")):
        return OpenRun(run)
    if earlier and known and transfers.cover(known, earlier):
        return OpenRun(run, transferred_before=Counters(known.input_bytes or 0, known.output_bytes or 0))
    return OpenRun(run, transferred_before=transfers.counters(ad), transfers_partly_counted=True)


def with_transfers(open_run: OpenRun, run: Run, ad: JobAd, *, reported: bool = True) -> Run:
    complete = reported and not open_run.transfers_partly_counted
    return transfers.of_run(run, ad, open_run.transferred_before, complete=complete)


def last_sign_of_life(ad: JobAd, read_time: float) -> int | None:
    """The latest time at which the ad shows its open run going. Owners can edit these, so none may be in the future."""
    birth, credited = ad.time("shadowbday"), ad.integer("wallclockcheckpoint")
    times = (ad.time("lastjobleaserenewal"), ad.time("lastremotestatusupdate"), birth and credited and birth + credited)
    return max((time for time in times if time and time <= read_time), default=None)


def checkpointed_seconds(ad: JobAd) -> float:
    """Over all runs. CommittedTime rises with each checkpoint, and by the rest of a run that completes."""
    has_checkpoint = any(map(ad.get, ("checkpointnumber", "joblastcheckpointtime", "lastcheckpointtime")))
    return max(ad.number("committedtime") or 0.0, 0.0) if has_checkpoint else 0.0


def with_checkpoints(run: Run, ad: JobAd, committed_before: float) -> Run:
    if run.ended in (RunEnding.EXITED, RunEnding.SIGNALLED):
        return run
    saved = checkpointed_seconds(ad) - committed_before
    return replace(run, saved_seconds=saved) if saved > 0 else run


def cpu_of_last_run(ad: JobAd) -> float | None:
    # The schedd measures no CPU for its own children, and leaves the zeros of the submit.
    return None if ad.universe == SCHEDULER_UNIVERSE else _add(ad.number("remoteusercpu"), ad.number("remotesyscpu"))


def cpu_of_all_runs(ad: JobAd) -> float | None:
    if ad.universe in ON_THE_ACCESS_POINT:
        return None
    return _add(ad.number("cumulativeremoteusercpu"), ad.number("cumulativeremotesyscpu"))


def _add(first: float | None, second: float | None) -> float | None:
    return None if first is None and second is None else (first or 0.0) + (second or 0.0)
