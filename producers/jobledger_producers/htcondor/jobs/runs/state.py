"""What a producer remembers of one job's runs. It is part of the checkpoint."""

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.jobs import resources
from jobledger_producers.htcondor.jobs.runs import figures, transfers
from jobledger_schemas.events import Attribution, EarlierRuns, Run
from jobledger_schemas.terms import RunEnding

_RECENT_RUNS = 16


class RunChange(Struct, frozen=True, gc=False):
    """A run that has just started, or ended."""

    run: Run
    earlier: EarlierRuns | None

    @property
    def is_start(self) -> bool:
        return self.run.ended is None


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
    transferred_before: transfers.Counters = transfers.NOTHING
    transfers_partly_counted: bool = False
    # CommittedTime, likewise.
    committed_before: float = 0.0
    # As the schedd wrote it at the start, when it was not yet known whether the run would be given GPUs.
    slot_gpu_type: str | None = None

    def as_last_seen(self) -> Run:
        """The run with the last time that it was going, for when nothing more will be heard of it."""
        return replace(self.run, last_seen_time=self.alive_at)

    def with_transfers(self, run: Run, ad: JobAd, *, reported: bool = True) -> Run:
        """That run with the bytes that were moved since this one began. `reported` is whether its shadow told them."""
        complete = reported and not self.transfers_partly_counted
        return transfers.of_run(run, ad, self.transferred_before, complete=complete)


class TrackedRuns(Struct, omit_defaults=True, gc=False):
    """One job's runs: the open one, the latest that have ended, and the totals of the rest."""

    # Rises with each start or reconnect.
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
        if self.open:
            return self.open.run
        return self.recent[-1] if self.recent else None

    def copy(self) -> "TrackedRuns":
        opened, over = (run and replace(run) for run in (self.open, self.presumed_over))
        return replace(self, open=opened, presumed_over=over)

    def count_from(self, ad: JobAd) -> None:
        """Takes the ad's counters as the starting point: what they show so far is not this job's to be charged."""
        self.shown_count = ad.integer("jobruncount") or 0
        self.credited = ad.number("remotewallclocktime") or 0.0

    def totals(self) -> EarlierRuns | None:
        """The totals of all runs so far."""
        last, earlier = self.last, self.earlier
        if last is None:
            return None
        if earlier is None:
            earlier = EarlierRuns(0, last.start_time)
        return EarlierRuns(
            earlier.count + 1,
            earlier.start_time,
            figures.add(earlier.wall_seconds, last.wall_seconds),
            figures.add(earlier.cpu_seconds, last.cpu_seconds),
            transfers.add(earlier.input_bytes, last.input_bytes),
            transfers.add(earlier.output_bytes, last.output_bytes),
            figures.add(earlier.saved_seconds, last.saved_seconds),
        )

    def totals_if_all_ended(self) -> EarlierRuns | None:
        return None if self.open else self.totals()

    def keep_attribution(self, attribution: Attribution, *, of_open_run: bool) -> None:
        """Lets the runs so far keep the group and project that the job had before an edit."""
        self.recent = tuple(replace(run, attribution=run.attribution or attribution) for run in self.recent)
        for run in filter(None, (self.open if of_open_run else None, self.presumed_over)):
            run.run = replace(run.run, attribution=run.run.attribution or attribution)

    def begin(self, run: OpenRun, earlier: EarlierRuns | None) -> RunChange:
        self.open, self.presumed_over, self.earlier = run, None, earlier
        return RunChange(run.run, earlier)

    def reopen(self, run: OpenRun) -> RunChange:
        """Makes the last run the open one again, as it was not over after all."""
        self.recent = self.recent[:-1]
        return self.begin(run, self.earlier)

    def end(self, run: Run) -> RunChange:
        """Closes the open run as that one. With none open, it gives the last run new figures."""
        others = self.recent if self.open else self.recent[:-1]
        kept = (*others[1 - _RECENT_RUNS :], run)
        while len(kept) > 1 and sum(len(each.hosts) for each in kept) > resources.MAX_HOSTS:
            kept = kept[1:]
        self.open, self.recent = None, kept
        return RunChange(run, self.earlier)
