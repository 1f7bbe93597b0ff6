"""How long a job was held, and how long it waited for its first start."""

from math import inf

from jobledger_consumers.ledger.holds import hold_count
from jobledger_consumers.ledger.state import JobState


def held_seconds(state: JobState, end_time: int | None, *, is_held: bool) -> float | None:
    """Of the holds that are over. None unless each one's start and end are known."""
    if not (count := hold_count(state)):
        return 0.0
    spans = _spans(state, end_time)[: count - is_held]
    if len(spans) < count - is_held or any(start is None or end is None for start, end in spans):
        return None
    return float(sum(max((end or 0) - (start or 0), 0) for start, end in spans))


def queue_wait_seconds(state: JobState, submit_time: int | None, first_start: int | None) -> float | None:
    """None if a hold that may lie before the start has unknown times."""
    if submit_time is None or first_start is None:
        return None
    count = hold_count(state)
    waited, spans = first_start - submit_time, _spans(state, None) if count else []
    for start, end in spans:
        if (start or -inf) >= first_start:
            break
        if start is None or end is None:
            return None
        waited -= max(min(end, first_start) - max(start, submit_time), 0)
    else:
        if len(spans) < count:
            return None
    return float(max(waited, 0))


def _spans(state: JobState, end_time: int | None) -> list[tuple[int | None, int | None]]:
    """In order, as far as the state has them. A job that is removed on hold is held until its end."""
    count = hold_count(state)
    starts = {number: time for number, time, _ in state.hold_starts if time}
    last_start = state.sightings[-1].start_time if state.sightings else 0
    # A run after its last hold shows a release that nobody saw.
    held_to_the_end = end_time and last_start <= starts.get(count, inf)
    ends = ({count: end_time} if held_to_the_end else {}) | dict(state.releases)
    numbers = range(1, min(count, len(state.hold_starts) + 1) + 1)
    return [(starts.get(number), ends.get(number)) for number in numbers]
