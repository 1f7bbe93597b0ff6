"""From an event to its notice: the type, the id that every repeat of it shares, and the body."""

from datetime import UTC, datetime
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec

from jobledger_consumers.ledger.derive import Records, derive
from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.samples import flags_of, metrics_of
from jobledger_consumers.ledger.state import SampleSummary, new_state
from jobledger_consumers.notify.filters import matches_any, wants
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_schemas.events import Ad, Finished, Held, JobEvent, RunEnded, RunStarted, Submitted, time_of
from jobledger_schemas.terms import NoticeType, Outcome

Announced = Submitted | RunStarted | RunEnded | Held | Finished

TOLD_BY: dict[str, type[Announced]] = {
    NoticeType.JOB_SUBMITTED: Submitted,
    NoticeType.JOB_HELD: Held,
    NoticeType.RUN_ENDED: RunEnded,
    NoticeType.JOB_FINISHED: Finished,
    NoticeType.DAG_STARTED: RunStarted,
    NoticeType.DAG_FINISHED: Finished,
}
_NO_AD = Ad({}, {})
_ABOUT_RUNS = (
    *("run_count", "wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds", "hs23_seconds", "cost"),
    *("input_bytes", "output_bytes", "wasted_core_seconds"),
)


class Notice:
    def __init__(self, notice_type: NoticeType, event: Announced, policy: Policy = NO_POLICY) -> None:
        self._policy = policy
        self.type = notice_type
        self.event = event
        self.time = time_of(event)

    @cached_property
    def key(self) -> bytes:
        """Receivers have stored these as ids, so how it is made must never change."""
        named = "\0".join(map(str, (self.event.job.id, self.type, *_occasion(self.event))))
        return blake2b(named.encode(), digest_size=16).digest()

    @property
    def last_run_start(self) -> int | None:
        """Of the run that it tells of, if a worker node may have sampled that."""
        event = self.event
        runs = (event.run,) if isinstance(event, RunEnded) else event.runs if isinstance(event, Finished) else ()
        return runs[-1].start_time if runs and runs[-1].hosts and self.type is not NoticeType.DAG_FINISHED else None

    def is_wanted_by(self, endpoint: WebhookSettings) -> bool:
        job = self._policy.attributed(self.event.job, _attributes(self.event)) if endpoint.groups else self.event.job
        return wants(endpoint, self.type, job, self.event.end if isinstance(self.event, Finished) else None)

    def body_for(self, endpoint: WebhookSettings) -> bytes:
        data, ad = dict(self._data), self.event.ad or _NO_AD
        if endpoint.attributes:
            attributes = _attributes(self.event).items()
            wanted = [pattern.lower() for pattern in endpoint.attributes]
            data["ad"] = {name: value for name, value in attributes if matches_any(name.lower(), wanted)}
        if endpoint.environment:
            data["environment"] = {
                name: ad.environment[name] for name in endpoint.environment if name in ad.environment
            }
        return encode_body(self.type, self.time, data)

    @cached_property
    def _data(self) -> dict[str, Any]:
        event = self.event
        records = _records_of(event, self._policy)
        data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(records.job, ad={}))
        del data["ad"], data["metrics"]
        if isinstance(event, Held) and event.status.attempt:
            # This event says nothing of the runs, and 0 would say that there were none.
            data |= dict.fromkeys(_ABOUT_RUNS)
        if isinstance(event, RunEnded):
            run = next(each for each in reversed(records.runs) if not each.reconstructed)
            data["run"] = msgspec.to_builtins(run) | {"number": records.job.run_count}
            data["requeued"] = event.requeued
            del data["run"]["metrics"]
        return data


def notice_of(event: JobEvent, policy: Policy = NO_POLICY) -> Notice | None:
    job = event.job
    is_dag = bool(job.dag and job.dag.manager)
    # Of a routed pair, the source is submitted before anything shows that it will be routed; the copy tells the rest.
    if not is_dag and (job.routed_from if isinstance(event, Submitted) else not job.chargeable):
        return None
    match event:
        case Finished():
            return Notice(NoticeType.DAG_FINISHED if is_dag else NoticeType.JOB_FINISHED, event, policy)
        case RunEnded():
            return Notice(NoticeType.RUN_ENDED, event, policy)
        case Held():
            return Notice(NoticeType.JOB_HELD, event, policy)
        case Submitted() if not is_dag:
            return Notice(NoticeType.JOB_SUBMITTED, event, policy)
        case RunStarted() if is_dag and not (event.earlier and event.earlier.count):
            return Notice(NoticeType.DAG_STARTED, event, policy)
    return None


def webhook_id(key: bytes) -> str:
    return f"msg_{key.hex()}"


def encode_body(notice_type: str, seconds: float, data: Any) -> bytes:
    timestamp = datetime.fromtimestamp(int(seconds) if possible_time(seconds) else 0, UTC)
    return msgspec.json.encode({"type": notice_type, "timestamp": timestamp, "data": data})


def with_metrics(body: bytes, watches: list[SampleSummary], run_start_time: int | None) -> bytes:
    """The body with the summary of the job's samples, as the record will have it."""
    document = msgspec.json.decode(body)
    job = document["data"]
    own = [watch for watch in watches if watch.owner == job["owner"]]
    of_run = [watch for watch in own if watch.run_start_time == run_start_time]
    for record, its_watches in ((job, own), (job.get("run"), of_run)):
        if record:
            record["metrics"] = metrics_of(its_watches, record["wall_seconds"])
            record["flags"] = sorted({*record["flags"], *flags_of(its_watches)})
    return msgspec.json.encode(document)


def _occasion(event: Announced) -> tuple[int, ...]:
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


def _records_of(event: Announced, policy: Policy) -> Records:
    state = new_state(event.job.id)
    merge(state, event)
    state.ad = _attributes(event)
    records = derive(state, policy)
    assert records is not None
    return records


def _attributes(event: Announced) -> dict[str, Any]:
    return event.ad.attributes | event.ad.bookkeeping if event.ad else {}
