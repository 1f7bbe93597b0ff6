"""Events to bytes and back, in Avro's single-object encoding: C3 01, the schema's fingerprint, the body."""

from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from jobledger_schemas import _avro
from jobledger_schemas.events import Event, JobEvent, key_of
from jobledger_schemas.ids import parse_job_id

_MAGIC = b"\xc3\x01"
_HEADER_BYTES = 10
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


def _read_body(known: _Format, stream: BytesIO) -> Event:
    body: Any = fastavro.schemaless_reader(stream, known.schema, None)
    if stream.read(1):
        raise ValueError("bytes are left over")
    if ad := body.get("ad"):
        for name in _JSON_FIELDS:
            ad[name] = msgspec.json.decode(ad[name])
    # Fields that an older schema lacks take the class's defaults.
    event = msgspec.convert(body, known.event_class)
    if isinstance(event, JobEvent):
        parse_job_id(key_of(event))
    return event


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
