"""The node agent finds the running jobs in /proc, asks the startd whose they are, and samples them until they end."""

import logging
import os
import selectors
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.hook.server import HookCall, HookServer
from jobledger_producers.htcondor.node.measure.exits import ExitWatcher
from jobledger_producers.htcondor.node.measure.oom import OomKillCounter
from jobledger_producers.htcondor.node.measure.procfs import Process, ProcessTable, is_running, stat_of
from jobledger_producers.htcondor.node.metrics import NodeMetrics
from jobledger_producers.htcondor.node.protocol import Hello, HookReport, Refusal
from jobledger_producers.htcondor.node.runs import chirp
from jobledger_producers.htcondor.node.runs.monitor import RunMonitor
from jobledger_producers.htcondor.node.runs.stalls import StallDetector
from jobledger_producers.htcondor.node.settings import USER_SCRIPT, NodeSettings
from jobledger_producers.htcondor.node.stall_rules import StallList
from jobledger_producers.htcondor.node.startd import StartdAnswer
from jobledger_producers.htcondor.node.starters import STARTD, STARTER, Starter, daemon_at, job_of, starter_at
from jobledger_producers.source import SourceStats
from jobledger_runtime.service.logs import OutageLog
from jobledger_schemas.events import Sample
from jobledger_schemas.terms import Series

_log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_TICK_SECONDS = 1
_MAX_PAUSE_SECONDS = 60


class NodeAgent:
    """Samples the jobs of one worker node and serves any hooks, in threads of its own. Hold `lock` to use it."""

    def __init__(
        self,
        settings: NodeSettings,
        ask_startd: Callable[[], StartdAnswer],
        cgroup_root: Path,
        emit: Callable[[Sample], None],
    ) -> None:
        self._settings, self._cgroup_root, self._emit = settings, cgroup_root, emit
        self.lock, self.metrics, self.stats = threading.Lock(), NodeMetrics(), SourceStats()
        # By starter. One that has ended stays as long as its starter, which may begin the job again.
        self.monitors: dict[Process, RunMonitor] = {}
        # The starters of another startd, of data slots, and of jobs that have no id.
        self._ignored: set[Process] = set()
        self._table, self._oom_kills = ProcessTable(), OomKillCounter()
        self._table_at = self._tick_due = 0.0
        self._sampling_due = time.monotonic() + _TICK_SECONDS
        self._selector = selectors.DefaultSelector()
        self._exits = ExitWatcher(self._selector)
        self._has_questions = threading.Event()
        self._stopping = self._has_warned_of_scripts = False
        self._server = self._stall_list = None
        folder = settings.socket_path.parent
        if settings.socket or os.access(folder if folder.exists() else folder.parent, os.W_OK):
            self._server = HookServer(settings.socket_path, self._reply_to, self.metrics.refusals)
            self._stall_list = StallList(settings.stalls_path)
        else:
            _log.info("This account cannot write in %s, so neither the hook nor a stall rule will work", folder)
        threading.Thread(target=self._run_loop, name="node agent", daemon=True).start()
        threading.Thread(target=self._keep_asking, args=(ask_startd,), name="startd queries", daemon=True).start()

    def close(self) -> None:
        """Stops the threads. The monitors stay as they are, to be saved."""
        with self.lock:
            if self._server and self._stall_list and not self._stopping:
                self._stall_list.update([])
                self._server.close()
            self._stopping = True
        self._has_questions.set()

    def resume(self, saved: Iterable[RunMonitor], *, same_boot: bool) -> None:
        """Goes on with the monitors of a checkpoint, and ends those whose jobs are gone."""
        for monitor in saved:
            if same_boot and is_running(monitor.starter.process):
                if newer := self.monitors.get(monitor.starter.process):
                    self._exits.forget(newer.job)
                self.monitors[monitor.starter.process] = monitor
            if monitor.ended:
                continue
            if same_boot and is_running(monitor.job):
                self.monitors[monitor.starter.process] = monitor
                # While the agent was stopped, the job may have been suspended.
                monitor.stall_detector.active_at = time.monotonic()
                self._follow(monitor)
            elif monitor.run:
                self._send(monitor, monitor.finish_unseen)
            else:
                self.monitors.pop(monitor.starter.process, None)
        self._sampling_due = 0

    def _run_loop(self) -> None:
        while not self._stopping:
            ready = self._selector.select(max(min(self._tick_due, self._sampling_due) - time.monotonic(), 0))
            for handle in (*(key.data for key, _ in ready), self._run_timers):
                self._with_lock(handle)
        self._exits.close()
        self._selector.close()

    def _with_lock(self, handle: Callable[[float], _Result]) -> _Result | None:
        with self.lock:
            try:
                return None if self._stopping else handle(time.monotonic())
            except Exception as error:
                self.stats.note_failed_job("on this node", error)
                return None

    def _keep_asking(self, ask_startd: Callable[[], StartdAnswer]) -> None:
        """Asks about all jobs at once, and ever less often while that fails. Sampling never waits for it."""
        outage, pause = OutageLog("the startd"), _TICK_SECONDS
        while self._has_questions.wait() and not self._stopping:
            self._has_questions.clear()
            # An answer says nothing of a job that came after the query.
            if not (asked_about := self._with_lock(lambda _: self._running())):
                continue
            self.metrics.startd_queries += 1
            try:
                answer = ask_startd()
            except Exception as error:
                self.metrics.startd_failures += 1
                outage.report(error)
                self._has_questions.set()
                time.sleep(pause := min(pause * 2, _MAX_PAUSE_SECONDS))
                continue
            outage.clear()
            for monitor in asked_about:
                self._with_lock(partial(self._note_answer, monitor, answer))
            time.sleep((pause := _TICK_SECONDS) / 2)

    def _running(self) -> list[RunMonitor]:
        return [monitor for monitor in self.monitors.values() if not monitor.ended]

    def _run_timers(self, now: float) -> None:
        if now >= self._sampling_due:
            late = now - self._sampling_due
            self._sampling_due = now + self._settings.interval_seconds - (late if late < _TICK_SECONDS / 2 else 0)
            self._sample_all(now)
            self._find_jobs(now)
            self._has_questions.set()
        if now >= self._tick_due:
            self._tick_due = now + _TICK_SECONDS
            self._exits.poll(now)
            self._oom_kills.poll(now)
            running = self._running()
            stalled = [each for each in running if each.stalled and each.stall_detector.is_stalled(self._settings)]
            if self._stall_list:
                self._stall_list.update(stalled)
            waiting = sum(monitor.run is None for monitor in running)
            self.metrics.jobs, self.metrics.unconfirmed_jobs = len(running) - waiting, waiting
            self.metrics.stalled_jobs = len(stalled)
            self.metrics.loop_health.beat()

    def _sample_all(self, now: float) -> None:
        """Samples every job at once, so that one scan of the node's processes serves them all."""
        for starter, monitor in list(self.monitors.items()):
            if monitor.ended:
                if not is_running(starter):
                    del self.monitors[starter]
            elif monitor.run and now - monitor.sampled_at >= self._settings.interval_seconds / 2:
                self._sample(monitor, now)

    def _find_jobs(self, now: float) -> None:
        table = self._fresh_table(now)
        starters = table.named(STARTER)
        self._ignored.intersection_update(starters)
        for process in starters:
            monitor = self.monitors.get(process)
            if process in self._ignored or (monitor and not monitor.ended):
                continue
            if (starter := starter_at(process.pid)) and (job := job_of(starter.process, table)):
                self._take_up(starter, job, now)

    def _take_up(self, starter: Starter, job: Process, now: float) -> RunMonitor:
        """Begins to follow the starter's job. It is sampled when the startd has answered."""
        monitor = self.monitors.setdefault(starter.process, RunMonitor(starter, job, StallDetector(now)))
        monitor.attach(job, self._cgroup_root, self._fresh_table(now))
        self._follow(monitor)
        self._has_questions.set()
        return monitor

    def _sample(self, monitor: RunMonitor, now: float) -> None:
        table = self._fresh_table(now)
        self._send(monitor, lambda: monitor.sample(table, time.monotonic(), self._settings))

    def _fresh_table(self, now: float) -> ProcessTable:
        if now - self._table_at > _TICK_SECONDS / 4:
            self._table_at = now
            self._table.refresh()
        return self._table

    def _send(self, monitor: RunMonitor, make_sample: Callable[[], Sample]) -> None:
        try:
            sample = make_sample()
        except Exception as error:
            self.stats.note_failed_job(f"in {monitor.starter.slot}", error)
        else:
            self.metrics.samples += 1
            self._emit(sample)

    def _follow(self, monitor: RunMonitor) -> None:
        self._exits.follow(monitor.job, partial(self._on_exit, monitor))
        if monitor.cgroup:
            self._oom_kills.follow(monitor.cgroup)

    def _on_exit(self, monitor: RunMonitor, now: float) -> None:
        if monitor.run is None:
            del self.monitors[monitor.starter.process]
        else:
            self._send(monitor, lambda: monitor.finish(now, self._oom_kills))

    def _note_answer(self, monitor: RunMonitor, answer: StartdAnswer, now: float) -> None:
        # The starter lived before the query and lives after it, so the slot cannot have been another job's.
        starter = monitor.starter.process
        stat = stat_of(starter.pid)
        if self.monitors.get(starter) is not monitor or monitor.ended or not stat or not is_running(starter):
            return
        slot = answer.slot_named(monitor.starter.slot)
        # A startd in a container gives a pid that means nothing here.
        if (stat.parent != answer.pid and daemon_at(answer.pid, STARTD)) or (slot and slot.is_data_slot):
            self._ignore(monitor, now)
        elif slot and monitor.run:
            monitor.note_slot(slot, now, self._settings)
        elif slot and (run := slot.run(self._settings.schedd_names)):
            monitor.run = run
            self.stats.jobs += 1
            monitor.note_slot(slot, now, self._settings)
            self._sample(monitor, now)
        elif slot:
            _log.warning("Not sampling %s: its GlobalJobId has no time. Add QDate to STARTD_JOB_ATTRS.", slot.name)
            self._ignore(monitor, now)

    def _ignore(self, monitor: RunMonitor, now: float) -> None:
        self._ignored.add(monitor.starter.process)
        self._exits.forget(monitor.job)
        self._on_exit(monitor, now)

    def _reply_to(self, call: HookCall, message: Hello | HookReport) -> bytes | Refusal:
        if isinstance(message, Hello):
            call.hello = message
            return self._with_lock(partial(self._on_hello, call, message)) or protocol.final_reply({})
        return self._with_lock(partial(self._on_report, call, message)) or protocol.final_reply({})

    def _on_hello(self, call: HookCall, hello: Hello, now: float) -> bytes | Refusal:
        starter, pid = call.starter.process, hello.value("jobpid")
        if not isinstance(pid, int):
            return Refusal.UNREADABLE
        job, monitor = stat_of(pid), self.monitors.get(starter)
        if job is None or job.is_zombie:
            # The starter calls once more as the job ends.
            return protocol.final_reply({})
        if job.parent != starter.pid or starter in self._ignored:
            return Refusal.NOT_ITS_JOB
        if monitor and monitor.ended and now - monitor.sampled_at < self._settings.interval_seconds:
            # Each end rewrites the job's record, so a job may not end more often than it is sampled.
            return protocol.final_reply({})
        if monitor is None or monitor.ended:
            monitor = self._take_up(call.starter, job.process, now)
        self.metrics.hook_calls += 1
        # The starter has just measured it, and the slot's ad cannot show that unless it has changed.
        if isinstance(kilobytes := hello.value("diskusage"), int) and 0 <= kilobytes < 2**53:
            monitor.reported[Series.SCRATCH_BYTES.value] = kilobytes * 1024
        call.may_report_scripts = monitor.start_scripts_if_due(now, self._settings)
        return protocol.instructions(run_scripts=call.may_report_scripts)

    def _on_report(self, call: HookCall, report: HookReport, now: float) -> bytes | Refusal:
        monitor = self.monitors.get(call.starter.process)
        if report.scripts and not call.may_report_scripts:
            return Refusal.UNREADABLE
        if monitor is None or monitor.ended or call.hello is None:
            return protocol.final_reply({})
        self._warn_of_unwanted_script(report)
        self.metrics.script_failures += monitor.note_report(report, now)
        if monitor.run is None:
            return protocol.final_reply({})
        # The hook will not call again for minutes, so it must chirp whether the job is stalled now.
        if monitor.stall_detector.is_stalled(self._settings) != monitor.stalled:
            self._sample(monitor, now)
        attributes = chirp.stall_attributes(monitor, ad_says_stalled=call.hello.value(chirp.STALLED.lower()) is True)
        return protocol.final_reply(
            attributes | (chirp.summary_attributes(monitor) if self._settings.chirp_summary else {})
        )

    def _warn_of_unwanted_script(self, report: HookReport) -> None:
        """Warns once of a hook that was written with other settings, and so still runs users' scripts."""
        was_run = USER_SCRIPT in report.scripts and report.scripts[USER_SCRIPT].ending != "forbidden"
        if was_run and not (self._settings.user_scripts or self._has_warned_of_scripts):
            self._has_warned_of_scripts = True
            _log.warning("The hook runs users' scripts, though user_scripts is false. Run `jobledger hook htcondor`.")
