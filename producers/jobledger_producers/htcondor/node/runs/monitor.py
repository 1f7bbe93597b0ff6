"""Monitors one run in one slot, from when it is found to the end of the job's process."""

import time
from pathlib import Path

from msgspec import Struct, field

from jobledger_producers.htcondor.node.measure import cgroups
from jobledger_producers.htcondor.node.measure.cgroups import Cgroup, ResourceReading
from jobledger_producers.htcondor.node.measure.oom import OomKillCounter
from jobledger_producers.htcondor.node.measure.processes import ProcessTree
from jobledger_producers.htcondor.node.measure.procfs import Process, ProcessTable, stat_of, wakeups_of
from jobledger_producers.htcondor.node.protocol import HookReport
from jobledger_producers.htcondor.node.runs.scripts import ScriptSeries
from jobledger_producers.htcondor.node.runs.stalls import StallDetector
from jobledger_producers.htcondor.node.runs.totals import SampleTotals
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Run, Slot
from jobledger_producers.htcondor.node.starters import Starter, children_of, is_client
from jobledger_schemas.events import Sample
from jobledger_schemas.terms import Series

_COUNTERS = (Series.CPU_SECONDS, Series.READ_BYTES, Series.WRITTEN_BYTES, Series.OOM_KILLS)
_GONE_WITH_THE_JOB = (Series.MEMORY_BYTES, Series.SWAP_BYTES, Series.PROCESSES)
# The kernel counts CPU in hundredths of a second, so a rate over less than this would be noise.
_SHORTEST_RATE_SECONDS = 0.5
# The starter's timer drifts, and a call that comes a little early must not cost a whole interval.
_SCRIPT_SLACK = 0.9
_PARALLEL_UNIVERSE, _VM_UNIVERSE = 11, 13


class RunMonitor(Struct):
    """Holds all that the agent knows of one run, and makes its samples. It is saved in the checkpoint, as JSON.

    `now` is always the monotonic clock, which all processes share until a reboot.
    """

    starter: Starter
    job: Process
    stall_detector: StallDetector = field(name="quiet")
    # None until the startd has said whose job it is. Nothing is sent before.
    run: Run | None = None
    # The run's name in the list of stalled jobs, or empty if the startd is to spare it.
    stall_key: str = ""
    # False where the job's process is only the client of a daemon that runs the real work.
    is_measurable: bool = True
    cgroup: Cgroup | None = None
    family: set[Process] = field(default_factory=set)
    tree: ProcessTree = field(default_factory=ProcessTree)
    scripts: ScriptSeries = field(default_factory=ScriptSeries)
    totals: SampleTotals = field(default_factory=SampleTotals)
    # The starter's other children at the last sample.
    siblings: set[Process] = field(default_factory=set)
    # The slot's DiskUsage is the owner's estimate until the starter measures it, so the first value is not believed.
    first_disk_usage: float | None = None
    # What the startd and the hook have reported since the last sample.
    reported: dict[str, float] = field(default_factory=dict, name="brought")
    script_values: dict[str, float] = field(default_factory=dict)
    # The counters of this run's earlier processes, where the job has restarted from a checkpoint.
    earlier_counters: dict[str, float] = field(default_factory=dict, name="carried")
    # CPU and waiting, in seconds, when rates were last worked out.
    rate_base: dict[str, float] = field(default_factory=dict, name="spent")
    rate_base_at: float = field(default=0, name="spent_at")
    sampled_at: float = 0
    scripts_at: float | None = None
    stalled: bool = False
    ended: bool = False

    def attach(self, job: Process, root: Path, table: ProcessTable) -> None:
        """Follows this process: the run's first, or the one that the starter began after a checkpoint."""
        of_job, of_starter = cgroups.membership_of(job.pid), cgroups.membership_of(self.starter.process.pid)
        cgroup = cgroups.find_cgroup(root, of_job, of_starter, self.starter.slot or "slot1")
        if cgroup and self._holds_an_older_job(cgroup):
            cgroup = None
        if self.ended:
            self.totals.due_age, self.stalled = 0, False
            if cgroup is None or cgroup != self.cgroup:
                self.earlier_counters = {
                    name: self.totals.series[name].last for name in _COUNTERS if name in self.totals.series
                }
        self.job, self.cgroup, self.tree, self.rate_base, self.ended = job, cgroup, ProcessTree(), {}, False
        self.family = {job, *table.family(job, ())}

    def note_slot(self, slot: Slot, now: float, settings: NodeSettings) -> None:
        """Takes the figures that only the slot's ad has."""
        self.is_measurable = slot.job_universe != _VM_UNIVERSE and not is_client(self.job, self.starter.process)
        # One node of a parallel job may wait for the others.
        self.stall_key = (
            "" if slot.job_universe == _PARALLEL_UNIVERSE else f"{slot.name}/{slot.job_id}/{slot.job_start}"
        )
        if self.first_disk_usage is None:
            self.first_disk_usage = slot.disk_usage or 0
        for series, value, unit in (
            (Series.SCRATCH_BYTES, slot.disk_usage if slot.disk_usage != self.first_disk_usage else None, 1024),
            (Series.GPUS_BUSY, slot.gpus_busy, 1),
            (Series.GPU_MEMORY_BYTES, slot.gpu_megabytes, 1024 * 1024),
        ):
            if value is not None:
                self.reported[series.value] = value * unit
        self.stall_detector.note_slot(slot, now, settings, has_cgroup=self.cgroup is not None)

    def start_scripts_if_due(self, now: float, settings: NodeSettings) -> bool:
        """Whether the hook is to run the scripts in this call. If so, their interval begins anew."""
        is_due = self.scripts_at is None or now - self.scripts_at >= settings.script_interval_seconds * _SCRIPT_SLACK
        if is_due:
            self.scripts_at = now
        return is_due

    def note_report(self, report: HookReport, now: float) -> int:
        """Keeps what the hook has measured for the next sample. Returns how many scripts failed."""
        if report.watched and report.watched.size is not None:
            self.reported[Series.WATCHED_FILE_BYTES.value] = report.watched.size
        values, taken_over, failures = self.scripts.collect(report.scripts)
        for name in taken_over:
            self.totals.scripts.pop(name, None)
        self.script_values |= values
        self.stall_detector.note_report(report.watched, now)
        return failures

    def sample(self, table: ProcessTable, now: float, settings: NodeSettings) -> Sample:
        self.family = {self.job, *table.family(self.job, self.family)}
        measured = self._with_rates(self._read(), now)
        if self.rate_base_at == now:
            may_stall = settings.stall_seconds and measured.get(Series.CPU_CORES, 0) <= settings.stall_cores
            self.stall_detector.note_sample(measured, self._wakeups(table) if may_stall else None, now, settings)
        was_stalled, self.stalled = self.stalled, self.stall_detector.is_stalled(settings)
        self.totals.ever_stalled |= self.stalled
        self.sampled_at = now
        return self._make_sample(time.time(), measured, force_summary=self.stalled != was_stalled)

    def finish(self, now: float, oom_kills: OomKillCounter) -> Sample:
        """Takes the last sample just as the process has exited, while what is not removed yet has its last counts."""
        # Before the cgroup goes, or a kill that is read in it now would pass for that of the next job to end.
        oom_kills.poll(now)
        # Once the process has been waited for, what is left of its tree is not the whole.
        is_readable = self.cgroup or ((stat := stat_of(self.job.pid)) and stat.process == self.job)
        measured = self._with_rates(self._read(), now) if is_readable else {}
        for series in _GONE_WITH_THE_JOB:
            measured.pop(series, None)
        if self.cgroup and Series.OOM_KILLS not in measured:
            kills = oom_kills.kills_in_removed(self.cgroup, now)
            measured |= {} if kills is None else {Series.OOM_KILLS: kills}
        self.ended, self.sampled_at = True, now
        return self._make_sample(time.time(), measured, force_summary=True)

    def finish_unseen(self) -> Sample:
        """Ends the run where it was last seen, for a job that went while the agent was stopped."""
        self.ended = True
        return self._make_sample(self.totals.last_time, {}, force_summary=True)

    def _wakeups(self, table: ProcessTable) -> int | None:
        """None if the starter has long run something else too, such as a user's ssh session or a file transfer."""
        earlier = self.siblings
        self.siblings = {each.process for each in children_of(self.starter.process, table)} - {self.job}
        if earlier & self.siblings:
            return None
        return wakeups_of(self.cgroup.pids() if self.cgroup else (each.pid for each in self.family))

    def _holds_an_older_job(self, cgroup: Cgroup) -> bool:
        """A process that could not be killed keeps the slot's cgroup, and an earlier job's counts with it."""
        return any(stat.process.started < self.starter.process.started for stat in map(stat_of, cgroup.pids()) if stat)

    def _read(self) -> ResourceReading:
        if not self.is_measurable:
            return ResourceReading({}, {})
        return self.cgroup.read() if self.cgroup else ResourceReading(self.tree.read(self.family), {})

    def _with_rates(self, reading: ResourceReading, now: float) -> dict[str, float]:
        values, spent = reading.values, dict(reading.waited)
        if Series.CPU_SECONDS in values:
            spent[Series.CPU_CORES] = values[Series.CPU_SECONDS]
        if (seconds := now - self.rate_base_at) >= _SHORTEST_RATE_SECONDS or not self.rate_base:
            for name in spent.keys() & self.rate_base.keys():
                rate = round(max(spent[name] - self.rate_base[name], 0) / seconds, 4)
                values[name] = rate if name == Series.CPU_CORES else min(rate, 1)
            self.rate_base, self.rate_base_at = spent, now
        return values

    def _make_sample(self, when: float, measured: dict[str, float], *, force_summary: bool) -> Sample:
        assert self.run is not None
        values = {str(name): float(value) for name, value in (self.reported | measured).items()}
        for name in values.keys() & {*_COUNTERS, Series.MEMORY_PEAK_BYTES}:
            earlier = self.totals.series.get(name)
            values[name] = max(values[name] + self.earlier_counters.get(name, 0), earlier.peak if earlier else 0)
        script_values, self.script_values, self.reported = self.script_values, {}, {}
        when = self.totals.add(when, values, script_values)
        has_summary = force_summary or self.totals.is_due()
        return Sample(
            id=self.run.id,
            run_start_time=self.run.start_time,
            time=when,
            host=self.run.host,
            slot=self.run.slot,
            owner=self.run.owner,
            values=values,
            script_values=script_values,
            stalled=self.stalled,
            summary=self.totals.summarise(self.scripts.problems, final=self.ended) if has_summary else None,
        )
