"""Works out a job's holds, how long they lasted, and how long the job waited for its first start."""

from math import inf

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.state import JobState
from jobledger_schemas.events import Hold, Job, Run
from jobledger_schemas.terms import FailureClass

# Of older holds the state keeps only the times and the class.
MAX_FULL_HOLDS = 20


def hold_count(state: JobState) -> int:
    """The count in the winning description, but never fewer than were watched.

    A log that showed the holds therefore beats history, which has only the scheduler's counter. That can be too high.
    """
    return max(state.hold_count, state.description.status.hold_count if state.description else 0)


def latest_holds(state: JobState) -> list[Hold]:
    """The holds that the state has in full, oldest first."""
    count = hold_count(state)
    # Of two with one number, that with a time comes last.
    return list({hold.number: hold for hold in state.holds if hold.number <= count}.values())[-MAX_FULL_HOLDS:]


def hold_classes(state: JobState) -> tuple[str, ...]:
    """The failure classes of all of the job's holds, each once."""
    count = hold_count(state)
    known = {number: name for number, _, name in state.hold_starts if name != FailureClass.UNKNOWN and number <= count}
    classes = set(known.values())
    if len(known) < count:
        classes.add(FailureClass.UNKNOWN.value)
    return tuple(sorted(classes))


def held_seconds(state: JobState, end_time: int | None, *, is_held: bool) -> float | None:
    """The time in holds that are over. None unless the start and end of each are known."""
    count = hold_count(state)
    over = max(count - 1, 0) if is_held else count
    spans = _hold_spans(state, end_time)[:over]
    lengths = [max(end - start, 0) for start, end in spans if start is not None and end is not None]
    return float(sum(lengths)) if len(lengths) == over else None


def queue_wait_seconds(state: JobState, job: Job, first_run: Run) -> float | None:
    """The time until the first start, less the time held. None if a hold that may lie before it has unknown times."""
    submit_time, first_start = job.submit_time, first_run.start_time
    if submit_time is None or not possible_time(submit_time):
        return None
    waited = first_start - submit_time
    spans = _hold_spans(state, None)
    for start, end in spans:
        if start is not None and start >= first_start:
            return float(max(waited, 0))
        if start is None or end is None:
            return None
        waited -= max(min(end, first_start) - max(start, submit_time), 0)
    return float(max(waited, 0)) if len(spans) == hold_count(state) else None


def _hold_spans(state: JobState, end_time: int | None) -> list[tuple[int | None, int | None]]:
    """The start and end of each hold in order, as far as the state has them."""
    if not (count := hold_count(state)):
        return []
    starts = {number: time for number, time, _ in state.hold_starts if time}
    ends = dict(state.releases)
    # A job that is removed on hold is held until its end. But a run after the hold shows a release that nobody saw.
    last_run_start = state.run_observations[-1].start_time if state.run_observations else 0
    if end_time and last_run_start <= starts.get(count, inf):
        ends.setdefault(count, end_time)
    numbers = range(1, min(count, len(state.hold_starts) + 1) + 1)
    return [(starts.get(number), ends.get(number)) for number in numbers]
