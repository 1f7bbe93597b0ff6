"""Turns events into messages and back.

A message is in Avro's single-object encoding: the bytes C3 01, the 8-byte fingerprint of its schema, then the body.
"""

from functools import cache
from io import BytesIO
from math import isfinite
from typing import Any, NamedTuple

import fastavro
import msgspec

from jobledger_schemas import _avro
from jobledger_schemas._limits import require_storable
from jobledger_schemas.events import Event

_MAX_AD_DEPTH = 100


class DecodeError(ValueError):
    """The bytes are no event that this release can read. Trying again will not help; a newer release might."""


class _Format(NamedTuple):
    """One version of one event's schema, as fastavro has parsed it."""

    event_class: type[Event]
    header: bytes
    schema: Any


def encode(event: Event) -> bytes:
    """Return the message for an event, in the newest schema. Raises ValueError if a value does not fit the schema."""
    newest = _formats_of(type(event))[-1]
    fields = msgspec.to_builtins(event)
    if ad := fields.get("ad"):
        ad.update({name: msgspec.json.encode(ad[name]) for name in _avro.JSON_FIELDS})
    body = BytesIO()
    try:
        fastavro.schemaless_writer(body, newest.schema, fields)
    except (ValueError, OverflowError):
        # fastavro's own message quotes the values, which may be a whole ad.
        raise ValueError(f"a {type(event).__name__} has a value of the wrong type, or beyond 64 bits") from None
    return newest.header + body.getvalue()


def decode(message: bytes, *, with_ad: bool = True) -> Event:
    """Return the event in a message of this or any earlier release. Raises DecodeError for anything else.

    With `with_ad=False`, the event's `ad` is None, and damage inside the ad's JSON goes unnoticed.
    """
    known = _format_of(message)
    try:
        fields = _read_body(message[_avro.HEADER_BYTES :], known.schema)
        ad = fields.pop("ad", None)
        _require_finite(fields)
        if ad and with_ad:
            fields["ad"] = ad | {name: _parse_attributes(ad[name]) for name in _avro.JSON_FIELDS}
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


def _format_of(message: bytes) -> _Format:
    header = message[: _avro.HEADER_BYTES]
    if known := _formats_by_header().get(header):
        return known
    if len(header) < _avro.HEADER_BYTES or not header.startswith(_avro.MAGIC):
        raise DecodeError("not in Avro's single-object encoding")
    raise DecodeError(f"unknown schema {header.removeprefix(_avro.MAGIC).hex()}; upgrade consumers before producers")


def _read_body(body: bytes, schema: Any) -> Any:
    # A huge declared length or count costs nothing: in our schemas every item takes a byte, so the body runs out.
    stream = BytesIO(body)
    try:
        fields = fastavro.schemaless_reader(stream, schema)
    except (EOFError, IndexError, OverflowError) as error:
        raise ValueError("it is cut, or a union or an enum has no such member") from error
    if stream.tell() < len(body):
        raise ValueError("bytes are left over")
    return fields


def _require_finite(container: dict[str, Any] | list[Any]) -> None:
    for value in container.values() if isinstance(container, dict) else container:
        if type(value) is float and not isfinite(value):
            raise ValueError("a figure is not a finite number")
        if type(value) in (dict, list):
            _require_finite(value)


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


@cache
def _formats_of(event_class: type[Event]) -> list[_Format]:
    return [
        _Format(event_class, _avro.header_of(schema), fastavro.parse_schema(_avro.with_json_as_bytes(schema)))
        for schema in _avro.shipped_schemas(event_class)
    ]


@cache
def _formats_by_header() -> dict[bytes, _Format]:
    return {known.header: known for event_class in _avro.EVENT_CLASSES for known in _formats_of(event_class)}
