"""The events of a job of which we have one ad, by the same rules as for a job first met in a snapshot."""

from collections.abc import Sequence

from jobledger_producers.htcondor.ads import JobAd
from jobledger_producers.htcondor.schedd import transitions
from jobledger_producers.htcondor.schedd.tracked import TrackedJob
from jobledger_producers.htcondor.schedd.transitions import Step
from jobledger_producers.htcondor.vocabulary import TERMINAL
from jobledger_schemas.events import Held, Hold, Job, JobEvent, Position, Status
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import State


def last_change(ad: JobAd) -> int:
    return max(ad.time("enteredcurrentstatus") or 0, ad.time("jobfinishedhookdone") or 0)


def events_of_job(
    ad: JobAd, job: Job, shown_id: JobId, labels: Sequence[str], read_time: float, *, in_history: bool
) -> list[JobEvent]:
    # Not the byte: one job can be in several files. With no origin, any word of the queue log ranks higher.
    position = Position("history", origin=0, generation=1, offset=last_change(ad))
    has_left = in_history or ad.status in TERMINAL
    step = Step(ad, set(), position, read_time, observed=False, first=True, after_gap=True, leaving=has_left)
    tracked = TrackedJob(job, Status(State.IDLE), shown_epoch=shown_id.epoch)
    events = transitions.advance(tracked, step, labels)
    if tracked.end is None or (finished := transitions.final_event(tracked, step)) is None:
        return events
    if not (tracked.status.hold_count and ad.get("lastholdreason")):
        return [finished]
    code, subcode = ad.integer("lastholdreasoncode"), ad.integer("lastholdreasonsubcode")
    hold = Hold(tracked.status.hold_count, None, code, subcode, ad.sendable_text("lastholdreason"))
    return [finished, Held(tracked.job, tracked.status, position, False, read_time, hold)]
