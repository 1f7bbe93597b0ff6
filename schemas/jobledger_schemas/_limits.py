"""Refuses events that Avro can express but no store can keep. Our producers never send one; another program might."""

from jobledger_schemas import events
from jobledger_schemas.events import LABEL_NAME, MAX_LABELS, MAX_SERIES, SERIES_NAME
from jobledger_schemas.ids import MAX_ID_BYTES, parse_job_id

_MAX_SOURCE_LENGTH = 16
_MAX_TEXT_LENGTH = 255
# Low enough that sums of them fit too.
_MAX_FIGURE = 1e200
_MAX_COUNT = 2**40


def require_storable(event: events.Event) -> None:
    """Raise ValueError, with the reason, if a store could not keep the event. Its job is checked apart."""
    if isinstance(event, events.Aliased):
        parse_job_id(event.alias)
    elif isinstance(event, events.JobEvent):
        for run in _runs_in(event):
            if run.attribution:
                _require_plain_labels(run.attribution.labels)
    elif isinstance(event, events.Sample):
        parse_job_id(event.id)
        summary = event.summary or events.Summary(0, 0)
        _require_plain_names(event, summary)
        _require_summable(event, summary)
    else:
        # The id of a scheduler's record is the heartbeat's key and its source.
        has_long_source = isinstance(event, events.Heartbeat) and len(event.position.source) > _MAX_SOURCE_LENGTH
        if has_long_source or len(events.key_of(event).encode()) > MAX_ID_BYTES:
            raise ValueError("its id is too long")


def require_storable_job(job: events.Job) -> None:
    parse_job_id(job.id)
    if job.forwarding:
        parse_job_id(job.forwarding.known_as)
    if job.forwarded_from is not None:
        parse_job_id(job.forwarded_from)
    _require_plain_labels(job.labels)


def _require_plain_labels(labels: dict[str, str]) -> None:
    if len(labels) > MAX_LABELS or not all(map(LABEL_NAME.fullmatch, labels)):
        raise ValueError("its labels are too many, or not plain names")


def _runs_in(event: events.JobEvent) -> tuple[events.Run, ...]:
    if isinstance(event, (events.RunStarted, events.RunEnded)):
        return (event.run,)
    return event.runs if isinstance(event, events.Finished) else ()


def _require_plain_names(sample: events.Sample, summary: events.Summary) -> None:
    for named in (sample.values, sample.script_values, summary.series, summary.scripts, summary.script_problems):
        if len(named) > MAX_SERIES or not all(map(SERIES_NAME.fullmatch, named)):
            raise ValueError("its series are too many, or not plain names")
    texts = (sample.host, sample.slot, sample.owner, *summary.script_problems.values())
    if max(map(len, texts)) > _MAX_TEXT_LENGTH:
        raise ValueError("a text in it is too long")


def _require_summable(sample: events.Sample, summary: events.Summary) -> None:
    counts = [summary.samples]
    figures = [sample.time, summary.first_time, *sample.values.values(), *sample.script_values.values()]
    for totals in (*summary.series.values(), *summary.scripts.values()):
        counts.append(totals.count)
        figures += (totals.total, totals.peak, totals.last)
    if max(map(abs, figures)) >= _MAX_FIGURE or not all(0 <= count < _MAX_COUNT for count in counts):
        raise ValueError("a figure is not a finite number, or a count cannot be true")
