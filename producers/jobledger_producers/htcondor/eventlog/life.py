"""What each event of the log does to one job."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor import failures, holds
from jobledger_producers.htcondor.ads import JobAd, sendable_ad
from jobledger_producers.htcondor.attributes import Attribute
from jobledger_producers.htcondor.eventlog import runs
from jobledger_producers.htcondor.eventlog.details import Details
from jobledger_producers.htcondor.eventlog.parsing import Kind, LogEvent
from jobledger_producers.htcondor.eventlog.runs import Node
from jobledger_producers.htcondor.outcomes import Exit
from jobledger_schemas.events import (
    Ad,
    EarlierRuns,
    End,
    Finished,
    Held,
    Hold,
    Job,
    JobEvent,
    Position,
    Released,
    Run,
    RunEnded,
    RunStarted,
    Status,
    Submitted,
    Updated,
)
from jobledger_schemas.terms import Flag, Outcome, RunEnding, State

_RUNS_KEPT = 20
# An eviction and the hold or removal that caused it are logged as two events, this close together.
_SAME_CAUSE_SECONDS = 5
_MOST_DETAIL = 2**16


class TrackedJob(Struct, omit_defaults=True):
    job: Job
    # The time of its latest change, and how many there have been.
    time: int
    changes: int = 0
    # The latest ones, and the totals of those before.
    runs: list[Run] = field(default_factory=list)
    forgotten: EarlierRuns | None = None
    nodes: dict[int, Node] = field(default_factory=dict)
    # The last run was closed by an event without usage, which an eviction may yet bring.
    awaits_usage: bool = False
    holds: int = 0
    latest_holds: tuple[Hold, ...] = ()
    held: bool = False
    # It was released before its run had stopped for the hold.
    stopping: bool = False
    end: End | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    updates: int = 0
    # How often DAGMan had given its node counts.
    reports: int = 0

    @property
    def attempt(self) -> int:
        return self.runs[-1].attempt if self.runs else 0

    @property
    def is_running(self) -> bool:
        return bool(self.runs) and self.runs[-1].ended is None

    @property
    def state(self) -> State:
        if self.end:
            return State.FINISHED
        return State.RUNNING if self.is_running else State.HELD if self.held else State.IDLE

    def ad(self) -> JobAd:
        cluster, proc = map(int, self.job.job_id.split("."))
        return JobAd(cluster, proc, self.attributes, {}, {})

    def common_fields(self, now: float) -> tuple[Job, Status, Position, bool, float]:
        # Nothing here depends on the file, so two logs of one job compare. At a tie, the one that knows more wins.
        dag = self.job.dag
        of_its_dag = dag.manager + bool(dag.parent) + bool(dag.root) + self.reports if dag else 0
        detail = min(2 * (self.updates + of_its_dag) + (self.job.owner is not None), _MOST_DETAIL - 1)
        position = Position("event_log", 0, self.time, self.changes * _MOST_DETAIL + detail)
        return self.job, Status(self.state, self.time, self.attempt, self.holds), position, True, now


class Step:
    """One event of the log, applied to its job. What that gives is in `events`."""

    def __init__(self, tracked: TrackedJob, event: LogEvent, details: Details, now: float) -> None:
        self.events: list[JobEvent] = []
        self._tracked = tracked
        self._event = event
        self._details = details
        self._now = now

    def apply(self) -> None:
        tracked, event = self._tracked, self._event
        match event.kind:
            case Kind.SUBMIT:
                self._say(Submitted)
            case Kind.AD_INFORMATION:
                tracked.updates += 1
                self.events.append(Updated(*tracked.common_fields(self._now), ad=self._ad()))
            case Kind.EVICTED:
                self._evicted()
            case Kind.EXECUTE | Kind.NODE_EXECUTE if not (tracked.end and tracked.end.outcome is Outcome.REMOVED):
                self._executing()
            case _ if tracked.end:
                # A termination is repeated after a crash, and a completed job is aborted to take it off the queue.
                pass
            case Kind.TERMINATED:
                self._terminated()
            case Kind.ABORTED:
                self._aborted()
            case Kind.HELD:
                self._held()
            case Kind.RELEASED:
                self._released()
            case _ if tracked.is_running:
                self._while_running()

    def abandon(self) -> None:
        """Another job has taken this one's number, so nothing more will be heard of it."""
        if self._tracked.is_running:
            self._stop(Exit(RunEnding.UNKNOWN), None)
        self._finish(End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,)))

    def _executing(self) -> None:
        tracked, event = self._tracked, self._event
        node = Node(event.execute_host(), event.allocation())
        if tracked.is_running:
            last = tracked.runs[-1]
            if event.kind is Kind.EXECUTE and last.start_time == event.time and node.host in (None, *last.hosts):
                return
            # A shadow that is killed logs nothing.
            self._stop(Exit(RunEnding.LOST), None)
        if event.kind is Kind.NODE_EXECUTE:
            # The run itself is logged once all of its nodes have started.
            tracked.nodes[int(event.entry.heading["node"])] = node
            return
        self._begin([tracked.nodes[number] for number in sorted(tracked.nodes)] or [node])
        starts_a_dag = tracked.job.dag and tracked.job.dag.manager
        self._say(RunStarted, run=tracked.runs[-1], earlier=self._earlier(), ad=self._ad() if starts_a_dag else None)

    def _while_running(self) -> None:
        tracked, event = self._tracked, self._event
        match event.kind:
            case Kind.IMAGE_SIZE:
                tracked.runs[-1] = runs.with_memory(tracked.runs[-1], event)
            case Kind.NODE_TERMINATED if node := tracked.nodes.get(int(event.entry.heading["node"])):
                node.slot, node.cpu_seconds = node.slot or event.allocation(), event.cpu_seconds()
            case Kind.EXECUTABLE_ERROR:
                self._stop(Exit(RunEnding.NOT_STARTED), event.time)
            case Kind.SHADOW_EXCEPTION:
                self._stop(Exit(RunEnding.LOST), event.time)
            case Kind.RECONNECT_FAILED:
                # The program stopped at some point of an outage that may have been long.
                self._stop(Exit(RunEnding.LOST), None)

    def _evicted(self) -> None:
        tracked, event = self._tracked, self._event
        requeued = runs.own_exit(event) if event.integer("terminatedandrequeued") else None
        if tracked.is_running:
            cause = Exit(RunEnding.HELD if tracked.stopping else RunEnding.EVICTED)
            self._stop(requeued or cause, event.time, usage=True)
        elif tracked.awaits_usage and (tracked.end or tracked.held or self._follows_at_once()):
            tracked.runs[-1], tracked.awaits_usage = self._with_usage(tracked.runs[-1], []), False
            self._say_run_ended()
        elif not tracked.end and not (tracked.runs and tracked.runs[-1].end_time == event.time):
            # It had a slot but never executed, as when its input cannot be sent.
            self._begin([])
            self._stop(requeued or Exit(RunEnding.NOT_STARTED), None, usage=True)

    def _terminated(self) -> None:
        tracked, event = self._tracked, self._event
        exit_ = runs.own_exit(event)
        tracked.job = replace(tracked.job, request=event.resources("request") or tracked.job.request)
        if tracked.is_running:
            self._stop(exit_, event.time, usage=True, requeued=False)
        elif event.cpu_seconds() or event.allocation():
            # Its start is not in the log. Without any usage, it is a noop job, which never runs.
            self._begin([])
            self._stop(exit_, None, usage=True, requeued=False)
        good = exit_.ended is RunEnding.EXITED and exit_.code == (tracked.ad().integer("jobsuccessexitcode") or 0)
        # A noop job's 0 is no program's exit code.
        code = exit_.code if tracked.runs else exit_.code or None
        self._finish(End(Outcome.SUCCEEDED if good else Outcome.FAILED, event.time, code, exit_.signal))

    def _aborted(self) -> None:
        tracked, words = self._tracked, self._event.text("reason")
        self._interrupt(RunEnding.REMOVED)
        kind = failures.of_removal(words, holds.class_of(tracked.latest_holds, tracked.holds) if tracked.held else None)
        reason = self._details.sendable("removereason", words)
        self._finish(End(Outcome.REMOVED, self._event.time, reason=reason, failure_class=kind))

    def _held(self) -> None:
        tracked, event = self._tracked, self._event
        reason = event.text("holdreason")
        tracked.holds += tracked.state is not State.HELD
        tracked.held = True
        self._interrupt(RunEnding.EXITED if tracked.is_running and "OnExitHold" in (reason or "") else RunEnding.HELD)
        code, subcode = event.integer("holdreasoncode"), event.integer("holdreasonsubcode")
        # Old logs have no codes, for which the reader gives 0.
        if not code:
            code = subcode = None
        kind = failures.of_hold(code, subcode, reason, tracked.ad().text("cmd"))
        hold = Hold(tracked.holds, event.time, code, subcode, self._details.sendable("holdreason", reason), kind)
        tracked.latest_holds = holds.with_hold(tracked.latest_holds, hold)
        self._say(Held, hold=hold, ad=self._ad())

    def _released(self) -> None:
        tracked = self._tracked
        if not tracked.held:
            # A hold is not logged if the job is submitted on hold, or is released before its run has stopped.
            tracked.holds += 1
            tracked.stopping = tracked.is_running
        tracked.held = False
        self._say(Released)
        tracked.latest_holds = holds.with_release(tracked.latest_holds, tracked.holds, tracked.time)

    def _interrupt(self, ending: RunEnding) -> None:
        tracked = self._tracked
        if tracked.is_running:
            self._stop(Exit(ending), self._event.time, requeued=ending is not RunEnding.REMOVED)
        elif tracked.runs and tracked.runs[-1].ended is RunEnding.EVICTED and self._follows_at_once():
            tracked.runs[-1] = replace(tracked.runs[-1], ended=ending)
            self._say_run_ended(requeued=ending is not RunEnding.REMOVED)

    def _follows_at_once(self) -> bool:
        return self._event.time - (self._tracked.runs[-1].end_time or self._tracked.time) <= _SAME_CAUSE_SECONDS

    def _begin(self, nodes: list[Node]) -> None:
        tracked = self._tracked
        tracked.runs.append(runs.started(self._event.time, tracked.attempt + 1, nodes))
        tracked.forgotten = runs.totals(tracked.forgotten, tracked.runs[:-_RUNS_KEPT])
        del tracked.runs[:-_RUNS_KEPT]
        tracked.end = None

    def _stop(self, exit_: Exit, time: int | None, *, usage: bool = False, requeued: bool = True) -> None:
        tracked = self._tracked
        run = runs.stopped(tracked.runs[-1], exit_, time)
        tracked.runs[-1] = self._with_usage(run, list(tracked.nodes.values())) if usage else run
        tracked.nodes, tracked.stopping, tracked.awaits_usage = {}, False, not usage
        self._say_run_ended(requeued=requeued)

    def _finish(self, end: End) -> None:
        tracked = self._tracked
        tracked.end, tracked.held = end, False
        known = tracked.latest_holds
        self._say(Finished, end=end, runs=tuple(tracked.runs), earlier=self._earlier(), ad=self._ad(), holds=known)

    def _with_usage(self, run: Run, nodes: list[Node]) -> Run:
        tracked = self._tracked
        run = runs.with_usage(run, self._event, nodes)
        return runs.with_transfers(run, self._event, tracked.runs[:-1], tracked.forgotten)

    def _say_run_ended(self, *, requeued: bool = True) -> None:
        tracked = self._tracked
        requeued = requeued and not tracked.end
        self._say(RunEnded, run=tracked.runs[-1], earlier=self._earlier(), requeued=requeued, ad=self._ad())

    def _say(self, kind: type[JobEvent], **fields: Any) -> None:
        tracked = self._tracked
        tracked.time = max(tracked.time, self._event.time)
        tracked.changes += 1
        self.events.append(kind(*tracked.common_fields(self._now), **fields))

    def _earlier(self) -> EarlierRuns | None:
        return runs.totals(self._tracked.forgotten, self._tracked.runs[:-1])

    def _ad(self) -> Ad | None:
        tracked = self._tracked
        return sendable_ad(tracked.ad(), finished=tracked.end is not None)[0] if tracked.attributes else None
