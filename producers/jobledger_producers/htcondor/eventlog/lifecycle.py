"""Decides what each event of a log does to one job: when its runs begin and end, its holds, and its outcome."""

from collections.abc import Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import sendable_ad
from jobledger_producers.htcondor.eventlog import copies, runs
from jobledger_producers.htcondor.eventlog.checkpoint import CommonFields, LoggedJob
from jobledger_producers.htcondor.eventlog.parsing import EventType, LogEvent
from jobledger_producers.htcondor.eventlog.redaction import EventRedactor, is_triggered_by_start
from jobledger_producers.htcondor.eventlog.runs import ParallelNode
from jobledger_producers.htcondor.jobs import failures, holds
from jobledger_producers.htcondor.jobs.describe import describe
from jobledger_producers.htcondor.jobs.outcomes import Exit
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


class LogEventHandler:
    """Applies one event of the log to its job, and collects in `events` what is to be sent."""

    def __init__(
        self, logged: LoggedJob, event: LogEvent, redactor: EventRedactor, labels: Sequence[str], now: float
    ) -> None:
        self.events: list[e.JobEvent] = []
        self._logged = logged
        self._event = event
        self._redactor = redactor
        self._labels = labels
        self._now = now
        self._charged_to_copy = False

    def apply(self, *, charged_to_copy: bool) -> None:
        """`charged_to_copy` is whether a run that the event begins is a copy's, which is charged in its place."""
        logged, event = self._logged, self._event
        self._charged_to_copy = charged_to_copy
        if not logged.end and event.has_refused_expression():
            logged.job = replace(logged.job, flags=(Flag.EXPRESSION_REFUSED.value,))
        match event.kind:
            case EventType.SUBMIT:
                self.events.append(e.Submitted(**self._count_change()))
            case EventType.AD_INFORMATION:
                self._on_ad_information()
            case EventType.GRID_SUBMIT:
                logged.on_grid = True
                logged.grid_copy = copies.grid_copy(event)
            case EventType.EVICTED:
                self._on_evicted()
            case EventType.EXECUTE | EventType.NODE_EXECUTE:
                self._on_execute()
            # A termination is repeated after a crash, and a completed job is aborted to take it off the queue.
            case _ if not logged.end:
                self._apply_to_unfinished_job()

    def abandon(self) -> None:
        """Closes a job of which the log will show no more, as when another job has taken its number."""
        if self._logged.is_running:
            self._end_run_at_last_sign_of_life(RunEnding.UNKNOWN)
        self._finish(e.End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,)))

    def _apply_to_unfinished_job(self) -> None:
        match self._event.kind:
            case EventType.TERMINATED:
                self._on_terminated()
            case EventType.ABORTED:
                self._on_aborted()
            case EventType.HELD:
                self._on_held()
            case EventType.RELEASED:
                self._on_released()
            case _ if self._logged.is_running:
                self._apply_to_open_run()

    def _apply_to_open_run(self) -> None:
        logged, event = self._logged, self._event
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
        logged, before = self._logged, self._logged.job
        attributes = logged.attributes | self._redactor.attributes(self._event)
        if attributes == logged.attributes:
            return
        logged.attributes = attributes
        logged.updates += 1
        described = describe(before, logged.ad(), self._labels, before.request)
        logged.job = replace(described, dag=before.dag, name=described.name or before.name)
        self.events.append(e.Updated(**logged.common_fields(self._now), ad=self._ad()))
        # A run keeps the description that it started under, which the log gives only after the start.
        if logged.job != before and logged.is_running and is_triggered_by_start(self._event):
            self._send_run_started(logged.common_fields(self._now))

    def _on_execute(self) -> None:
        logged, event = self._logged, self._event
        if logged.end and logged.end.outcome is Outcome.REMOVED:
            return
        node = ParallelNode(event.execute_host(), event.allocation())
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
        logged = self._logged
        if logged.disconnected and self._event.time - logged.alive_at <= _SAME_CAUSE_SECONDS:
            self._end_run(Exit(RunEnding.LOST), logged.alive_at)
        else:
            # The program stopped at some point of an outage that may have been long.
            self._end_run_at_last_sign_of_life(RunEnding.LOST)

    def _on_file_transfer(self) -> None:
        logged, event = self._logged, self._event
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
        logged, event = self._logged, self._event
        stated = runs.cause_of_eviction(event)
        if logged.is_running:
            cause = stated or Exit(RunEnding.HELD if logged.stopping else RunEnding.EVICTED)
            self._end_run(cause, event.time, has_usage=True, requeued=cause.ended is not RunEnding.REMOVED)
        elif self._brings_awaited_usage():
            logged.runs[-1] = self._with_usage(logged.runs[-1], [])
            logged.awaits_usage = False
            self._send_run_ended(requeued=True)
        elif not logged.end and not (logged.runs and logged.runs[-1].end_time == event.time):
            # It had a slot but never executed, as when its input cannot be sent.
            self._begin_run([], event.time)
            self._end_run(stated or Exit(RunEnding.NOT_STARTED), None, has_usage=True)

    def _brings_awaited_usage(self) -> bool:
        """Whether this eviction is that of the last run, which a hold, a removal or a fault has closed already."""
        logged = self._logged
        return logged.awaits_usage and bool(logged.end or logged.held or self._follows_last_run_at_once())

    def _on_terminated(self) -> None:
        logged, event = self._logged, self._event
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
        logged, event = self._logged, self._event
        seconds = event.amount("timeexecuteusage") if copies.is_from_shadow(event) else None
        self._begin_run([], max(event.time - (seconds or 0), min(logged.time, event.time)))
        if seconds:
            # The ledger then prefers a log that has the true start.
            logged.runs[-1] = runs.flagged(replace(logged.runs[-1], observed=False), Flag.WALL_ESTIMATED)
        self._end_run(exit_, event.time if seconds else None, has_usage=True, requeued=False)

    def _on_aborted(self) -> None:
        logged = self._logged
        self._interrupt_run(RunEnding.REMOVED)
        reason = self._event.text("reason")
        held_for = holds.class_of(logged.latest_holds, logged.holds) if logged.held else None
        cause = failures.of_removal(reason, held_for)
        redacted = self._redactor.redact("removereason", reason)
        self._finish(e.End(Outcome.REMOVED, self._event.time, reason=redacted, failure_class=cause))

    def _on_held(self) -> None:
        logged, event = self._logged, self._event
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
        hold = e.Hold(logged.holds, event.time, code, subcode, self._redactor.redact("holdreason", reason), cause)
        logged.latest_holds = holds.with_hold(logged.latest_holds, hold)
        self.events.append(e.Held(**self._count_change(), hold=hold, ad=self._ad()))

    def _on_released(self) -> None:
        logged = self._logged
        if not logged.held:
            # A hold is not logged if the job is submitted on hold, or is released before its run has stopped.
            logged.holds += 1
            logged.stopping = logged.is_running
        logged.held = False
        self.events.append(e.Released(**self._count_change()))
        logged.latest_holds = holds.with_release(logged.latest_holds, logged.holds, logged.time)

    def _interrupt_run(self, ending: RunEnding) -> None:
        """A hold or a removal ends the open run, or explains the eviction that was logged just before it."""
        logged = self._logged
        requeued = ending is not RunEnding.REMOVED
        if logged.is_running:
            self._end_run(Exit(ending), self._event.time, requeued=requeued)
        elif logged.runs and logged.runs[-1].ended is RunEnding.EVICTED and self._follows_last_run_at_once():
            logged.runs[-1] = replace(logged.runs[-1], ended=ending)
            self._send_run_ended(requeued=requeued)

    def _follows_last_run_at_once(self) -> bool:
        logged, last = self._logged, self._logged.runs[-1]
        # A lost run may have ended long before the log says so.
        end_logged_at = logged.time if last.ended is RunEnding.LOST else last.end_time or logged.time
        return self._event.time - end_logged_at <= _SAME_CAUSE_SECONDS

    def _note_sign_of_life(self) -> None:
        self._logged.alive_at = self._event.time
        self._logged.disconnected = False

    def _note_own_checkpoint(self, slack_seconds: int) -> None:
        """A program's own checkpoint is logged as a transfer of output. Unlike the last one, the run outlives it."""
        logged = self._logged
        if self._event.time > logged.sent_output_at + slack_seconds:
            logged.runs[-1] = runs.with_checkpoint(logged.runs[-1], logged.sent_output_at)

    def _begin_run(self, nodes: list[ParallelNode], time: int) -> None:
        logged = self._logged
        run = runs.started(time, logged.attempt + 1, nodes)
        if self._charged_to_copy or copies.is_mirrored(self._event):
            run = runs.mirrored(run, charged_to_copy=self._charged_to_copy)
        has_only_copies = self._charged_to_copy and (logged.charged_to_copy or not logged.runs)
        if has_only_copies != logged.charged_to_copy:
            logged.charged_to_copy = has_only_copies
            logged.job = replace(logged.job, chargeable=not has_only_copies)
        logged.runs.append(run)
        logged.older_runs = runs.totals(logged.older_runs, logged.runs[:-_RUNS_KEPT])
        del logged.runs[:-_RUNS_KEPT]
        logged.end = None

    def _end_run(self, exit_: Exit, time: int | None, *, has_usage: bool = False, requeued: bool = True) -> None:
        logged = self._logged
        self._note_own_checkpoint(_SAME_CAUSE_SECONDS if exit_.ended in _ENDED_BY_ITSELF else 1)
        run = runs.stopped(logged.runs[-1], exit_, time)
        logged.runs[-1] = self._with_usage(run, list(logged.nodes.values())) if has_usage else run
        logged.awaits_usage = not has_usage
        logged.nodes = {}
        logged.stopping = logged.disconnected = False
        logged.alive_at = logged.sent_output_at = 0
        self._send_run_ended(requeued=requeued)

    def _end_run_at_last_sign_of_life(self, ending: RunEnding) -> None:
        """For a run whose end is not logged. With no sign of life after its start, it has no wall time."""
        logged = self._logged
        has_shown_life = logged.alive_at > logged.runs[-1].start_time
        if has_shown_life:
            logged.runs[-1] = runs.flagged(logged.runs[-1], Flag.WALL_ESTIMATED)
        self._end_run(Exit(ending), logged.alive_at if has_shown_life else None)

    def _with_usage(self, run: e.Run, nodes: list[ParallelNode]) -> e.Run:
        logged, event = self._logged, self._event
        run = runs.with_usage(run, event, nodes)
        if event.integer("checkpointed") and run.end_time:
            run = runs.with_checkpoint(run, run.end_time)
        return runs.with_transfers(run, event, logged.runs[:-1], logged.older_runs)

    def _finish(self, end: e.End) -> None:
        logged = self._logged
        logged.end = end
        logged.held = False
        own_runs = () if logged.charged_to_copy else tuple(map(runs.charged, logged.runs))
        earlier = self._earlier_runs() if own_runs else None
        common = self._count_change()
        self.events.append(
            e.Finished(**common, end=end, runs=own_runs, earlier=earlier, ad=self._ad(), holds=logged.latest_holds)
        )

    def _send_run_started(self, common: CommonFields) -> None:
        logged, dag = self._logged, self._logged.job.dag
        if logged.charged_to_copy:
            self.events.append(e.Updated(**common))
            return
        run = runs.charged(logged.runs[-1])
        ad = self._ad() if dag and dag.manager else None
        self.events.append(e.RunStarted(**common, run=run, earlier=self._earlier_runs(), ad=ad))

    def _send_run_ended(self, *, requeued: bool) -> None:
        logged = self._logged
        common = self._count_change()
        if logged.charged_to_copy:
            self.events.append(e.Updated(**common))
            return
        run = runs.charged(logged.runs[-1])
        requeued = requeued and not logged.end
        self.events.append(
            e.RunEnded(**common, run=run, earlier=self._earlier_runs(), requeued=requeued, ad=self._ad())
        )

    def _count_change(self) -> CommonFields:
        """Moves the job's position on, and gives the fields of the event that reports the change."""
        self._logged.time = max(self._logged.time, self._event.time)
        self._logged.changes += 1
        return self._logged.common_fields(self._now)

    def _earlier_runs(self) -> e.EarlierRuns | None:
        return runs.totals(self._logged.older_runs, self._logged.runs[:-1])

    def _ad(self) -> e.Ad | None:
        logged = self._logged
        if not logged.attributes:
            return None
        return sendable_ad(logged.ad(), finished=logged.end is not None, labels=self._labels)[0]
