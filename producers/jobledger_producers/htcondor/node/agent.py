"""The node agent: it takes jobs up when their hooks call, and samples them until their processes exit."""

import logging
import os
import selectors
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.hook.auth import Refusal, claim_in, vouch
from jobledger_producers.htcondor.node.hook.server import Call, HookServer
from jobledger_producers.htcondor.node.hook.startd_lookup import StartdLookup
from jobledger_producers.htcondor.node.measure.exits import Exits
from jobledger_producers.htcondor.node.measure.oom import OomKills
from jobledger_producers.htcondor.node.measure.procfs import Process, ProcessTable, is_running, stat_of
from jobledger_producers.htcondor.node.measure.traffic import Traffic
from jobledger_producers.htcondor.node.metrics import NodeMetrics
from jobledger_producers.htcondor.node.protocol import Hello, Report
from jobledger_producers.htcondor.node.runs import chirp
from jobledger_producers.htcondor.node.runs.monitor import Watch
from jobledger_producers.htcondor.node.runs.stalls import Quiet
from jobledger_producers.htcondor.node.settings import USER_SCRIPT, NodeSettings
from jobledger_producers.htcondor.node.startd import Slot
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Sample

_log = logging.getLogger(__name__)

_TICK_SECONDS = 1
# How long a starter whose claim was false must wait before the startd is asked about it again.
_DISBELIEF_SECONDS = 60


class Agent:
    """It works in a thread of its own. Another thread holds `lock` to use `watches` or `take_up`."""

    def __init__(
        self,
        settings: NodeSettings,
        busy_slots: Callable[[], list[Slot]],
        cgroup_root: Path,
        emit: Callable[[Sample], None],
    ) -> None:
        self._settings, self._cgroup_root, self._emit = settings, cgroup_root, emit
        self.lock, self.metrics, self.stats = threading.Lock(), NodeMetrics(), SourceStats()
        # By starter. One that has ended stays as long as its starter, which may begin the job again.
        self.watches: dict[Process, Watch] = {}
        self._disbelieved: dict[Process, float] = {}
        self._table, self._oom_kills, self._traffic = ProcessTable(), OomKills(), Traffic()
        self._table_at = self._tick_due = 0.0
        self._round_due = time.monotonic() + settings.interval_seconds
        self._selector = selectors.DefaultSelector()
        self._door = HookServer(settings.socket_path, self._selector, self._answer, self._count_refusal)
        self._exits = Exits(self._selector)
        self._bell, self._bell_pull = os.pipe()
        self._selector.register(self._bell, selectors.EVENT_READ, self._on_bell)
        self._vouching = StartdLookup(busy_slots, self._ring, self.metrics)
        self._stopping = self._has_warned_of_scripts = False
        self._thread = threading.Thread(target=self._work, name="node agent", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """The watches stay as they are, to be saved."""
        if not self._stopping:
            self._stopping = True
            self._ring()
            self._thread.join()
            self._door.close()
            self._exits.close()
            self._selector.close()

    def take_up(self, saved: Iterable[Watch], *, same_boot: bool) -> None:
        for watch in saved:
            if same_boot and is_running(watch.starter.process):
                if newer := self.watches.get(watch.starter.process):
                    self._exits.forget(newer.job)
                self.watches[watch.starter.process] = watch
            if watch.ended:
                continue
            if same_boot and is_running(watch.job):
                self.watches[watch.starter.process] = watch
                # While the agent was away, the job may have been suspended.
                watch.quiet.since = time.monotonic()
                self._follow(watch)
            elif watch.identity:
                self._send(watch, watch.finish_unseen)
            else:
                self.watches.pop(watch.starter.process, None)
        self._round_due = 0

    def _ring(self) -> None:
        os.write(self._bell_pull, b".")

    def _on_bell(self, now: float) -> None:
        os.read(self._bell, 1024)
        for watch, slots in self._vouching.answers(now):
            self._confirm(watch, slots, now)

    def _work(self) -> None:
        while not self._stopping:
            due = min(self._tick_due, self._round_due, self._door.reopens_at or self._tick_due)
            ready = self._selector.select(max(due - time.monotonic(), 0))
            with self.lock:
                for handle in (*(key.data for key, _ in ready), self._keep_time):
                    try:
                        handle(time.monotonic())
                    except Exception as error:
                        self.stats.note_failed_job("on this node", error)

    def _keep_time(self, now: float) -> None:
        self._door.reopen_if_due(now)
        if now >= self._round_due:
            late = now - self._round_due
            self._round_due = now + self._settings.interval_seconds - (late if late < _TICK_SECONDS / 2 else 0)
            self._sample_all(now)
        if now >= self._tick_due:
            self._tick_due = now + _TICK_SECONDS
            self._door.remove_read_input(now)
            self._exits.poll(now)
            self._oom_kills.look(now)
            self._take_stock(now)

    def _take_stock(self, now: float) -> None:
        running = [watch for watch in self.watches.values() if not watch.ended]
        waiting = [watch for watch in running if watch.identity is None]
        self._vouching.ask_if_due(waiting, now)
        self.metrics.jobs, self.metrics.unconfirmed_jobs = len(running) - len(waiting), len(waiting)
        self.metrics.stalled_jobs = sum(watch.stalled for watch in running)

    def _sample_all(self, now: float) -> None:
        """All at once, so that one look over the node's processes serves every job."""
        self._disbelieved = {starter: until for starter, until in self._disbelieved.items() if until > now}
        for starter, watch in list(self.watches.items()):
            if watch.ended:
                if not is_running(starter):
                    del self.watches[starter]
            elif watch.identity and now - watch.sampled_at >= self._settings.interval_seconds / 2:
                self._sample(watch, now)

    def _sample(self, watch: Watch, now: float) -> None:
        table = self._fresh_table(now)
        self._send(watch, lambda: watch.sample(table, time.monotonic(), self._settings))

    def _fresh_table(self, now: float) -> ProcessTable:
        if now - self._table_at > _TICK_SECONDS / 4:
            self._table_at = now
            self._table.refresh()
        return self._table

    def _send(self, watch: Watch, take: Callable[[], Sample]) -> None:
        try:
            sample = take()
        except Exception as error:
            self.stats.note_failed_job(f"in {watch.starter.slot}", error)
        else:
            self.metrics.samples += 1
            self._emit(sample)

    def _follow(self, watch: Watch) -> None:
        self._exits.follow(watch.job, partial(self._on_exit, watch))
        if watch.cgroup:
            self._oom_kills.follow(watch.cgroup)

    def _on_exit(self, watch: Watch, now: float) -> None:
        if watch.identity is None:
            del self.watches[watch.starter.process]
        else:
            self._send(watch, lambda: watch.finish(now, self._oom_kills))

    def _confirm(self, watch: Watch, slots: list[Slot], now: float) -> None:
        # While the starter lives, the slot cannot have gone on to another job.
        if self.watches.get(watch.starter.process) is not watch or not is_running(watch.starter.process):
            return
        watch.identity = vouch(watch.claim, watch.starter.slot, slots, self._settings.schedd_names)
        if watch.identity:
            self.stats.jobs += 1
            self._sample(watch, now)
        elif is_running(watch.job):
            _log.warning("Not sampling %s: the startd does not vouch for its job's id", watch.starter.slot)
            self._count_refusal(Refusal.NOT_ITS_JOB)
            self._exits.forget(watch.job)
            del self.watches[watch.starter.process]
            self._disbelieved[watch.starter.process] = now + _DISBELIEF_SECONDS

    def _count_refusal(self, reason: Refusal) -> None:
        self.metrics.refusals[reason] += 1

    def _answer(self, call: Call, message: Hello | Report, now: float) -> bytes | Refusal:
        return self._on_hello(call, message, now) if isinstance(message, Hello) else self._on_report(call, message, now)

    def _on_hello(self, call: Call, hello: Hello, now: float) -> bytes | Refusal:
        starter, claim, pid = call.starter.process, claim_in(hello), hello.number("jobpid")
        if claim is None or not pid:
            return Refusal.UNREADABLE
        job, watch = stat_of(int(pid)), self.watches.get(starter)
        if job is None or job.is_zombie:
            # The starter calls once more as the job ends.
            return protocol.farewell({})
        if job.parent != starter.pid or self._disbelieved.get(starter, 0) > now or (watch and watch.claim != claim):
            return Refusal.NOT_ITS_JOB
        if watch and watch.ended and now - watch.sampled_at < self._settings.interval_seconds:
            # Each end rewrites the job's record, so a job may not end more often than it is sampled.
            return protocol.farewell({})
        if watch is None or watch.ended:
            watch = self.watches[starter] = watch or Watch(call.starter, claim, job.process, Quiet(now))
            watch.attach(job.process, self._cgroup_root, self._fresh_table(now))
            self._follow(watch)
            self._take_stock(now)
        self.metrics.hook_calls += 1
        watch.note_hello(hello, job.name, now, self._settings)
        call.may_bring_scripts = watch.take_script_turn(now, self._settings)
        may_stall = self._settings.stall_seconds > 0 and not watch.quiet.uses_cpu
        return protocol.orders(watch.pids_for_hook(), run_scripts=call.may_bring_scripts, list_sockets=may_stall)

    def _on_report(self, call: Call, report: Report, now: float) -> bytes | Refusal:
        watch = self.watches.get(call.starter.process)
        if report.scripts and not call.may_bring_scripts:
            return Refusal.UNREADABLE
        if watch is None or watch.ended or call.hello is None:
            return protocol.farewell({})
        self._warn_of_unwanted_script(report)
        tcp_bytes = None if report.sockets is None else self._traffic.of(report.sockets, now)
        self.metrics.script_failures += watch.note_report(report, tcp_bytes, now, self._settings)
        if watch.identity is None:
            return protocol.farewell({})
        # The hook's next call is minutes away, so it leaves with a verdict on the present.
        if watch.quiet.would_have_lasted(self._settings) != watch.stalled:
            self._sample(watch, now)
        attributes = chirp.stall_attributes(watch, ad_says_stalled=call.hello.value(chirp.STALLED.lower()) is True)
        return protocol.farewell(attributes | (chirp.summary_attributes(watch) if self._settings.chirp_summary else {}))

    def _warn_of_unwanted_script(self, report: Report) -> None:
        """The hook goes by the settings that it was written with."""
        was_run = USER_SCRIPT in report.scripts and report.scripts[USER_SCRIPT].ending != "forbidden"
        if was_run and not (self._settings.user_scripts or self._has_warned_of_scripts):
            self._has_warned_of_scripts = True
            _log.warning("The hook runs users' scripts, though user_scripts is false. Run `jobledger hook htcondor`.")
