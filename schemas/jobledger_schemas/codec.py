"""Turns events into messages and back.

A message is in Avro's single-object encoding: the bytes C3 01, the 8-byte fingerprint of its schema, then the body.
"""

import json
from functools import cache, cached_property, lru_cache
from io import BytesIO
from math import isfinite
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS
from msgspec.structs import asdict

from jobledger_schemas import _avro
from jobledger_schemas._limits import require_storable, require_storable_job
from jobledger_schemas.events import Ad, Event, Job, JobEvent

# The fields of an ad whose Avro string holds a JSON object.
JSON_FIELDS = ("attributes", "bookkeeping")
_MAX_AD_DEPTH = 100
_MAX_CACHED_JOBS = 4096
_FINITE = "jobledger-finite"


class DecodeError(ValueError):
    """The bytes are no event that this release can read. Trying again will not help; a newer release might."""


class _JobCache:
    """Writes and reads the job with which each job event begins.

    That is half the work of an event, and most of a job's events have the same one.
    """

    def __init__(self, schema: str) -> None:
        self._schema = fastavro.parse_schema(json.loads(schema))
        self._write_packed = lru_cache(_MAX_CACHED_JOBS)(lambda job: _write(self._schema, msgspec.msgpack.decode(job)))
        # A consumer decodes the messages of one job in a row.
        self._last_read: tuple[bytes, Job | None] = b"", None

    def write(self, job: Job) -> bytes:
        # Its labels keep a job from being a key itself.
        return self._write_packed(msgspec.msgpack.encode(job))

    def read(self, stream: BytesIO) -> Job:
        body = stream.getvalue()
        encoded, job = self._last_read
        if job and body.startswith(encoded):
            stream.seek(len(encoded))
            return job
        job = msgspec.convert(fastavro.schemaless_reader(stream, self._schema), Job)
        require_storable_job(job)
        self._last_read = body[: stream.tell()], job
        return job


# Events of several classes share one version of the job's schema.
_job_cache_for = cache(_JobCache)


class _Format:
    """One version of one event's schema. Most versions are never met, so it is parsed at its first use."""

    def __init__(self, event_class: type[Event], shipped: _avro.Schema) -> None:
        self.event_class = event_class
        self.header = _avro.header_of(shipped)
        self._shipped = shipped

    @cached_property
    def parts(self) -> tuple[_JobCache | None, Any]:
        """A record is its fields one after the other. So a job event is its job, and then a record of the rest."""
        schema, jobs = _retyped(self._shipped), None
        if issubclass(self.event_class, JobEvent):
            jobs = _job_cache_for(json.dumps(schema["fields"].pop(0)["type"]))
        return jobs, fastavro.parse_schema(schema)


def encode(event: Event) -> bytes:
    """Return the message for an event, in the newest schema. Raises ValueError if a value does not fit the schema."""
    newest, fields = _formats_of(type(event))[-1], asdict(event)
    jobs, schema = newest.parts
    try:
        job = jobs.write(fields.pop("job")) if jobs else b""
        ad = fields.pop("ad", None)
        fields = msgspec.to_builtins(fields)
        if ad:
            halves = {name: msgspec.json.encode(getattr(ad, name)) for name in JSON_FIELDS}
            # To name the branch of a union spares fastavro a trial of each.
            fields["ad"] = "jobledger.Ad", asdict(ad) | halves
        return newest.header + job + _write(schema, fields)
    except (TypeError, ValueError, OverflowError):
        # fastavro's own message quotes the values, which may be a whole ad.
        raise ValueError(f"a {type(event).__name__} has a value of the wrong type, or beyond 64 bits") from None


def decode(message: bytes, *, with_ad: bool = True) -> Event:
    """Return the event in a message of this or any earlier release. Raises DecodeError for anything else.

    With `with_ad=False`, the event's `ad` is None, and damage inside the ad's JSON goes unnoticed.
    """
    known = _format_of(message)
    try:
        fields = _read_body(message[_avro.HEADER_BYTES :], known)
        ad = fields.pop("ad", None)
        if ad and with_ad:
            fields["ad"] = Ad(**ad | {name: _parse_attributes(ad[name]) for name in JSON_FIELDS})
        # Fields that an older schema lacks take the class's defaults.
        event: Event = msgspec.convert(fields, known.event_class)
        require_storable(event)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"damaged {known.event_class.__name__}: {error}") from error
    return event


class Decoder:
    """The function `decode` as a method. The class is part of the public API, and holds no state."""

    decode = staticmethod(decode)


def event_class_of(message: bytes) -> type[Event] | None:
    """Return the class of a message's event without decoding it, or None if its schema is unknown."""
    known = _formats_by_header().get(message[: _avro.HEADER_BYTES])
    return known.event_class if known else None


def _write(schema: Any, fields: Any) -> bytes:
    body = BytesIO()
    fastavro.schemaless_writer(body, schema, fields)
    return body.getvalue()


def _format_of(message: bytes) -> _Format:
    header = message[: _avro.HEADER_BYTES]
    if known := _formats_by_header().get(header):
        return known
    if len(header) < _avro.HEADER_BYTES or not header.startswith(_avro.MAGIC):
        raise DecodeError("not in Avro's single-object encoding")
    raise DecodeError(f"unknown schema {header.removeprefix(_avro.MAGIC).hex()}; upgrade consumers before producers")


def _read_body(body: bytes, known: _Format) -> Any:
    # A huge declared length or count costs nothing: in our schemas every item takes a byte, so the body runs out.
    stream = BytesIO(body)
    jobs, schema = known.parts
    try:
        job = {"job": jobs.read(stream)} if jobs else {}
        fields: Any = fastavro.schemaless_reader(stream, schema)
    except (EOFError, IndexError, OverflowError) as error:
        raise ValueError("it is cut, or a union or an enum has no such member") from error
    if stream.tell() < len(body):
        raise ValueError("bytes are left over")
    return fields | job


def _require_finite(figure: float, *_schemas: object) -> float:
    if not isfinite(figure):
        raise ValueError("a figure is not a finite number")
    return figure


LOGICAL_READERS[f"double-{_FINITE}"] = _require_finite


def _parse_attributes(text: bytes) -> dict[str, Any]:
    attributes = msgspec.json.decode(text)
    if not isinstance(attributes, dict):
        raise ValueError("its ad is no JSON object")
    # Few ads have enough brackets to be too deep.
    if text.count(b"{") + text.count(b"[") > _MAX_AD_DEPTH and _depth_of(attributes) > _MAX_AD_DEPTH:
        raise ValueError("its ad is nested too deeply")
    return attributes


def _depth_of(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth_of, members), default=0)


def _retyped(part: Any) -> Any:
    """Return a schema without its docs, and retyped in ways that change no byte of a message."""
    if isinstance(part, list):
        return list(map(_retyped, part))
    if not isinstance(part, dict):
        # With a logical type, fastavro hands each figure to `_require_finite` as it reads it.
        return {"type": "double", "logicalType": _FINITE} if part == "double" else part
    if part.get("name") in JSON_FIELDS:
        # msgspec reads and writes bytes, and an ad that is not UTF-8 can then be skipped.
        return {"name": part["name"], "type": "bytes"}
    return {key: _retyped(value) for key, value in part.items() if key != "doc"}


@cache
def _formats_of(event_class: type[Event]) -> list[_Format]:
    return [_Format(event_class, shipped) for shipped in _avro.shipped_schemas(event_class)]


@cache
def _formats_by_header() -> dict[bytes, _Format]:
    return {known.header: known for event_class in _avro.EVENT_CLASSES for known in _formats_of(event_class)}
