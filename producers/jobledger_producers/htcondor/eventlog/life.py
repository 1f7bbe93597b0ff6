"""What each event of the log does to one job."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd, sendable_ad
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.eventlog import copies, runs
from jobledger_producers.htcondor.eventlog.copies import GridCopy
from jobledger_producers.htcondor.eventlog.details import Details, tells_of_start
from jobledger_producers.htcondor.eventlog.parsing import Kind, LogEvent
from jobledger_producers.htcondor.eventlog.runs import Node
from jobledger_producers.htcondor.jobs import failures, holds, outcomes
from jobledger_producers.htcondor.jobs.describe import describe
from jobledger_producers.htcondor.jobs.outcomes import Exit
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
_MAX_DETAIL = 2**16
_BY_ITSELF = (RunEnding.EXITED, RunEnding.SIGNALLED)
# Only a shadow that is in touch with its job writes these.
_SIGNS_OF_LIFE = frozenset({
    Kind.CHECKPOINTED, Kind.IMAGE_SIZE, Kind.SUSPENDED, Kind.UNSUSPENDED, Kind.NODE_TERMINATED, Kind.REMOTE_ERROR,
    Kind.RECONNECTED, Kind.ATTRIBUTE_UPDATE,
})  # fmt: skip
# This disconnection is logged when the schedd is back, however long it was down.
_SCHEDD_RESTARTED = "shadow died"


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
    # Of the open run: its last sign of life, whether that was the loss of its connection, and its last output transfer.
    alive_at: int = 0
    disconnected: bool = False
    sent_output_at: int = 0
    on_grid: bool = False
    grid_copy: GridCopy | None = None
    # All its runs so far are left to its copies.
    only_stands_for_copy: bool = False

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
        detail = min(2 * (self.updates + of_its_dag) + (self.job.owner is not None), _MAX_DETAIL // 2 - 1)
        # Only some logs can tell that a copy is charged in its place.
        detail += _MAX_DETAIL // 2 if self.only_stands_for_copy else 0
        position = Position("event_log", 0, self.time, self.changes * _MAX_DETAIL + detail)
        return self.job, Status(self.state, self.time, self.attempt, self.holds), position, True, now


class Step:
    """One event of the log, applied to its job. What that gives is in `events`."""

    def __init__(
        self, tracked: TrackedJob, event: LogEvent, details: Details, labels: Sequence[str], now: float
    ) -> None:
        self.events: list[JobEvent] = []
        self._tracked = tracked
        self._event = event
        self._details = details
        self._labels = labels
        self._now = now
        self._left_to_copy = False

    def apply(self, *, left_to_copy: bool = False) -> None:
        """`left_to_copy` is whether a run that the event begins is a copy's, which is charged in its place."""
        tracked, event, self._left_to_copy = self._tracked, self._event, left_to_copy
        if not tracked.end and event.has_refused_expression():
            tracked.job = replace(tracked.job, flags=(Flag.EXPRESSION_REFUSED.value,))
        match event.kind:
            case Kind.SUBMIT:
                self._say(Submitted)
            case Kind.AD_INFORMATION:
                self._informed()
            case Kind.GRID_SUBMIT:
                tracked.on_grid, tracked.grid_copy = True, copies.grid_copy(event)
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
            self._stop_unseen(RunEnding.UNKNOWN)
        self._finish(End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,)))

    def _informed(self) -> None:
        tracked, before = self._tracked, self._tracked.job
        attributes = tracked.attributes | self._details.attributes(self._event)
        if attributes == tracked.attributes:
            return
        tracked.attributes = attributes
        tracked.updates += 1
        described = describe(before, tracked.ad(), self._labels, before.request)
        tracked.job = replace(described, dag=before.dag, name=described.name or before.name)
        self.events.append(Updated(*tracked.common_fields(self._now), ad=self._ad()))
        # A run keeps the description that it started under, which the log tells only after the start.
        if tracked.job != before and tracked.is_running and tells_of_start(self._event):
            self.events += self._run_started()

    def _executing(self) -> None:
        tracked, event = self._tracked, self._event
        node = Node(event.execute_host(), event.allocation())
        if tracked.is_running:
            last = tracked.runs[-1]
            if event.kind is Kind.EXECUTE and last.start_time == event.time and node.host in (None, *last.hosts):
                return
            # A shadow that is killed logs nothing.
            self._stop_unseen(RunEnding.LOST)
        if event.kind is Kind.NODE_EXECUTE:
            # The run itself is logged once all of its nodes have started.
            tracked.nodes[int(event.entry.heading["node"])] = node
            return
        self._begin([tracked.nodes[number] for number in sorted(tracked.nodes)] or [node], event.time)
        self._count_change()
        self.events += self._run_started()

    def _while_running(self) -> None:
        tracked, event = self._tracked, self._event
        if event.kind in _SIGNS_OF_LIFE:
            self._note_alive()
        match event.kind:
            case Kind.IMAGE_SIZE:
                tracked.runs[-1] = runs.with_memory(tracked.runs[-1], event)
            case Kind.CHECKPOINTED:
                tracked.runs[-1] = runs.with_checkpoint(tracked.runs[-1], event.time)
            case Kind.FILE_TRANSFER:
                self._transferring()
            case Kind.NODE_TERMINATED if node := tracked.nodes.get(int(event.entry.heading["node"])):
                node.slot, node.cpu_seconds = node.slot or event.allocation(), event.cpu_seconds()
            case Kind.EXECUTABLE_ERROR:
                self._stop(Exit(RunEnding.NOT_STARTED), event.time)
            case Kind.SHADOW_EXCEPTION:
                self._stop(Exit(RunEnding.LOST), event.time)
            case Kind.DISCONNECTED if _SCHEDD_RESTARTED not in (event.text("reason") or ""):
                self._note_alive()
                tracked.disconnected = True
            case Kind.RECONNECT_FAILED if tracked.disconnected and event.time - tracked.alive_at <= _SAME_CAUSE_SECONDS:
                self._stop(Exit(RunEnding.LOST), tracked.alive_at)
            case Kind.RECONNECT_FAILED:
                # The program stopped at some point of an outage that may have been long.
                self._stop_unseen(RunEnding.LOST)

    def _note_alive(self) -> None:
        self._tracked.alive_at, self._tracked.disconnected = self._event.time, False

    def _transferring(self) -> None:
        tracked, event = self._tracked, self._event
        stage = event.text("stage") or ""
        if "output" in stage:
            self._note_alive()
            if stage.startswith("Finished") and not tracked.nodes:
                self._note_checkpoint(0)
                tracked.sent_output_at = event.time
        # The end of a run's own input transfer may be logged after its start, but this is the next shadow's.
        elif not stage.startswith("Finished") and event.time - tracked.runs[-1].start_time > _SAME_CAUSE_SECONDS:
            self._stop_unseen(RunEnding.LOST)
            tracked.awaits_usage = False

    def _note_checkpoint(self, slack_seconds: int) -> None:
        """A program's own checkpoint is logged as a transfer of output. Unlike the last one, the run outlives it."""
        tracked = self._tracked
        if self._event.time > tracked.sent_output_at + slack_seconds:
            tracked.runs[-1] = runs.with_checkpoint(tracked.runs[-1], tracked.sent_output_at)

    def _evicted(self) -> None:
        tracked, event = self._tracked, self._event
        code = event.integer("code")
        stated = (
            runs.own_exit(event)
            if event.text("requeued")
            else outcomes.stopped_with(code, event.integer("subcode"))
            if code
            else None
        )
        if tracked.is_running:
            cause = stated or Exit(RunEnding.HELD if tracked.stopping else RunEnding.EVICTED)
            self._stop(cause, event.time, usage=True, requeued=cause.ended is not RunEnding.REMOVED)
        elif tracked.awaits_usage and (tracked.end or tracked.held or self._follows_at_once()):
            tracked.runs[-1], tracked.awaits_usage = self._with_usage(tracked.runs[-1], []), False
            self._say_run_ended()
        elif not tracked.end and not (tracked.runs and tracked.runs[-1].end_time == event.time):
            # It had a slot but never executed, as when its input cannot be sent.
            self._begin([], event.time)
            self._stop(stated or Exit(RunEnding.NOT_STARTED), None, usage=True)

    def _terminated(self) -> None:
        tracked, event = self._tracked, self._event
        exit_ = runs.own_exit(event)
        tracked.job = replace(tracked.job, request=event.request() or tracked.job.request)
        if tracked.is_running:
            self._stop(exit_, event.time, usage=True, requeued=False)
        elif event.cpu_seconds() or event.allocation():
            # Without any usage, it is a noop job, which never runs.
            self._terminated_without_start(exit_)
        tracked.runs = [runs.with_slot_like(run, tracked.runs[-1]) for run in tracked.runs]
        good = exit_.ended is RunEnding.EXITED and exit_.code == (tracked.ad().integer("jobsuccessexitcode") or 0)
        # A noop job's 0 is no program's exit code.
        code = exit_.code if tracked.runs else exit_.code or None
        self._finish(End(Outcome.SUCCEEDED if good else Outcome.FAILED, event.time, code, exit_.signal))

    def _terminated_without_start(self, exit_: Exit) -> None:
        """The start was lost with a part of the log, or a router's copy came and went between two of its polls."""
        tracked, event = self._tracked, self._event
        seconds = event.amount("timeexecuteusage") if copies.is_from_shadow(event) else None
        self._begin([], max(event.time - (seconds or 0), min(tracked.time, event.time)))
        if seconds:
            # The fold then prefers a log that has the true start.
            tracked.runs[-1] = runs.flagged(replace(tracked.runs[-1], observed=False), Flag.WALL_ESTIMATED)
        self._stop(exit_, event.time if seconds else None, usage=True, requeued=False)

    def _aborted(self) -> None:
        tracked, words = self._tracked, self._event.text("reason")
        self._interrupt(RunEnding.REMOVED)
        kind = failures.of_removal(words, holds.class_of(tracked.latest_holds, tracked.holds) if tracked.held else None)
        reason = self._details.sendable("removereason", words)
        self._finish(End(Outcome.REMOVED, self._event.time, reason=reason, failure_class=kind))

    def _held(self) -> None:
        tracked, event = self._tracked, self._event
        reason = event.text("reason")
        tracked.holds += tracked.state is not State.HELD
        tracked.held = True
        self._interrupt(RunEnding.EXITED if tracked.is_running and "OnExitHold" in (reason or "") else RunEnding.HELD)
        code, subcode = event.integer("code"), event.integer("subcode")
        # HTCondor writes 0 for no code.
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
        tracked, last = self._tracked, self._tracked.runs[-1]
        # A lost run may have ended long before the log says so.
        logged = tracked.time if last.ended is RunEnding.LOST else last.end_time or tracked.time
        return self._event.time - logged <= _SAME_CAUSE_SECONDS

    def _begin(self, nodes: list[Node], time: int) -> None:
        tracked = self._tracked
        run, stood_for_copy = runs.started(time, tracked.attempt + 1, nodes), tracked.only_stands_for_copy
        if self._left_to_copy or copies.is_mirrored(self._event):
            run = runs.mirrored(run, left_to_copy=self._left_to_copy)
        tracked.only_stands_for_copy = self._left_to_copy and (stood_for_copy or not tracked.runs)
        if tracked.only_stands_for_copy != stood_for_copy:
            tracked.job = replace(tracked.job, chargeable=stood_for_copy)
        tracked.runs.append(run)
        tracked.forgotten = runs.totals(tracked.forgotten, tracked.runs[:-_RUNS_KEPT])
        del tracked.runs[:-_RUNS_KEPT]
        tracked.end = None

    def _stop(self, exit_: Exit, time: int | None, *, usage: bool = False, requeued: bool = True) -> None:
        tracked = self._tracked
        self._note_checkpoint(_SAME_CAUSE_SECONDS if exit_.ended in _BY_ITSELF else 1)
        run = runs.stopped(tracked.runs[-1], exit_, time)
        tracked.runs[-1] = self._with_usage(run, list(tracked.nodes.values())) if usage else run
        tracked.nodes, tracked.stopping, tracked.awaits_usage = {}, False, not usage
        tracked.alive_at, tracked.disconnected, tracked.sent_output_at = 0, False, 0
        self._say_run_ended(requeued=requeued)

    def _stop_unseen(self, ending: RunEnding) -> None:
        """The run keeps the time up to its last sign of life."""
        tracked = self._tracked
        has_shown_life = tracked.alive_at > tracked.runs[-1].start_time
        if has_shown_life:
            tracked.runs[-1] = runs.flagged(tracked.runs[-1], Flag.WALL_ESTIMATED)
        self._stop(Exit(ending), tracked.alive_at if has_shown_life else None)

    def _finish(self, end: End) -> None:
        tracked = self._tracked
        tracked.end, tracked.held = end, False
        own = () if tracked.only_stands_for_copy else tuple(map(runs.charged, tracked.runs))
        earlier = self._earlier() if own else None
        self._say(Finished, end=end, runs=own, earlier=earlier, ad=self._ad(), holds=tracked.latest_holds)

    def _with_usage(self, run: Run, nodes: list[Node]) -> Run:
        tracked, event = self._tracked, self._event
        run = runs.with_usage(run, event, nodes)
        if event.integer("checkpointed") and run.end_time:
            run = runs.with_checkpoint(run, run.end_time)
        return runs.with_transfers(run, event, tracked.runs[:-1], tracked.forgotten)

    def _run_started(self) -> list[JobEvent]:
        tracked = self._tracked
        common, dag = tracked.common_fields(self._now), tracked.job.dag
        if tracked.only_stands_for_copy:
            return [Updated(*common)]
        ad = self._ad() if dag and dag.manager else None
        return [RunStarted(*common, runs.charged(tracked.runs[-1]), self._earlier(), ad)]

    def _say_run_ended(self, *, requeued: bool = True) -> None:
        tracked = self._tracked
        if tracked.only_stands_for_copy:
            self._say(Updated)
        else:
            run, requeued = runs.charged(tracked.runs[-1]), requeued and not tracked.end
            self._say(RunEnded, run=run, earlier=self._earlier(), requeued=requeued, ad=self._ad())

    def _say(self, kind: type[JobEvent], **fields: Any) -> None:
        self._count_change()
        self.events.append(kind(*self._tracked.common_fields(self._now), **fields))

    def _count_change(self) -> None:
        self._tracked.time = max(self._tracked.time, self._event.time)
        self._tracked.changes += 1

    def _earlier(self) -> EarlierRuns | None:
        return runs.totals(self._tracked.forgotten, self._tracked.runs[:-1])

    def _ad(self) -> Ad | None:
        tracked = self._tracked
        if not tracked.attributes:
            return None
        return sendable_ad(tracked.ad(), finished=tracked.end is not None, labels=self._labels)[0]
