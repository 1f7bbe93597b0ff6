"""Decides what each event of a log does to one job: when its runs begin and end, its holds, and its outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import sendable_ad
from jobledger_producers.htcondor.eventlog import runs
from jobledger_producers.htcondor.eventlog.checkpoint import GridCopy, LoggedJob
from jobledger_producers.htcondor.eventlog.parsing import EventType, LogEvent
from jobledger_producers.htcondor.eventlog.redaction import EventRedactor, is_triggered_by_start
from jobledger_producers.htcondor.jobs import dags, failures, holds
from jobledger_producers.htcondor.jobs.describe import describe
from jobledger_producers.htcondor.jobs.observation import EventHeader
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs.machines import GPU_TYPE_KEYS
from jobledger_schemas import events as e
from jobledger_schemas.terms import Flag, Outcome, RunEnding, State

_RUNS_KEPT = 20
# An eviction and the hold or removal that caused it are logged as two events, this close together.
_SAME_CAUSE_SECONDS = 5
_ENDED_BY_ITSELF = (RunEnding.EXITED, RunEnding.SIGNALLED)
# Only a shadow that is in touch with its job writes these.
_SIGNS_OF_LIFE = frozenset({
    EventType.CHECKPOINTED, EventType.IMAGE_SIZE, EventType.SUSPENDED, EventType.UNSUSPENDED,
    EventType.NODE_TERMINATED, EventType.REMOTE_ERROR, EventType.RECONNECTED, EventType.ATTRIBUTE_UPDATE,
})  # fmt: skip
# This disconnection is logged when the schedd is back, however long it was down.
_SCHEDD_RESTARTED = "shadow died"


@dataclass
class LogEventHandler:
    """Applies one event of the log to its job, and collects in `events` what is to be sent."""

    logged: LoggedJob
    event: LogEvent
    redactor: EventRedactor
    labels: Sequence[str]
    now: float
    # A run that the event begins is a copy's, which is charged in its place.
    charged_to_copy: bool = False
    events: list[e.JobEvent] = field(default_factory=list)

    def apply(self) -> list[e.JobEvent]:
        logged, event = self.logged, self.event
        if not logged.end and event.has_refused_expression():
            logged.job = replace(logged.job, flags=(Flag.EXPRESSION_REFUSED.value,))
        match event.kind:
            case EventType.SUBMIT:
                self.events.append(e.Submitted(**self._count_change()))
            case EventType.AD_INFORMATION:
                self._on_ad_information()
            case EventType.GRID_SUBMIT:
                logged.on_grid = True
                logged.grid_copy = GridCopy(*copy, event.time) if (copy := event.condor_c_copy()) else None
            case EventType.EVICTED:
                self._on_evicted()
            case EventType.EXECUTE | EventType.NODE_EXECUTE:
                self._on_execute()
            # A termination is repeated after a crash, and a completed job is aborted to take it off the queue.
            case _ if not logged.end:
                self._apply_to_unfinished_job()
        return self.events

    def abandon(self) -> list[e.JobEvent]:
        """Closes a job of which the log will show no more, as when another job has taken its number."""
        if self.logged.is_running:
            self._end_run_at_last_sign_of_life(RunEnding.UNKNOWN)
        self._finish(e.End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,)))
        return self.events

    def _apply_to_unfinished_job(self) -> None:
        match self.event.kind:
            case EventType.TERMINATED:
                self._on_terminated()
            case EventType.ABORTED:
                self._on_aborted()
            case EventType.HELD:
                self._on_held()
            case EventType.RELEASED:
                self._on_released()
            case _ if self.logged.is_running:
                self._apply_to_open_run()

    def _apply_to_open_run(self) -> None:
        logged, event = self.logged, self.event
        if event.kind in _SIGNS_OF_LIFE:
            self._note_sign_of_life()
        match event.kind:
            case EventType.IMAGE_SIZE:
                logged.runs[-1] = runs.with_memory(logged.runs[-1], event)
            case EventType.CHECKPOINTED:
                logged.runs[-1] = runs.with_checkpoint(logged.runs[-1], event.time)
            case EventType.FILE_TRANSFER:
                self._on_file_transfer()
            case EventType.NODE_TERMINATED if node := logged.nodes.get(event.node):
                node.slot = node.slot or event.allocation()
                node.cpu_seconds = event.cpu_seconds()
            case EventType.EXECUTABLE_ERROR:
                self._end_run(Exit(RunEnding.NOT_STARTED), event.time)
            case EventType.SHADOW_EXCEPTION:
                self._end_run(Exit(RunEnding.LOST), event.time)
            case EventType.DISCONNECTED if _SCHEDD_RESTARTED not in (event.text("reason") or ""):
                self._note_sign_of_life()
                logged.disconnected = True
            case EventType.RECONNECT_FAILED:
                self._on_reconnect_failed()

    def _on_ad_information(self) -> None:
        logged, before = self.logged, self.logged.job
        attributes = logged.attributes | self.redactor.attributes(self.event)
        if attributes == logged.attributes:
            return
        logged.attributes = attributes
        logged.updates += 1
        described = describe(before, logged.ad(), self.labels, before.request)
        logged.job = replace(described, dag=before.dag, name=described.name or before.name)
        self.events.append(e.Updated(**logged.header(self.now), ad=self._ad()))
        # A run keeps the description that it started under, which the log gives only after the start.
        if logged.job != before and logged.is_running and is_triggered_by_start(self.event):
            self._send_run_started(logged.header(self.now))

    def _on_execute(self) -> None:
        logged, event = self.logged, self.event
        if logged.end and logged.end.outcome is Outcome.REMOVED:
            return
        gpu_type = self.redactor.redact(GPU_TYPE_KEYS[0], event.gpu_type())
        node = runs.ParallelNode(event.execute_host(), event.allocation(), gpu_type=gpu_type)
        if logged.is_running:
            last = logged.runs[-1]
            is_same_start = last.start_time == event.time and node.host in (None, *last.hosts)
            if event.kind is EventType.EXECUTE and is_same_start:
                return
            # A shadow that is killed logs nothing.
            self._end_run_at_last_sign_of_life(RunEnding.LOST)
        if event.kind is EventType.NODE_EXECUTE:
            # The run itself is logged once all of its nodes have started.
            logged.nodes[event.node] = node
            return
        self._begin_run([logged.nodes[number] for number in sorted(logged.nodes)] or [node], event.time)
        self._send_run_started(self._count_change())

    def _on_reconnect_failed(self) -> None:
        logged = self.logged
        if logged.disconnected and self.event.time - logged.alive_at <= _SAME_CAUSE_SECONDS:
            self._end_run(Exit(RunEnding.LOST), logged.alive_at)
        else:
            # The program stopped at some point of an outage that may have been long.
            self._end_run_at_last_sign_of_life(RunEnding.LOST)

    def _on_file_transfer(self) -> None:
        logged, event = self.logged, self.event
        stage = event.text("stage") or ""
        if "output" in stage:
            self._note_sign_of_life()
            if stage.startswith("Finished") and not logged.nodes:
                self._note_own_checkpoint(slack_seconds=0)
                logged.sent_output_at = event.time
        # The end of a run's own input transfer may be logged after its start, but this is the next shadow's.
        elif not stage.startswith("Finished") and event.time - logged.runs[-1].start_time > _SAME_CAUSE_SECONDS:
            self._end_run_at_last_sign_of_life(RunEnding.LOST)
            logged.awaits_usage = False

    def _on_evicted(self) -> None:
        logged, event = self.logged, self.event
        stated = runs.cause_of_eviction(event)
        if logged.is_running:
            cause = stated or Exit(RunEnding.HELD if logged.stopping else RunEnding.EVICTED)
            self._end_run(cause, event.time, has_usage=True, requeued=cause.ended is not RunEnding.REMOVED)
        elif self._brings_awaited_usage():
            self._add_usage([])
            logged.awaits_usage = False
            self._send_run_ended(requeued=True)
        elif not logged.end and not (logged.runs and logged.runs[-1].end_time == event.time):
            # It had a slot but never executed, as when its input cannot be sent.
            self._begin_run([], event.time)
            self._end_run(stated or Exit(RunEnding.NOT_STARTED), None, has_usage=True)

    def _brings_awaited_usage(self) -> bool:
        """Whether this eviction is that of the last run, which a hold, a removal or a fault has closed already."""
        return self.logged.awaits_usage and bool(
            self.logged.end or self.logged.held or self._follows_last_run_at_once()
        )

    def _on_terminated(self) -> None:
        logged, event = self.logged, self.event
        exit_ = runs.own_exit(event)
        logged.job = replace(logged.job, request=event.request() or logged.job.request)
        if logged.is_running:
            self._end_run(exit_, event.time, has_usage=True, requeued=False)
        # Without any usage, it is a noop job, which never runs.
        elif event.cpu_seconds() or event.allocation():
            self._add_run_without_start(exit_)
        logged.runs = [runs.with_slot_like(run, logged.runs[-1]) for run in logged.runs]
        succeeded = exit_.ended is RunEnding.EXITED and exit_.code == (logged.ad().integer("jobsuccessexitcode") or 0)
        # A noop job's 0 is no program's exit code.
        code = exit_.code if logged.runs else exit_.code or None
        self._finish(e.End(Outcome.SUCCEEDED if succeeded else Outcome.FAILED, event.time, code, exit_.signal))

    def _add_run_without_start(self, exit_: Exit) -> None:
        """The start was lost with a part of the log, or a router's copy came and went between two of its polls."""
        logged, event = self.logged, self.event
        seconds = event.amount("timeexecuteusage") if event.is_from_shadow() else None
        self._begin_run([], max(event.time - (seconds or 0), min(logged.time, event.time)))
        if seconds:
            # The ledger then prefers a log that has the true start.
            logged.runs[-1] = runs.estimated(replace(logged.runs[-1], observed=False))
        self._end_run(exit_, event.time if seconds else None, has_usage=True, requeued=False)

    def _on_aborted(self) -> None:
        logged = self.logged
        self._interrupt_run(RunEnding.REMOVED)
        reason = self.event.text("reason")
        held_for = holds.class_of(logged.latest_holds, logged.holds) if logged.held else None
        cause = failures.of_removal(reason, held_for)
        redacted = self.redactor.redact("removereason", reason)
        self._finish(e.End(Outcome.REMOVED, self.event.time, reason=redacted, failure_class=cause))

    def _on_held(self) -> None:
        logged, event = self.logged, self.event
        reason = event.text("reason")
        if logged.state is not State.HELD:
            logged.holds += 1
        logged.held = True
        has_exited = logged.is_running and "OnExitHold" in (reason or "")
        self._interrupt_run(RunEnding.EXITED if has_exited else RunEnding.HELD)
        code, subcode = event.integer("code"), event.integer("subcode")
        # HTCondor writes 0 for no code.
        if not code:
            code = subcode = None
        cause = failures.of_hold(code, subcode, reason, logged.ad().text("cmd"))
        hold = e.Hold(logged.holds, event.time, code, subcode, self.redactor.redact("holdreason", reason), cause)
        logged.latest_holds = holds.with_hold(logged.latest_holds, hold)
        self.events.append(e.Held(**self._count_change(), hold=hold, ad=self._ad()))

    def _on_released(self) -> None:
        logged = self.logged
        if not logged.held:
            # A hold is not logged if the job is submitted on hold, or is released before its run has stopped.
            logged.holds += 1
            logged.stopping = logged.is_running
        logged.held = False
        self.events.append(e.Released(**self._count_change()))
        logged.latest_holds = holds.with_release(logged.latest_holds, logged.holds, logged.time)

    def _interrupt_run(self, ending: RunEnding) -> None:
        """A hold or a removal ends the open run, or explains the eviction that was logged just before it."""
        logged = self.logged
        requeued = ending is not RunEnding.REMOVED
        if logged.is_running:
            self._end_run(Exit(ending), self.event.time, requeued=requeued)
        elif logged.runs and logged.runs[-1].ended is RunEnding.EVICTED and self._follows_last_run_at_once():
            logged.runs[-1] = replace(logged.runs[-1], ended=ending)
            self._send_run_ended(requeued=requeued)

    def _follows_last_run_at_once(self) -> bool:
        logged, last = self.logged, self.logged.runs[-1]
        # A lost run may have ended long before the log says so.
        end_logged_at = logged.time if last.ended is RunEnding.LOST else last.end_time or logged.time
        return self.event.time - end_logged_at <= _SAME_CAUSE_SECONDS

    def _note_sign_of_life(self) -> None:
        self.logged.alive_at = self.event.time
        self.logged.disconnected = False

    def _note_own_checkpoint(self, slack_seconds: int) -> None:
        """A program's own checkpoint is logged as a transfer of output. Unlike the last one, the run outlives it."""
        logged = self.logged
        if self.event.time > logged.sent_output_at + slack_seconds:
            logged.runs[-1] = runs.with_checkpoint(logged.runs[-1], logged.sent_output_at)

    def _begin_run(self, nodes: list[runs.ParallelNode], time: int) -> None:
        logged = self.logged
        run = runs.started(time, logged.attempt + 1, nodes)
        if self.charged_to_copy or self.event.is_mirrored_start():
            run = runs.mirrored(run, charged_to_copy=self.charged_to_copy)
        has_only_copies = self.charged_to_copy and (logged.charged_to_copy or not logged.runs)
        if has_only_copies != logged.charged_to_copy:
            logged.charged_to_copy = has_only_copies
            logged.job = replace(logged.job, chargeable=not has_only_copies)
        logged.runs.append(run)
        logged.older_runs = runs.totals(logged.older_runs, logged.runs[:-_RUNS_KEPT])
        del logged.runs[:-_RUNS_KEPT]
        logged.end = None

    def _end_run(self, exit_: Exit, time: int | None, *, has_usage: bool = False, requeued: bool = True) -> None:
        logged = self.logged
        self._note_own_checkpoint(_SAME_CAUSE_SECONDS if exit_.ended in _ENDED_BY_ITSELF else 1)
        logged.runs[-1] = runs.stopped(logged.runs[-1], exit_, time)
        if has_usage:
            self._add_usage(list(logged.nodes.values()))
        logged.awaits_usage = not has_usage
        logged.nodes = {}
        logged.stopping = logged.disconnected = False
        logged.alive_at = logged.sent_output_at = 0
        self._send_run_ended(requeued=requeued)

    def _end_run_at_last_sign_of_life(self, ending: RunEnding) -> None:
        """For a run whose end is not logged. With no sign of life after its start, it has no wall time."""
        logged = self.logged
        has_shown_life = logged.alive_at > logged.runs[-1].start_time
        if has_shown_life:
            logged.runs[-1] = runs.estimated(logged.runs[-1])
        self._end_run(Exit(ending), logged.alive_at if has_shown_life else None)

    def _add_usage(self, nodes: list[runs.ParallelNode]) -> None:
        logged = self.logged
        run = runs.with_usage(logged.runs[-1], self.event, nodes)
        logged.runs[-1] = runs.with_transfers(run, self.event, logged.runs[:-1], logged.older_runs)

    def _finish(self, end: e.End) -> None:
        logged = self.logged
        logged.end = end
        logged.held = False
        own_runs = () if logged.charged_to_copy else tuple(map(runs.charged, logged.runs))
        earlier = self._earlier_runs() if own_runs else None
        header = self._count_change()
        self.events.append(
            e.Finished(**header, end=end, runs=own_runs, earlier=earlier, ad=self._ad(), holds=logged.latest_holds)
        )

    def _send_run_started(self, header: EventHeader) -> None:
        logged = self.logged
        if logged.charged_to_copy:
            self.events.append(e.Updated(**header))
            return
        run = runs.charged(logged.runs[-1])
        ad = self._ad() if dags.manages_dag(logged.job) else None
        self.events.append(e.RunStarted(**header, run=run, earlier=self._earlier_runs(), ad=ad))

    def _send_run_ended(self, *, requeued: bool) -> None:
        logged = self.logged
        header = self._count_change()
        if logged.charged_to_copy:
            self.events.append(e.Updated(**header))
            return
        run = runs.charged(logged.runs[-1])
        requeued = requeued and not logged.end
        self.events.append(
            e.RunEnded(**header, run=run, earlier=self._earlier_runs(), requeued=requeued, ad=self._ad())
        )

    def _count_change(self) -> EventHeader:
        """Moves the job's position on, and gives the fields of the event that reports the change."""
        self.logged.time = max(self.logged.time, self.event.time)
        self.logged.changes += 1
        return self.logged.header(self.now)

    def _earlier_runs(self) -> e.EarlierRuns | None:
        return runs.totals(self.logged.older_runs, self.logged.runs[:-1])

    def _ad(self) -> e.Ad | None:
        if not self.logged.attributes:
            return None
        return sendable_ad(self.logged.ad(), finished=self.logged.end is not None, labels=self.labels)[0]
