"""Which notices an endpoint has asked for."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_schemas.events import End, Job
from jobledger_schemas.terms import DagResult, NoticeType, Outcome


def wants(endpoint: WebhookSettings, notice_type: NoticeType, job: Job, end: End | None) -> bool:
    if notice_type not in endpoint.events:
        return False
    if endpoint.top_level_only and job.dag and (job.dag.node or job.dag.parent):
        return False
    if endpoint.outcomes and end and not _outcomes(end).intersection(endpoint.outcomes):
        return False
    labels = {name.lower(): value for name, value in job.labels.items()}
    demands = [(job.owner, endpoint.owners), (job.group, endpoint.groups), (job.scheduler, endpoint.schedulers)]
    demands += ((labels.get(name.lower()), (pattern,)) for name, pattern in endpoint.labels.items())
    return all(value is not None and matches_any(value, patterns) for value, patterns in demands if patterns)


def matches_any(text: str, patterns: Sequence[str]) -> bool:
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)


def _outcomes(end: End) -> set[str]:
    """A DAG is judged by its result; one that was aborted has also failed."""
    result = end.dag_result
    if result is None:
        return {end.outcome}
    return {result, Outcome.FAILED} if result is DagResult.ABORTED else {result}
