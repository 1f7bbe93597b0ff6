"""Decides the wall time to charge, where the server states none, or one that the run's start and end contradict."""

from jobledger_producers.openpbs.jobs.outcomes import is_torque
from jobledger_producers.openpbs.jobs.values import Fields, number
from jobledger_schemas.terms import Flag, RunEnding

# A node reports a job's usage at least this often.
SAMPLING_SECONDS = 120
# The server notes a start a little after the node does.
_MAX_EXCESS_SECONDS = 60
# For a prologue, an epilogue and the copying of files, which the node's figure leaves out.
_MAX_SHORTFALL_SECONDS = 600
_MAX_ESTIMATE_SECONDS = 366 * 86_400
_FORCED_DELETE = (None, 265)
_MEASURED_TO_THE_END = (RunEnding.EXITED, RunEnding.SIGNALLED, RunEnding.KILLED, RunEnding.REMOVED)


def charged_wall(
    fields: Fields, ended: RunEnding, end_time: int, suspended_seconds: int | None, cores: int | None
) -> tuple[int | None, Flag | None]:
    """The seconds to charge, and why they are in doubt. `suspended_seconds` is None if a suspension may be missed."""
    stated, start = number(fields, "resources_used.walltime"), number(fields, "stime")
    if not start:
        return stated, None
    elapsed = end_time - start
    held = elapsed - (suspended_seconds or 0)
    if stated is not None and stated > elapsed + _MAX_EXCESS_SECONDS:
        # An end before the start shows only that the server's clock was wrong.
        return (stated if elapsed < 0 else max(held, 0)), Flag.WALL_INCONSISTENT
    if ended is RunEnding.NOT_STARTED:
        return stated, None
    if stated is None:
        estimate = _estimate(fields, held)
        return estimate, None if estimate is None else Flag.WALL_ESTIMATED
    if held - stated <= SAMPLING_SECONDS:
        return stated, None
    # Torque writes no record of a suspension.
    is_held_certain = suspended_seconds is not None or is_torque(fields)
    return _when_stated_is_short(fields, ended, stated, held, cores, is_held_certain=is_held_certain)


def _when_stated_is_short(
    fields: Fields, ended: RunEnding, stated: int, held: int, cores: int | None, *, is_held_certain: bool
) -> tuple[int, Flag | None]:
    """The server states well less than the run held its nodes. That stands, unless it cannot be true."""
    estimate = _estimate(fields, held)
    if not _is_measured_to_the_end(fields, ended):
        # Its figure is the last sample; 0 means that there was none.
        return (estimate, Flag.WALL_ESTIMATED) if stated <= 0 and estimate else (stated, None)
    if _is_too_short_for_its_cpu(fields, stated, cores):
        return max(stated, estimate or 0), Flag.WALL_INCONSISTENT
    return stated, Flag.WALL_INCONSISTENT if is_held_certain and held - stated > _MAX_SHORTFALL_SECONDS else None


def _estimate(fields: Fields, held: int) -> int | None:
    """However late the server heard of the end, the node would have stopped the job at its limit."""
    seconds = min(held, number(fields, "Resource_List.walltime") or held)
    return seconds if 0 <= seconds <= _MAX_ESTIMATE_SECONDS else None


def _is_measured_to_the_end(fields: Fields, ended: RunEnding) -> bool:
    is_forced = ended is RunEnding.REMOVED and number(fields, "Exit_status") in _FORCED_DELETE
    return ended in _MEASURED_TO_THE_END and not is_forced


def _is_too_short_for_its_cpu(fields: Fields, stated: int, cores: int | None) -> bool:
    """Twice its cores leaves room for two threads on each, and for a job that takes more than it was given."""
    cpu = number(fields, "resources_used.cput") or 0
    return stated <= 0 or bool(cores and cpu > 2 * cores * (stated + SAMPLING_SECONDS))
