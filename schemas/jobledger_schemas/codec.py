"""Events to bytes and back, in Avro's single-object encoding: C3 01, the schema's fingerprint, the body."""

import struct
from functools import cache, lru_cache
from typing import NamedTuple

from jobledger_schemas import _avro
from jobledger_schemas._reading import LastJob, Reader, reader_for
from jobledger_schemas._writing import Writer, writer_for
from jobledger_schemas.events import (
    LABEL_NAME,
    MAX_LABELS,
    MAX_SERIES,
    SERIES_NAME,
    Aliased,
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
_LONGEST_WORDS = 255
_LARGEST_FIGURE = 1e200
_WITH_A_RUN = (RunStarted, RunEnded)
# A job's events tend to come close together.
_require_job_id = lru_cache(maxsize=4096)(parse_job_id)


class DecodeError(ValueError):
    """The bytes are no event that this release can read. Trying again will not help; a newer release might."""


class _Format(NamedTuple):
    event_class: type[Event]
    schema: _avro.Schema


def encode(event: Event) -> bytes:
    """The message for an event, written with the newest schema."""
    header, write = _newest(type(event))
    return header + write(event)


def decode(message: bytes, *, with_ad: bool = True) -> Event:
    """The event in a message written by this or any earlier release. Raises DecodeError for anything else.

    Without its ad, an event has None there, and takes about half the time.
    """
    return Decoder().decode(message, with_ad=with_ad)


class Decoder:
    """For many messages in one thread. Where a job's events come in a row it is faster, and they may share a `job`."""

    def __init__(self) -> None:
        self._last_job = LastJob()

    def decode(self, message: bytes, *, with_ad: bool = True) -> Event:
        """As the function of that name."""
        known = _formats_by_header().get(header := message[:_HEADER_BYTES])
        if known is None:
            if len(message) < _HEADER_BYTES or not message.startswith(_MAGIC):
                raise DecodeError("not in Avro's single-object encoding")
            raise DecodeError(f"unknown schema {message[2:_HEADER_BYTES].hex()}; upgrade consumers before producers")
        try:
            event, end = _reader(header, with_ad)(message, _HEADER_BYTES, self._last_job)
            if end != len(message):
                raise ValueError("bytes are left over" if end < len(message) else "it is cut")
            _refuse_unstorable(event)
        except (IndexError, OverflowError, struct.error) as error:
            raise DecodeError(f"damaged {known.event_class.__name__}: it is cut") from error
        except KeyError as error:
            raise DecodeError(f"damaged {known.event_class.__name__}: an enum has no such symbol") from error
        except (ValueError, RecursionError) as error:
            raise DecodeError(f"damaged {known.event_class.__name__}: {error}") from error
        return event


def event_class_of(message: bytes) -> type[Event] | None:
    """What `decode` would give, at almost no cost. None if the schema is unknown."""
    known = _formats_by_header().get(message[:_HEADER_BYTES])
    return known.event_class if known else None


def _refuse_unstorable(event: Event) -> None:
    """What Avro can say but no store can keep. Our producers never send it; another program might."""
    if isinstance(event, JobEvent):
        _require_job_id(event.job.id)
        if type(event) is Aliased:
            _require_job_id(event.alias)
        for other_id in (event.job.forwarding and event.job.forwarding.known_as, event.job.forwarded_from):
            if other_id is not None:
                _require_job_id(other_id)
        runs = event.runs if type(event) is Finished else (event.run,) if isinstance(event, _WITH_A_RUN) else ()
        for labels in (event.job.labels, *(run.attribution.labels for run in runs if run.attribution)):
            if labels and (len(labels) > MAX_LABELS or not all(map(LABEL_NAME.fullmatch, labels))):
                raise ValueError("its labels are too many, or not plain names")
    elif isinstance(event, Sample):
        _refuse_unstorable_sample(event)
    elif len(key_of(event).encode()) > MAX_ID_BYTES or (
        isinstance(event, Heartbeat) and len(event.position.source) > 16
    ):
        raise ValueError("its id is too long")


def _refuse_unstorable_sample(sample: Sample) -> None:
    _require_job_id(sample.id)
    summary = sample.summary or Summary(0, 0)
    for named in (sample.values, sample.script_values, summary.series, summary.scripts, summary.script_problems):
        if len(named) > MAX_SERIES or not all(map(SERIES_NAME.fullmatch, named)):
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


def _header(schema: _avro.Schema) -> bytes:
    # Every command imports this module, but many never meet a message.
    from fastavro.schema import fingerprint, to_parsing_canonical_form

    return _MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


@cache
def _newest(event_class: type[Event]) -> tuple[bytes, Writer]:
    schema = _avro.shipped_schemas(event_class)[-1]
    return _header(schema), writer_for(schema)


@cache
def _reader(header: bytes, with_ad: bool) -> Reader:
    return reader_for(_formats_by_header()[header].schema, with_ad=with_ad)


@cache
def _formats_by_header() -> dict[bytes, _Format]:
    return {
        _header(schema): _Format(event_class, schema)
        for event_class in _avro.EVENT_CLASSES
        for schema in _avro.shipped_schemas(event_class)
    }
