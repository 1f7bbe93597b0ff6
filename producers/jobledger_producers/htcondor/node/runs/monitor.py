"""One run in one slot, from the hook's first call to the end of the job's process. All of it can be saved as JSON."""

import time
from itertools import islice
from pathlib import Path

from msgspec import Struct, field

from jobledger_producers.htcondor.node.hook.auth import Claim, Identity, Starter
from jobledger_producers.htcondor.node.measure import cgroups
from jobledger_producers.htcondor.node.measure.cgroups import Cgroup, Reading
from jobledger_producers.htcondor.node.measure.oom import OomKills
from jobledger_producers.htcondor.node.measure.processes import ProcessTree
from jobledger_producers.htcondor.node.measure.procfs import Process, ProcessTable, is_running, stat_of
from jobledger_producers.htcondor.node.protocol import Hello, Report
from jobledger_producers.htcondor.node.runs.scripts import ScriptSeries
from jobledger_producers.htcondor.node.runs.stalls import Quiet
from jobledger_producers.htcondor.node.runs.totals import Totals
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_schemas.events import Sample
from jobledger_schemas.terms import Series

_COUNTERS = (Series.CPU_SECONDS, Series.READ_BYTES, Series.WRITTEN_BYTES, Series.OOM_KILLS)
_GONE_WITH_THE_JOB = (Series.MEMORY_BYTES, Series.SWAP_BYTES, Series.PROCESSES)
# The kernel counts CPU in hundredths of a second, so a rate over less than this would be noise.
_SHORTEST_RATE_SECONDS = 0.5
# The starter's timer drifts, and a call that comes a little early must not cost a whole turn.
_SCRIPT_SLACK = 0.9
_VM_UNIVERSE = 13
# The hook reads files for each, and has a budget.
_MAX_HOOK_PIDS = 128


class Watch(Struct):
    """`now` is always the monotonic clock, which all processes share until a reboot."""

    starter: Starter
    claim: Claim
    job: Process
    quiet: Quiet
    # None until the startd has vouched for the claim. Nothing is sent before.
    identity: Identity | None = None
    # False where the job's process is only the client of a daemon that runs the real work.
    is_measurable: bool = True
    cgroup: Cgroup | None = None
    family: set[Process] = field(default_factory=set)
    tree: ProcessTree = field(default_factory=ProcessTree)
    scripts: ScriptSeries = field(default_factory=ScriptSeries)
    totals: Totals = field(default_factory=Totals)
    # What the hook has brought since the last sample.
    brought: dict[str, float] = field(default_factory=dict)
    script_values: dict[str, float] = field(default_factory=dict)
    # The counters of this run's earlier processes, where the job has restarted from a checkpoint.
    carried: dict[str, float] = field(default_factory=dict)
    # CPU and waiting, in seconds, when rates were last worked out.
    spent: dict[str, float] = field(default_factory=dict)
    spent_at: float = 0
    sampled_at: float = 0
    scripts_at: float | None = None
    stalled: bool = False
    ended: bool = False

    def attach(self, job: Process, root: Path, table: ProcessTable) -> None:
        """Follow this process: the run's first, or the one that the starter began after a checkpoint."""
        of_job, of_starter = cgroups.membership_of(job.pid), cgroups.membership_of(self.starter.process.pid)
        cgroup = cgroups.find_cgroup(root, of_job, of_starter, self.starter.slot or "slot1")
        if cgroup and self._holds_an_older_job(cgroup):
            cgroup = None
        if self.ended:
            self.totals.due_age, self.stalled = 0, False
            if cgroup is None or cgroup != self.cgroup:
                self.carried = {name: self.totals.series[name].last for name in _COUNTERS if name in self.totals.series}
        self.job, self.cgroup, self.tree, self.spent, self.ended = job, cgroup, ProcessTree(), {}, False
        self.family = {job, *table.family(job, ())}

    def note_hello(self, hello: Hello, program: str, now: float, settings: NodeSettings) -> None:
        # In the container universe the starter may choose Docker, whatever the ad says.
        is_docker = hello.value("wantdocker") is True or program == "docker"
        self.is_measurable = not is_docker and hello.value("jobuniverse") != _VM_UNIVERSE
        for series, value, unit in (
            (Series.SCRATCH_BYTES, hello.number("diskusage"), 1024),
            (Series.GPUS_BUSY, hello.gpus_busy, 1),
            (Series.GPU_MEMORY_BYTES, hello.number("gpusmemoryusage"), 1024 * 1024),
        ):
            if value is not None:
                self.brought[series.value] = value * unit
        self.quiet.note_ad(hello, now, settings)

    def pids_for_hook(self) -> list[int]:
        """All or none. A zombie is left out: its files are closed even to its owner."""
        if self.cgroup:
            pids = sorted(islice(self.cgroup.pids(), _MAX_HOOK_PIDS + 1))
            return pids if len(pids) <= _MAX_HOOK_PIDS else []
        return sorted(each.pid for each in self.family if len(self.family) <= _MAX_HOOK_PIDS and is_running(each))

    def take_script_turn(self, now: float, settings: NodeSettings) -> bool:
        is_due = self.scripts_at is None or now - self.scripts_at >= settings.script_interval_seconds * _SCRIPT_SLACK
        if is_due:
            self.scripts_at = now
        return is_due

    def note_report(self, report: Report, tcp_bytes: int | None, now: float, settings: NodeSettings) -> int:
        """Returns how many scripts failed."""
        if report.io and self.is_measurable:
            self.brought[Series.READ_BYTES.value] = report.io.read_bytes
            self.brought[Series.WRITTEN_BYTES.value] = report.io.written_bytes
        if report.watched and report.watched.size is not None:
            self.brought[Series.WATCHED_FILE_BYTES.value] = report.watched.size
        values, taken_over, failures = self.scripts.take(report.scripts)
        for name in taken_over:
            self.totals.scripts.pop(name, None)
        self.script_values |= values
        moved = None if report.io is None or tcp_bytes is None else report.io.moved_bytes + tcp_bytes
        self.quiet.note_report(moved, report.watched, now, settings)
        return failures

    def sample(self, table: ProcessTable, now: float, settings: NodeSettings) -> Sample:
        self.family = {self.job, *table.family(self.job, self.family)}
        measured = self._with_rates(self._read(), now)
        if self.spent_at == now:
            self.quiet.note_sample(measured, now, settings)
        was_stalled, self.stalled = self.stalled, self.quiet.has_lasted(settings)
        self.totals.ever_stalled |= self.stalled
        self.sampled_at = now
        return self._record(time.time(), measured, is_news=self.stalled != was_stalled)

    def finish(self, now: float, oom_kills: OomKills) -> Sample:
        """Just as the process has exited: what has not been removed yet still has its last counts."""
        # Before the cgroup goes, or a kill that is read in it now would pass for that of the next job to end.
        oom_kills.look(now)
        # Once the process has been waited for, what is left of its tree is not the whole.
        is_readable = self.cgroup or ((stat := stat_of(self.job.pid)) and stat.process == self.job)
        measured = self._with_rates(self._read(), now) if is_readable else {}
        for series in _GONE_WITH_THE_JOB:
            measured.pop(series, None)
        if self.cgroup and Series.OOM_KILLS not in measured:
            kills = oom_kills.of_removed(self.cgroup, now)
            measured |= {} if kills is None else {Series.OOM_KILLS: kills}
        self.ended, self.sampled_at = True, now
        return self._record(time.time(), measured, is_news=True)

    def finish_unseen(self) -> Sample:
        """The job went while the agent was away, so the watch ends where it was last seen."""
        self.ended = True
        return self._record(self.totals.last_time, {}, is_news=True)

    def _holds_an_older_job(self, cgroup: Cgroup) -> bool:
        """A process that could not be killed keeps the slot's cgroup, and an earlier job's counts with it."""
        return any(stat.process.started < self.starter.process.started for stat in map(stat_of, cgroup.pids()) if stat)

    def _read(self) -> Reading:
        if not self.is_measurable:
            return Reading({}, {})
        return self.cgroup.read() if self.cgroup else Reading(self.tree.read(self.family), {})

    def _with_rates(self, reading: Reading, now: float) -> dict[str, float]:
        values, spent = reading.values, dict(reading.waited)
        if Series.CPU_SECONDS in values:
            spent[Series.CPU_CORES] = values[Series.CPU_SECONDS]
        if (seconds := now - self.spent_at) >= _SHORTEST_RATE_SECONDS or not self.spent:
            for name in spent.keys() & self.spent.keys():
                rate = round(max(spent[name] - self.spent[name], 0) / seconds, 4)
                values[name] = rate if name == Series.CPU_CORES else min(rate, 1)
            self.spent, self.spent_at = spent, now
        return values

    def _record(self, when: float, measured: dict[str, float], *, is_news: bool) -> Sample:
        assert self.identity is not None
        if self.quiet.disk_bytes is not None:
            # The hook's count must not stand in for that of a cgroup that has just gone.
            for series in (Series.READ_BYTES, Series.WRITTEN_BYTES):
                self.brought.pop(series, None)
        values = {str(name): float(value) for name, value in (self.brought | measured).items()}
        for name in values.keys() & {*_COUNTERS, Series.MEMORY_PEAK_BYTES}:
            earlier = self.totals.series.get(name)
            values[name] = max(values[name] + self.carried.get(name, 0), earlier.peak if earlier else 0)
        script_values, self.script_values, self.brought = self.script_values, {}, {}
        when = self.totals.add(when, values, script_values)
        is_summed_up = is_news or self.totals.is_due()
        return Sample(
            id=self.identity.id,
            run_start_time=self.claim.run_start_time,
            time=when,
            host=self.identity.host,
            slot=self.identity.slot,
            owner=self.identity.owner,
            values=values,
            script_values=script_values,
            stalled=self.stalled,
            summary=self.totals.summarise(self.scripts.problems, final=self.ended) if is_summed_up else None,
        )
