"""Recognises the two jobs of a routed pair.

A job router claims a source job, submits a copy that does the work, and mirrors the copy onto the source.
An owner can write every attribute that a router writes. So those only ever explain figures that come with no sign of a
run on this schedd, and a job that shows such a sign is followed and charged like any other.
"""

import re

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import GRID_UNIVERSE, ON_THE_ACCESS_POINT, PARALLEL_UNIVERSE, keys

# The schedd writes these for its own runs, and a router does not mirror them.
_CLAIMS = keys("PublicClaimId LastPublicClaimId StartdPrincipal")
_SLOT_TIME = "cumulativeslottime"
WATCHED_KEYS = _CLAIMS | {_SLOT_TIME}
_NEVER_ROUTED = ON_THE_ACCESS_POINT | {GRID_UNIVERSE, PARALLEL_UNIVERSE}
# It holds a job that is exported, whose results come back with no copy to charge.
_EXPORTER = "Lumberjack"
_JOB_ID = re.compile(r"[0-9]{1,18}\.[0-9]{1,18}")


def source_of(ad: JobAd) -> str | None:
    """If the job is a copy: the id that its source has, on this schedd or another."""
    source = ad.text("routedfromjobid")
    return source if source and _JOB_ID.fullmatch(source) and ad.text("routedby") else None


def predates_copy(ad: JobAd, time: int | None) -> bool:
    """Whether a copy's date is older than itself. A second copy inherits the first's dates, but not its wall time."""
    return time is not None and time < (ad.time("qdate") or 0) and source_of(ad) is not None


def was_claimed(ad: JobAd) -> bool:
    """Whether a router has the job, or had it: one that lets go leaves ManagedManager empty."""
    manager = ad.get("managedmanager")
    return manager is not None and manager.value != _EXPORTER and ad.universe not in _NEVER_ROUTED


def is_claimed(ad: JobAd) -> bool:
    return ad.value("managed") in ("External", "ScheddDone")


def has_slot_here(ad: JobAd) -> bool:
    return ad.get("publicclaimid") is not None


def shows_run_here(ad: JobAd, written: set[str] | None = None) -> bool:
    """Whether those keys, or any, show a run on this schedd. To exist is enough, as an owner can edit a value."""
    signs = WATCHED_KEYS if written is None else WATCHED_KEYS & written
    return any(ad.number(key) if key == _SLOT_TIME else ad.get(key) for key in signs)
