"""Works out who is charged for each run. An owner can edit a job's group, but a run keeps the one that it ran under."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict, replace

from jobledger_consumers.ledger.policy import MAX_VALUE_LENGTH
from jobledger_consumers.ledger.precedence import attribution_rank
from jobledger_consumers.ledger.state import Erased, JobState, RunAttributes, RunAttribution, joined_ad
from jobledger_schemas.events import Attribution, Finished, Job, Run, RunEnded, RunStarted

EventWithRun = RunStarted | RunEnded | Finished

_start_time = attrgetter("start_time")


def attributions_in(event: EventWithRun, runs: Sequence[Run]) -> Iterator[RunAttribution]:
    """What the event says that its runs ran under. The job's present values speak only for the last of them."""
    for run in runs:
        if run.attribution:
            yield RunAttribution(run.start_time, attribution_rank(event, run, is_remembered=True), run.attribution)
        elif run is runs[-1]:
            yield RunAttribution(run.start_time, attribution_rank(event, run), Attribution.of(event.job))


def attributes_in(event: EventWithRun, run: Run, names: Collection[str]) -> RunAttributes | None:
    """The values that the event's ad has of these attributes, for a run that has ended. The names are in lower case."""
    if not names or event.ad is None or run.ended is None:
        return None
    values: dict[str, str | int | None] = dict.fromkeys(sorted(names))
    for name, value in joined_ad(event.ad).items():
        if name.lower() in names and isinstance(value, str | int):
            values[name.lower()] = str(value)[:MAX_VALUE_LENGTH]
    return RunAttributes(run.start_time, attribution_rank(event, run), values)


def job_at(state: JobState, job: Job, start_time: int) -> Job:
    """The job as it was for the run that started then. A run of which nothing is known goes with the next."""
    index = bisect_left(state.attributions, start_time, key=_start_time)
    attribution = state.attributions[index].attribution if index < len(state.attributions) else None
    if attribution is None or attribution == Attribution.of(job):
        return job
    fields = asdict(attribution)
    if index == len(state.attributions) - 1 and len(state.end_observations) > 1:
        # Each source's observation of the end may lack something, and the job has the whole.
        fields = {name: value for name, value in fields.items() if value is not None}
        fields["labels"] = job.labels | attribution.labels
    return replace(job, **fields)


def with_erased_payer(job: Job, erased: Erased, start_time: int | None) -> Job:
    """The erased job with the payer of the run that started then, or with None that of its own record."""
    payers = erased.runs or erased.provisional
    later = (each for each in payers if start_time is not None and each.start_time >= start_time)
    payer = next(later, None) or erased.job or next(reversed(payers), None)
    return replace(job, group=payer.group, project=payer.project, vo=payer.vo or job.vo) if payer else job


def ad_at(state: JobState, start_time: int) -> dict[str, Any]:
    """The ad as it was for the run that started then, as far as the site's rules read it."""
    index = bisect_left(state.run_attributes, start_time, key=_start_time)
    if index == len(state.run_attributes):
        return state.ad
    values = state.run_attributes[index].values
    return {name: value for name, value in state.ad.items() if name.lower() not in values} | values
