"""Works out the figures of a run from the events that begin and end it."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.htcondor.eventlog.parsing import MEBIBYTE, LogEvent
from jobledger_producers.htcondor.jobs.outcomes import Exit, stopped_with
from jobledger_producers.htcondor.jobs.resources import MAX_HOSTS
from jobledger_producers.htcondor.jobs.runs.figures import ended_run
from jobledger_producers.htcondor.jobs.runs.state import TrackedRuns
from jobledger_schemas.events import EarlierRuns, Resources, Run, Share
from jobledger_schemas.terms import Flag, RunEnding

Number = TypeVar("Number", int, float)

# Values of Run.trust for a copy's run: as its source's own log shows it, and in a log that charges the copy for it.
_MIRRORED, _CHARGED_TO_COPY = 1, 2


class ParallelNode(Struct, omit_defaults=True):
    """One machine's part of a run. Only a parallel job has several."""

    host: str | None = None
    slot: Resources | None = None
    cpu_seconds: float | None = None
    gpu_type: str | None = None


def started(time: int, attempt: int, nodes: Sequence[ParallelNode]) -> Run:
    hosts = tuple(dict.fromkeys(node.host for node in nodes if node.host))[:MAX_HOSTS]
    return _allocated(Run(time, attempt, hosts=hosts), nodes)


def mirrored(run: Run, *, charged_to_copy: bool) -> Run:
    return replace(run, observed=False, trust=_CHARGED_TO_COPY if charged_to_copy else _MIRRORED)


def charged(run: Run) -> Run:
    """The run as it is sent. One that a copy is charged for has zeros, since another log would fill in nulls."""
    if run.trust != _CHARGED_TO_COPY:
        return run
    return replace(
        run,
        cores=run.cores or 0,
        gpus=run.gpus or 0,
        ended=run.ended or RunEnding.UNKNOWN,
        end_time=run.start_time,
        wall_seconds=0.0,
        cpu_seconds=0.0,
        input_bytes=0,
        output_bytes=0,
    )


def stopped(run: Run, exit_: Exit, time: int | None) -> Run:
    """The run with its end and wall time. `time` is None if nothing says when it ended."""
    end_time = None if time is None or time < run.start_time else time
    return ended_run(run, exit_, end_time, run.cpu_seconds, run.memory_peak_bytes)


def estimated(run: Run) -> Run:
    return replace(run, flags=(Flag.WALL_ESTIMATED.value,))


def with_checkpoint(run: Run, time: int) -> Run:
    return replace(run, saved_seconds=float(time - run.start_time)) if time > run.start_time else run


def with_slot_like(run: Run, last: Run) -> Run:
    """Gives the last run's slot to a run whose events name none, as in old logs and those that a router writes."""
    if run.cores is not None or not run.wall_seconds:
        return run
    return replace(run, cores=last.cores, gpus=last.gpus)


def with_usage(run: Run, event: LogEvent, nodes: Sequence[ParallelNode]) -> Run:
    """Adds the figures of a termination or an eviction, which for a parallel job are those of one node only."""
    if run.cores is None:
        run = _allocated(run, nodes or [ParallelNode(slot=event.allocation())])
    if event.integer("checkpointed") and run.end_time:
        run = with_checkpoint(run, run.end_time)
    cpu = _sum_of_all(node.cpu_seconds for node in nodes) if len(nodes) > 1 else event.cpu_seconds()
    # A job that runs in no slot is not measured, and its event says 0.
    return replace(with_memory(run, event), cpu_seconds=None if run.cores is None and not cpu else cpu)


def with_transfers(run: Run, event: LogEvent, before: Sequence[Run], older: EarlierRuns | None) -> Run:
    """Adds the bytes moved.

    An event counts only its own shadow, which after a reconnect is a part of the run. A termination has totals too.
    """
    earlier = totals(older, before) or EarlierRuns(0)
    all_known = all(each.input_bytes is not None for each in before)

    def moved(name: str, known: int | None) -> int | None:
        own, total = event.integer(name), event.integer(f"total{name}")
        if own is not None and total is not None and all_known:
            own = max(own, total - (known or 0))
        return None if run.cores is None and not own else own

    received, sent = moved("receivedbytes", earlier.input_bytes), moved("sentbytes", earlier.output_bytes)
    return replace(run, input_bytes=received, output_bytes=sent)


def with_memory(run: Run, event: LogEvent) -> Run:
    known = run.memory_peak_bytes or 0
    resident = (event.amount("residentsetsize") or 0) * 1024
    rounded = (event.amount("memoryusage") or 0) * MEBIBYTE
    # MemoryUsage is rounded up, so it tells something new only if it is well above the exact figure.
    peak = max(known, resident or (rounded if rounded - MEBIBYTE > known * 1.25 or not known else 0))
    return replace(run, memory_peak_bytes=peak or None)


def own_exit(event: LogEvent) -> Exit:
    if event.text("terminatedbysignal"):
        return Exit(RunEnding.SIGNALLED, signal=event.amount("terminatedbysignal"))
    return Exit(RunEnding.EXITED, code=event.amount("returnvalue"))


def cause_of_eviction(event: LogEvent) -> Exit | None:
    """None if the event states none."""
    if event.text("requeued"):
        return own_exit(event)
    code = event.integer("code")
    return stopped_with(code, event.integer("subcode")) if code else None


def totals(earlier: EarlierRuns | None, runs: Iterable[Run]) -> EarlierRuns | None:
    """Adds what these runs are charged to the totals of those before them."""
    for run in runs:
        earlier = TrackedRuns(recent=(charged(run),), earlier=earlier).totals()
    return earlier


def _allocated(run: Run, nodes: Sequence[ParallelNode]) -> Run:
    whole = _total_slot(nodes)
    shares = _shares(nodes) if len(nodes) > 1 and whole.cores is not None else ()
    types = {node.gpu_type for node in nodes if node.slot and node.slot.gpus}
    run = replace(run, shares=shares, gpu_type=types.pop() if whole.gpus and len(types) == 1 else None)
    return replace(run, cores=whole.cores, gpus=whole.gpus, memory_allocated_bytes=whole.memory_bytes)


def _shares(nodes: Sequence[ParallelNode]) -> tuple[Share, ...]:
    """What each host gave. Empty if all gave alike."""
    by_host: dict[str | None, list[ParallelNode]] = {}
    for node in nodes:
        by_host.setdefault(node.host if node.host in by_host or len(by_host) < MAX_HOSTS else None, []).append(node)
    parts = {host: _total_slot(its_nodes) for host, its_nodes in by_host.items()}
    if len(set(parts.values())) == 1 and None not in parts:
        return ()
    return tuple(Share(host, part.cores or 0, part.gpus, part.memory_bytes) for host, part in parts.items())


def _total_slot(nodes: Sequence[ParallelNode]) -> Resources:
    slots = [node.slot or Resources() for node in nodes]
    return Resources(
        _sum_of_all(slot.cores for slot in slots),
        _sum_of_all(slot.gpus for slot in slots),
        _sum_of_all(slot.memory_bytes for slot in slots),
    )


def _sum_of_all(figures: Iterable[Number | None]) -> Number | None:
    """None unless every figure is known."""
    listed = list(figures)
    known = [figure for figure in listed if figure is not None]
    return sum(known) if known and len(known) == len(listed) else None
