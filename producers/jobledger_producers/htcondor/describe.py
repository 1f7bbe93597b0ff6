"""From an ad to the fields that identify a job in a report."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor import dags
from jobledger_producers.htcondor.ads import JobAd
from jobledger_schemas.events import Job, Resources
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import Flag

_LONGEST_ACCOUNT = 255
# A client may stamp QDate by its own clock, and a large submit takes time.
_CLOCK_SLACK_SECONDS = 3600
_SUBMIT_SLACK_SECONDS = 86_400


def identify(ad: JobAd, job_id: JobId, job_in_queue: Callable[[str], Job | None]) -> Job:
    """The fields that are fixed when a job is first seen, whatever its owner edits later."""
    user = (ad.text("user") or "")[:_LONGEST_ACCOUNT]
    owner = (ad.text("owner") or user.partition("@")[0])[:_LONGEST_ACCOUNT] or None
    dag = dags.place_in_dag(ad, owner, job_in_queue)
    queued = ad.time("qdate")
    doubted = queued is not None and job_id.epoch > 0 and not _could_be_submit_time(ad, queued, job_id.epoch)
    # Where the job was doing things before its supposed birth, it is the epoch that was edited.
    last_change = ad.time("enteredcurrentstatus") or job_id.epoch
    epoch_is_false = job_id.epoch > last_change + _CLOCK_SLACK_SECONDS
    born = queued if epoch_is_false and queued and queued < job_id.epoch else job_id.epoch or None
    return Job(
        id=str(job_id),
        system="htcondor",
        scheduler=job_id.scheduler,
        job_id=job_id.job_id,
        owner=owner,
        user=user or None,
        submit_time=born if doubted else queued or born,
        chargeable=not (dag and dag.manager),
        dag=dag,
        flags=(Flag.TIME_IMPOSSIBLE.value,) if doubted else (),
    )


def describe(job: Job, ad: JobAd, labels: Sequence[str], request: Resources | None) -> Job:
    """The job, with the fields that follow its ad brought up to date."""
    group, accounting_user = _accounting(ad)
    return replace(
        job,
        group=group,
        accounting_user=accounting_user,
        project=ad.sendable_text("projectname"),
        name=ad.sendable_text("jobbatchname"),
        labels={name: text for name in labels if (text := ad.sendable_text(name.lower())) is not None},
        request=request,
        dag=dags.with_progress(job.dag, ad),
    )


def _could_be_submit_time(ad: JobAd, queued: int, born: int) -> bool:
    # A factory makes its jobs any time after the submit.
    from_factory = any(map(ad.get, ("jobmaterializedigestfile", "jobmaterializenextprocid")))
    return queued <= born + _CLOCK_SLACK_SECONDS and (from_factory or queued >= born - _SUBMIT_SLACK_SECONDS)


def _accounting(ad: JobAd) -> tuple[str | None, str | None]:
    """AccountingGroup is what the negotiator charges; the other two only say where to split it."""
    group, user, whole = map(ad.sendable_text, ("acctgroup", "acctgroupuser", "accountinggroup"))
    if whole is None or whole == ".".join(filter(None, (group, user))):
        return group, user
    if group and f"{whole}.".startswith(f"{group}."):
        return group, whole[len(group) + 1 :] or user
    head, _, tail = whole.rpartition(".")
    return (head, tail or None) if head else (whole, None)
