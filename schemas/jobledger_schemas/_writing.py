"""Events to Avro's binary encoding, by a function for each part of the schema.

A general library needs dictionaries, and tries each branch of a union in turn, which costs several times as much.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter, call
from struct import Struct as Layout
from typing import Any

import msgspec

from jobledger_schemas._avro import JSON_FIELDS, Schema

Writer = Callable[[Any], bytes]

_END = _NULL = b"\0"
_NOT_NULL = b"\2"
_encode_json = msgspec.json.Encoder().encode
# Most values come again and again, if only in the next event of the same job.
_remembered = lru_cache(maxsize=2048)


def _long(value: int) -> bytes:
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{value} does not fit in 64 bits")
    rest, digits = (value << 1) ^ (value >> 63), []
    while rest > 127:
        digits.append(rest & 127 | 128)
        rest >>= 7
    digits.append(rest)
    return bytes(digits)


_length = _remembered(_long)


def _text(value: str) -> bytes:
    encoded = value.encode()
    return _length(len(encoded)) + encoded


def _json(value: Any) -> bytes:
    encoded = _encode_json(value)
    return _length(len(encoded)) + encoded


def _optional(write: Writer) -> Writer:
    return lambda value: _NULL if value is None else _NOT_NULL + write(value)


def _array(write: Writer) -> Writer:
    return lambda items: b"".join((_length(len(items)), *map(write, items), _END)) if items else _END


def _map(write: Writer) -> Writer:
    def write_map(items: dict[str, Any]) -> bytes:
        if not items:
            return _END
        return b"".join((_length(len(items)), *[_name(key) + write(value) for key, value in items.items()], _END))

    return write_map


def _record(names: list[str], writers: list[Writer]) -> Writer:
    values_of = attrgetter(*names)
    return lambda record: b"".join(map(call, writers, values_of(record)))


_name = _remembered(_text)
_PLAIN: dict[str, Writer] = {
    "string": _name,
    "long": _remembered(_long),
    "double": Layout("<d").pack,
    "boolean": {False: b"\0", True: b"\1"}.__getitem__,
}
_OPTIONAL: dict[str, Writer] = {"string": _remembered(_optional(_text)), "long": _remembered(_optional(_long))}


def writer_for(schema: Schema) -> Writer:
    named = dict(_PLAIN)

    def writer(part: Any) -> Writer:
        if isinstance(part, list):
            return (isinstance(part[1], str) and _OPTIONAL.get(part[1])) or _optional(writer(part[1]))
        if isinstance(part, str):
            return named[part]
        if part["type"] == "array":
            return _array(writer(part["items"]))
        if part["type"] == "map":
            return _map(writer(part["values"]))
        if part["type"] == "enum":
            named[part["name"]] = {symbol: _long(index) for index, symbol in enumerate(part["symbols"])}.__getitem__
        else:
            writers = [_json if each["name"] in JSON_FIELDS else writer(each["type"]) for each in part["fields"]]
            named[part["name"]] = _record([each["name"] for each in part["fields"]], writers)
        return named[part["name"]]

    return writer(schema)
