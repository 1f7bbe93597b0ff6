"""Who is charged for each run. An owner can edit a job's group, but a run keeps the one that it ran under."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict, replace

from jobledger_consumers.ledger.state import (
    AT_THE_END,
    AT_THE_START,
    LATER,
    WHILE_RUNNING,
    JobState,
    RunAttributes,
    RunAttribution,
)
from jobledger_schemas.events import Attribution, Finished, Job, Run, RunEnded, RunStarted

_ROUNDING_SECONDS = 2
_LONGEST_VALUE = 1024
_start_time = attrgetter("start_time")

EventWithRun = RunStarted | RunEnded | Finished


def attributions_in(event: EventWithRun, runs: Sequence[Run]) -> Iterator[RunAttribution]:
    for run in runs:
        if run.attribution:
            looked = AT_THE_START if run.observed else WHILE_RUNNING
            yield RunAttribution(run.start_time, (looked, *_rank(event, run)[1:]), run.attribution)
        elif run is runs[-1]:
            yield RunAttribution(run.start_time, _rank(event, run), Attribution.of(event.job))


def attributes_in(event: EventWithRun, run: Run, names: Collection[str]) -> RunAttributes | None:
    """`names` are in small letters."""
    if not names or event.ad is None or run.ended is None:
        return None
    values: dict[str, str | int | None] = dict.fromkeys(sorted(names))
    for name, value in (event.ad.attributes | event.ad.bookkeeping).items():
        if name.lower() in names and isinstance(value, str | int):
            values[name.lower()] = str(value)[:_LONGEST_VALUE]
    return RunAttributes(run.start_time, _rank(event, run), values)


def job_at(state: JobState, job: Job, start_time: int) -> Job:
    """The job as it stood for the run that started then. A run of which nothing is known goes with the next."""
    index = bisect_left(state.attributions, start_time, key=_start_time)
    attribution = state.attributions[index].attribution if index < len(state.attributions) else None
    if attribution is None or attribution == Attribution.of(job):
        return job
    fields = asdict(attribution)
    if index == len(state.attributions) - 1 and len(state.end_views) > 1:
        # Each source's view of the end may lack something, and the job has the whole.
        fields = {name: value for name, value in fields.items() if value is not None}
        fields["labels"] = job.labels | attribution.labels
    return replace(job, **fields)


def ad_at(state: JobState, start_time: int) -> dict[str, Any]:
    """The same for its ad, as far as rules read it."""
    index = bisect_left(state.run_attributes, start_time, key=_start_time)
    if index == len(state.run_attributes):
        return state.ad
    values = state.run_attributes[index].values
    return {name: value for name, value in state.ad.items() if name.lower() not in values} | values


def _rank(event: EventWithRun, run: Run) -> tuple[int, ...]:
    """The word from nearest to the run's start wins. Reading it again, perhaps with other settings, wins too."""
    if isinstance(event, RunStarted):
        looked = AT_THE_START if event.observed else WHILE_RUNNING
    elif isinstance(event, RunEnded):
        looked = AT_THE_END if event.observed else LATER
    else:
        looked = AT_THE_END if (event.status.since or 0) <= (run.end_time or 0) + _ROUNDING_SECONDS else LATER
    return looked, run.trust, event.position.offset, int(event.read_time)
