"""The parts of a job's id. Owners can edit GlobalJobId, so as little as possible is taken from it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.settings import is_scheduler_name

UNKNOWN_SCHEDULER = "unknown"


class GlobalId(NamedTuple):
    """The parts of a GlobalJobId, each None if it is missing or malformed."""

    scheduler: str | None = None
    job_id: str | None = None
    epoch: int | None = None


def parse_global_id(text: object) -> GlobalId:
    """Splits `<schedd>#<C.P>#<epoch>`, where a site may have turned the epoch off."""
    if not isinstance(text, str):
        return GlobalId()
    scheduler, job_id, epoch, *_ = [*text.split("#", 3), "", ""]
    return GlobalId(
        scheduler if job_id and is_scheduler_name(scheduler) else None,
        job_id or None,
        int(epoch) if epoch.isascii() and epoch.isdigit() and len(epoch) <= 18 else None,
    )


def epoch_of(ad: JobAd, global_id: GlobalId | None = None) -> int:
    """The time in the job's id: by default the one that the ad shows now, which is what history will show."""
    epoch = (global_id or parse_global_id(ad.value("globaljobid"))).epoch
    return (ad.time("qdate") or 0) if epoch is None else epoch


def commonest_scheduler(ads: Iterable[JobAd]) -> str | None:
    """The name that most of a queue's jobs bear, for want of one that the schedd was seen to write."""
    shown = ((parse_global_id(ad.value("globaljobid")), ad.job_id) for ad in ads)
    votes = Counter(found.scheduler for found, job_id in shown if found.scheduler and found.job_id == job_id)
    return min(votes, key=lambda name: (-votes[name], name), default=None)
