"""The source of a routed pair. The runs that its ad shows are its copy's, which reports them itself."""

from jobledger_producers.htcondor import routing
from jobledger_producers.htcondor.ads import JobAd
from jobledger_producers.htcondor.runs.history import RunHistory
from jobledger_producers.htcondor.vocabulary import TERMINAL


def shows_anothers_runs(history: RunHistory, ad: JobAd, written: set[str] | None) -> bool:
    """`written` is None for an ad that may have changed unseen."""
    if history.open or history.remote or not routing.was_claimed(ad):
        history.mirrored = False
    else:
        ran_here = routing.shows_run_here(ad, written if history.last else None)
        history.mirrored = not (ran_here or routing.has_slot_here(ad))
    if history.mirrored:
        # It may be handed back and run here, with counters that go on from its copy's.
        history.shown_count = ad.integer("jobruncount") or 0
        history.credited = ad.number("remotewallclocktime") or 0.0
    return history.mirrored


def only_stands_for_copy(history: RunHistory, ad: JobAd, *, after_gap: bool) -> bool:
    # A router lets go of a source once it is removed, which a later look cannot tell from letting go before.
    with_router = history.mirrored and (routing.is_claimed(ad) or (after_gap and ad.status in TERMINAL))
    return with_router and history.last is None
