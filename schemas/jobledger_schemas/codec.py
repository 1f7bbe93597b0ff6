"""Events to bytes and back, in Avro's single-object encoding: C3 01, the schema's fingerprint, the body."""

from functools import cache
from io import BytesIO
from math import isfinite
from typing import Any, NamedTuple

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from jobledger_schemas import _avro
from jobledger_schemas.events import (
    LABEL_NAME,
    MOST_LABELS,
    MOST_SERIES,
    SERIES_NAME,
    Event,
    Finished,
    Heartbeat,
    JobEvent,
    RunEnded,
    RunStarted,
    Sample,
    Summary,
    key_of,
)
from jobledger_schemas.ids import MAX_ID_BYTES, parse_job_id

_MAGIC = b"\xc3\x01"
_HEADER_BYTES = 10
_DEEPEST_JSON = 100
_LONGEST_WORDS = 255
_LARGEST_FIGURE = 1e200
_JSON_FIELDS = ("attributes", "bookkeeping")


class DecodeError(ValueError):
    """The bytes are no event that this release can read. Trying again will not help; a newer release might."""


class _Format(NamedTuple):
    event_class: type[Event]
    header: bytes
    schema: Any


def encode(event: Event) -> bytes:
    """The message for an event, written with the newest schema."""
    _, header, schema = _formats(type(event))[-1]
    # Fields that hold their default are absent here; Avro writes the schema's default, which is the same.
    body = msgspec.to_builtins(event)
    if ad := body.get("ad"):
        for name in _JSON_FIELDS:
            ad[name] = msgspec.json.encode(ad[name]).decode()
    message = BytesIO()
    message.write(header)
    fastavro.schemaless_writer(message, schema, body)
    return message.getvalue()


def decode(message: bytes) -> Event:
    """The event in a message written by this or any earlier release. Raises DecodeError for anything else."""
    if len(message) < _HEADER_BYTES or not message.startswith(_MAGIC):
        raise DecodeError("not in Avro's single-object encoding")
    known = _formats_by_header().get(message[:_HEADER_BYTES])
    if known is None:
        raise DecodeError(f"unknown schema {message[2:_HEADER_BYTES].hex()}; upgrade consumers before producers")
    try:
        return _read_body(known, BytesIO(message[_HEADER_BYTES:]))
    except Exception as error:  # fastavro reports damaged bytes as whatever they happen to provoke
        raise DecodeError(f"damaged {known.event_class.__name__}: {error or type(error).__name__}") from error


def event_class_of(message: bytes) -> type[Event] | None:
    """What `decode` would give, at almost no cost. None if the schema is unknown."""
    known = _formats_by_header().get(message[:_HEADER_BYTES])
    return known.event_class if known else None


def _read_body(known: _Format, stream: BytesIO) -> Event:
    body: Any = fastavro.schemaless_reader(stream, known.schema, None)
    if stream.read(1):
        raise ValueError("bytes are left over")
    if ad := body.get("ad"):
        for name in _JSON_FIELDS:
            ad[name] = _read_json(ad[name])
    # Fields that an older schema lacks take the class's defaults.
    event = msgspec.convert(body, known.event_class)
    if isinstance(event, JobEvent):
        _refuse_unstorable(event)
    elif isinstance(event, Sample):
        _refuse_unstorable_sample(event)
    elif len(key_of(event).encode()) > MAX_ID_BYTES or (
        isinstance(event, Heartbeat) and len(event.position.source) > 16
    ):
        raise ValueError("its id is too long")
    return event


def _refuse_unstorable(event: JobEvent) -> None:
    """What Avro can say but no store can keep. Our producers never send it; another program might."""
    for job_id in {event.job.id, key_of(event)}:
        parse_job_id(job_id)
    if len(event.job.labels) > MOST_LABELS or not all(map(LABEL_NAME.fullmatch, event.job.labels)):
        raise ValueError("its labels are too many, or not plain names")
    figures: list[float | None] = [event.read_time]
    if isinstance(event, RunStarted | RunEnded | Finished):
        for usage in (event.earlier, *(event.runs if isinstance(event, Finished) else (event.run,))):
            figures += (usage.wall_seconds, usage.cpu_seconds) if usage else ()
        for run in event.runs if isinstance(event, Finished) else (event.run,):
            figures += run.machine.values()
    if not all(isfinite(figure or 0) for figure in figures):
        raise ValueError("a figure is not a finite number")


def _refuse_unstorable_sample(sample: Sample) -> None:
    parse_job_id(sample.id)
    summary = sample.summary or Summary(0, 0)
    for named in (sample.values, sample.script_values, summary.series, summary.scripts, summary.script_problems):
        if len(named) > MOST_SERIES or not all(map(SERIES_NAME.fullmatch, named)):
            raise ValueError("its series are too many, or not plain names")
    if max(map(len, (sample.host, sample.slot, sample.owner, *summary.script_problems.values()))) > _LONGEST_WORDS:
        raise ValueError("a text in it is too long")
    counts, figures = [summary.samples], [sample.time, summary.first_time]
    figures += (*sample.values.values(), *sample.script_values.values())
    for totals in (*summary.series.values(), *summary.scripts.values()):
        counts.append(totals.count)
        figures += (totals.total, totals.peak, totals.last)
    # So that their sums fit too.
    if not (all(abs(figure) < _LARGEST_FIGURE for figure in figures) and 0 <= min(counts) <= max(counts) < 2**40):
        raise ValueError("a figure is not a finite number, or a count cannot be true")


def _read_json(text: str) -> Any:
    value = msgspec.json.decode(text)
    if text.count("[") + text.count("{") > _DEEPEST_JSON:
        level = [value]
        for _ in range(_DEEPEST_JSON):
            members = (each.values() if isinstance(each, dict) else each for each in level)
            level = [member for group in members for member in group if isinstance(member, dict | list)]
        if level:
            raise ValueError("its ad is nested too deeply")
    return value


@cache
def _formats(event_class: type[Event]) -> list[_Format]:
    return [
        _Format(
            event_class,
            _MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")),
            fastavro.parse_schema(schema),
        )
        for schema in _avro.shipped_schemas(event_class)
    ]


@cache
def _formats_by_header() -> dict[bytes, _Format]:
    return {known.header: known for event_class in _avro.EVENT_CLASSES for known in _formats(event_class)}
