"""Follows the status of a job that is in the queue: whether it is idle, running or held, and how often it was held."""

from msgspec import Struct

from jobledger_producers.htcondor.classads.names import HELD, ON_A_SLOT, PARALLEL_UNIVERSE, REMOVED, TERMINAL
from jobledger_producers.htcondor.jobs import holds
from jobledger_producers.htcondor.jobs.describe import with_flag
from jobledger_producers.htcondor.jobs.lifecycle.state import TrackedJob
from jobledger_producers.htcondor.jobs.observation import FOUND, Observation
from jobledger_schemas.events import Hold, Status
from jobledger_schemas.terms import Flag, State


class HoldChange(Struct, frozen=True, kw_only=True):
    """What one observation has shown of a job's holds."""

    count: int
    new_hold: Hold | None
    was_released: bool


def update_holds(tracked: TrackedJob, seen: Observation) -> HoldChange:
    """Counts each change to JobStatus 5 as a hold. NumHolds is believed only for the time that we did not watch."""
    status, previous = seen.ad.status, tracked.shown_status
    is_held = status == HELD
    count = _count_holds(tracked, seen, is_held=is_held)
    new_hold = None
    if is_held and count > tracked.status.hold_count:
        new_hold = holds.current(seen.ad, count)
        tracked.holds = holds.with_hold(tracked.holds, new_hold)
    # Over a gap, only the ad's latest change of status has a time.
    comes_from_hold = (seen.ad.integer("lastjobstatus") if seen.follows_gap else previous) == HELD
    if status == REMOVED and previous != REMOVED:
        tracked.removed_on_hold = comes_from_hold
    tracked.shown_status = status
    was_released = previous == HELD and comes_from_hold and not is_held and status not in TERMINAL
    return HoldChange(count=count, new_hold=new_hold, was_released=was_released)


def update(tracked: TrackedJob, seen: Observation, change: HoldChange) -> None:
    """Sets the status that the job's events will carry, unless it has ended. A release has that status's time."""
    if tracked.end is None:
        state = _state(tracked, seen)
        tracked.status = Status(state, _time_of_state(state, tracked, seen), tracked.runs.attempt, change.count)
    if change.was_released:
        tracked.holds = holds.with_release(tracked.holds, change.count, tracked.status.since)


def _count_holds(tracked: TrackedJob, seen: Observation, *, is_held: bool) -> int:
    """The job's number of holds. Those that began and ended unseen are added to its list, as far as the ad tells."""
    known, counters = tracked.status.hold_count, holds.counted_in(seen.ad)
    unseen = max(counters.total - tracked.shown_holds, 0) if seen.follows_gap else 0
    tracked.shown_holds = counters.total
    if unseen and counters.is_estimate:
        tracked.job = with_flag(tracked.job, Flag.HOLD_COUNT_ESTIMATED)
    if seen.kind is FOUND and holds.was_spooled(seen.ad):
        unseen += 1
    if not unseen:
        return known + 1 if is_held and tracked.shown_status != HELD else known
    count = known + unseen
    tracked.holds = holds.with_unseen(tracked.holds, seen.ad, known, count - 1 if is_held else count)
    return count


def _state(tracked: TrackedJob, seen: Observation) -> State:
    ad, status = seen.ad, seen.ad.status
    if status == HELD:
        return State.HELD
    if tracked.runs.open:
        return State.RUNNING
    # The other procs of a parallel job have no run of their own, nor has the source of a routed one.
    if status in ON_A_SLOT and (tracked.runs.mirrored or (ad.proc_id > 0 and ad.universe == PARALLEL_UNIVERSE)):
        return State.RUNNING
    if status in TERMINAL and not seen.is_first:
        # It is about to be finished, which only `Finished` says.
        return tracked.status.state
    return State.IDLE


def _time_of_state(state: State, tracked: TrackedJob, seen: Observation) -> int | None:
    """When the job entered that state."""
    known, run = tracked.status, tracked.runs.open
    if run and state is State.RUNNING and known.state is not State.HELD:
        still_running_since = known.since if known.state is State.RUNNING else None
        return max(run.run.start_time, still_running_since or 0)
    if state is not known.state or seen.is_first:
        return seen.ad.time("enteredcurrentstatus")
    return known.since
