"""Makes an event's notification: its type, the id that every repeat of it shares, who wants it, and its body."""

from collections.abc import Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import blake2b
from math import inf
from typing import Any

import msgspec

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.samples import CLOCK_SLACK_SECONDS, flags_of, metrics_of
from jobledger_consumers.ledger.state import SampleSummary, joined_ad, new_state
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_schemas.events import End, Finished, Held, Job, JobEvent, RunEnded, RunStarted, Submitted, time_of
from jobledger_schemas.terms import DagResult, NoticeType, Outcome

AnnouncedEvent = Submitted | RunStarted | RunEnded | Held | Finished

EVENT_CLASS_OF: dict[str, type[AnnouncedEvent]] = {
    NoticeType.JOB_SUBMITTED: Submitted,
    NoticeType.JOB_HELD: Held,
    NoticeType.RUN_ENDED: RunEnded,
    NoticeType.JOB_FINISHED: Finished,
    NoticeType.DAG_STARTED: RunStarted,
    NoticeType.DAG_FINISHED: Finished,
}
_FIELDS_ABOUT_RUNS = (
    *("run_count", "wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds", "hs23_seconds", "cost"),
    *("input_bytes", "output_bytes", "wasted_core_seconds"),
)


class Notification:
    """One thing to announce, before it is addressed to endpoints."""

    def __init__(self, notice_type: NoticeType, event: AnnouncedEvent, policy: Policy = NO_POLICY) -> None:
        self._policy = policy
        self.type = notice_type
        self.event = event
        self.time = time_of(event)

    @cached_property
    def key(self) -> bytes:
        """What the webhook id is made from. Receivers have stored those, so how it is made must never change."""
        named = "\0".join(map(str, (self.event.job.id, self.type, *_occasion(self.event))))
        return blake2b(named.encode(), digest_size=16).digest()

    @property
    def last_run_start(self) -> int | None:
        """The start of the run that it is about, if a worker node may have sampled that run."""
        match self.event:
            case RunEnded(run=run) | Finished(runs=[*_, run]) if self.type is not NoticeType.DAG_FINISHED:
                return run.start_time if run.hosts else None
        return None

    def is_wanted_by(self, endpoint: WebhookSettings) -> bool:
        event = self.event
        if self.type not in endpoint.events:
            return False
        if endpoint.outcomes and isinstance(event, Finished) and _outcomes(event.end).isdisjoint(endpoint.outcomes):
            return False
        job = msgspec.structs.replace(event.job, group=self._data["group"]) if endpoint.groups else event.job
        return _passes_filters(job, endpoint)

    def body_for(self, endpoint: WebhookSettings) -> bytes:
        data = dict(self._data)
        if endpoint.attributes:
            attributes = joined_ad(self.event.ad).items()
            wanted = [pattern.lower() for pattern in endpoint.attributes]
            data["ad"] = {name: value for name, value in attributes if _matches_any(name.lower(), wanted)}
        if endpoint.environment:
            variables = self.event.ad.environment if self.event.ad else {}
            data["environment"] = {name: variables[name] for name in endpoint.environment if name in variables}
        return encode_body(self.type, self.time, data)

    @cached_property
    def _data(self) -> dict[str, Any]:
        """The part of the body that all endpoints get: the job's record, as this one event shows it."""
        event = self.event
        state = new_state(event.job.id)
        merge(state, event)
        state.ad = joined_ad(event.ad)
        records = derive(state, self._policy)
        assert records is not None
        data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(records.job, ad={}))
        del data["ad"], data["metrics"]
        if isinstance(event, Held) and event.status.attempt:
            # This event says nothing of the runs, and 0 would say that there were none.
            data |= dict.fromkeys(_FIELDS_ABOUT_RUNS)
        if isinstance(event, RunEnded):
            run = next(each for each in reversed(records.runs) if not each.reconstructed)
            data["run"] = msgspec.to_builtins(run) | {"number": records.job.run_count}
            data["requeued"] = event.requeued
            del data["run"]["metrics"]
        return data


def notice_of(event: JobEvent, policy: Policy = NO_POLICY) -> Notification | None:
    """The event's notification, or None if such an event is not announced."""
    is_dag = bool(event.job.dag and event.job.dag.manager)
    if not is_dag and _is_left_to_another_job(event):
        return None
    match event:
        case Finished():
            return Notification(NoticeType.DAG_FINISHED if is_dag else NoticeType.JOB_FINISHED, event, policy)
        case RunEnded():
            return Notification(NoticeType.RUN_ENDED, event, policy)
        case Held():
            return Notification(NoticeType.JOB_HELD, event, policy)
        case Submitted() if not is_dag:
            return Notification(NoticeType.JOB_SUBMITTED, event, policy)
        case RunStarted() if is_dag and not (event.earlier and event.earlier.count):
            return Notification(NoticeType.DAG_STARTED, event, policy)
    return None


def _is_left_to_another_job(event: JobEvent) -> bool:
    """Of a routed pair the source announces the submission, before anything shows the routing; the copy the rest."""
    return bool(event.job.routed_from) if isinstance(event, Submitted) else not event.job.chargeable


def _passes_filters(job: Job, endpoint: WebhookSettings) -> bool:
    if endpoint.top_level_only and job.dag and (job.dag.node or job.dag.parent):
        return False
    labels = {name.lower(): value for name, value in job.labels.items()}
    filters = [(job.owner, endpoint.owners), (job.group, endpoint.groups), (job.scheduler, endpoint.schedulers)]
    filters += ((labels.get(name.lower()), (pattern,)) for name, pattern in endpoint.labels.items())
    return all(value is not None and _matches_any(value, patterns) for value, patterns in filters if patterns)


def _matches_any(text: str, patterns: Sequence[str]) -> bool:
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)


def _outcomes(end: End) -> set[str]:
    """A DAG is judged by its result; one that was aborted has also failed."""
    if end.dag_result is DagResult.ABORTED:
        return {end.dag_result, Outcome.FAILED}
    return {end.dag_result or end.outcome}


def webhook_id(key: bytes) -> str:
    return f"msg_{key.hex()}"


def encode_body(notice_type: str, seconds: float, data: Any) -> bytes:
    timestamp = datetime.fromtimestamp(int(seconds) if possible_time(seconds) else 0, UTC)
    return msgspec.json.encode({"type": notice_type, "timestamp": timestamp, "data": data})


def with_metrics(body: bytes, summaries: list[SampleSummary], run_start_time: int | None) -> bytes:
    """The body with the summary of the job's samples, as the record will have it."""
    document = msgspec.json.decode(body)
    job = document["data"]
    own = [each for each in summaries if each.owner == job["owner"]]
    # A node may give a run's start by its own clock, and another run may have begun while this has waited.
    ended = datetime.fromisoformat(document["timestamp"]).timestamp()
    earliest = inf if run_start_time is None else run_start_time - CLOCK_SLACK_SECONDS
    of_run = [each for each in own if each.run_start_time == run_start_time or earliest <= each.run_start_time < ended]
    for record, its_summaries in ((job, own), (job.get("run"), of_run)):
        if record:
            record["metrics"] = metrics_of(its_summaries, record["wall_seconds"])
            record["flags"] = sorted({*record["flags"], *flags_of(its_summaries)})
    return msgspec.json.encode(document)


def _occasion(event: AnnouncedEvent) -> tuple[int, ...]:
    """What tells this notification from others of the same job and type."""
    match event:
        case Finished():
            # A true end that follows an unknown one is news again.
            return event.status.attempt, int(event.end.outcome is Outcome.UNKNOWN)
        case RunEnded():
            # Sources disagree on the first attempt of a run that was reconnected, but not on its last.
            return event.run.start_time, event.run.attempt + event.run.reconnects
        case Held():
            return (event.hold.number,)
    return ()
