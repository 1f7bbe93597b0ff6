"""Reads from an ad the fields that identify a job in a report, and that say who is charged for it."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.jobs import condor_c, dags, routing
from jobledger_schemas.events import Job, Resources
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import Flag

_MAX_ACCOUNT_LENGTH = 255
# A client may stamp QDate by its own clock, and a large submit takes time.
_CLOCK_SLACK_SECONDS = 3600
_SUBMIT_SLACK_SECONDS = 86_400


def identify(ad: JobAd, job_id: JobId, job_in_queue: Callable[[str], Job | None]) -> Job:
    """The fields that are fixed when a job is first seen, whatever its owner edits later."""
    user = (ad.text("user") or "")[:_MAX_ACCOUNT_LENGTH]
    owner = (ad.text("owner") or user.partition("@")[0])[:_MAX_ACCOUNT_LENGTH] or None
    dag = dags.place_in_dag(ad, owner, job_in_queue)
    submit_time, flags = _submit_time(ad, job_id.epoch)
    routed_from = routing.source_of(ad)
    vo, token_issuer = _inherited_credentials(ad, owner, job_in_queue(routed_from)) if routed_from else (None, None)
    return Job(
        id=str(job_id),
        system="htcondor",
        scheduler=job_id.scheduler,
        job_id=job_id.job_id,
        owner=owner,
        user=user or None,
        submit_time=submit_time,
        chargeable=not (dag and dag.manager),
        dag=dag,
        flags=flags,
        vo=vo,
        token_issuer=token_issuer,
        routed_from=routed_from,
    )


def describe(job: Job, ad: JobAd, labels: Sequence[str], request: Resources | None) -> Job:
    """The job, with the fields that follow its ad brought up to date."""
    group, accounting_user = _accounting(ad, job.owner)
    return replace(
        job,
        group=group,
        accounting_user=accounting_user,
        project=ad.sendable_text("projectname"),
        name=ad.sendable_text("jobbatchname"),
        labels={name: text for name in labels if (text := ad.sendable_text(name.lower())) is not None},
        request=request,
        dag=dags.with_progress(job.dag, ad),
        # Only the schedd can write these two. The token that a copy was submitted with is the router's own.
        vo=ad.sendable_text("x509userproxyvoname") or job.vo,
        token_issuer=job.token_issuer or ad.sendable_text("authtokenissuer"),
        forwarding=condor_c.forwarding_of(ad, job.forwarding),
        forwarded_from=job.forwarded_from or condor_c.forwarded_from(ad, job.id),
    )


def with_flag(job: Job, flag: Flag) -> Job:
    return replace(job, flags=tuple(sorted({*job.flags, flag.value})))


def _inherited_credentials(ad: JobAd, owner: str | None, source: Job | None) -> tuple[str | None, str | None]:
    """A copy's VO and token issuer. Anyone can write those that a CE passes on, so a source at hand overrules them."""
    if source and source.owner == owner and not source.chargeable:
        return source.vo, source.token_issuer
    return ad.sendable_text("orig_x509userproxyvoname"), ad.sendable_text("orig_authtokenissuer")


def _submit_time(ad: JobAd, epoch: int) -> tuple[int | None, tuple[str, ...]]:
    """QDate, which an owner can set. If it is far from the epoch of the id: the likelier of the two, with a flag."""
    queued = ad.time("qdate")
    if queued is None or epoch <= 0 or _could_be_submit_time(ad, queued, epoch):
        return queued or epoch or None, ()
    # Where the job was doing things before its supposed birth, it is the epoch that was edited.
    last_change = ad.time("enteredcurrentstatus") or epoch
    epoch_is_false = epoch > last_change + _CLOCK_SLACK_SECONDS
    return min(queued, epoch) if epoch_is_false else epoch, (Flag.TIME_IMPOSSIBLE.value,)


def _could_be_submit_time(ad: JobAd, queued: int, born: int) -> bool:
    # A factory makes its jobs any time after the submit.
    from_factory = any(map(ad.get, ("jobmaterializedigestfile", "jobmaterializenextprocid")))
    return queued <= born + _CLOCK_SLACK_SECONDS and (from_factory or queued >= born - _SUBMIT_SLACK_SECONDS)


def _accounting(ad: JobAd, owner: str | None) -> tuple[str | None, str | None]:
    """The group and its user. AccountingGroup is what the negotiator charges; the others say where to split it."""
    group, user, whole = map(ad.sendable_text, ("acctgroup", "acctgroupuser", "accountinggroup"))
    if whole is None or whole == ".".join(filter(None, (group, user))):
        return group, user
    if group and f"{whole}.".startswith(f"{group}."):
        return group, whole[len(group) + 1 :] or user
    return _split_at_user(whole, [name for name in (user, owner) if name])


def _split_at_user(whole: str, known_users: list[str]) -> tuple[str | None, str | None]:
    """The last dot parts group and user, but a user's name can have dots, and so can a domain behind it."""
    name, at, domain = whole.partition("@")
    for known in known_users:
        if known in (name, whole) and "." in known:
            return None, whole
        if name.endswith(f".{known}"):
            return name.removesuffix(f".{known}") or None, known + at + domain
    head, _, tail = name.rpartition(".")
    return (head, tail + at + domain or None) if head else (whole, None)
