"""A job's holds. What a producer watched beats the scheduler's counter, which history has and which can be too high."""

from jobledger_consumers.ledger.state import JobState
from jobledger_schemas.events import Hold
from jobledger_schemas.terms import FailureClass

HOLDS_KEPT = 20


def hold_count(state: JobState) -> int:
    """By the source that followed the job furthest, and never fewer than were watched."""
    return max(state.hold_count, state.description.status.hold_count if state.description else 0)


def latest_holds(state: JobState) -> list[Hold]:
    """Oldest first."""
    count = hold_count(state)
    # Of two with one number, that with a time comes last.
    return list({hold.number: hold for hold in state.holds if hold.number <= count}.values())[-HOLDS_KEPT:]


def hold_classes(state: JobState) -> tuple[str, ...]:
    count = hold_count(state)
    known = {number: name for number, _, name in state.hold_starts if name != FailureClass.UNKNOWN and number <= count}
    return tuple(sorted({*known.values(), *([FailureClass.UNKNOWN.value] if len(known) < count else [])}))
