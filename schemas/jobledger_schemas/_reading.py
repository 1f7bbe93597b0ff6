"""Avro's binary encoding to events, by a function that is written for each of the shipped schemas.

A general library walks the schema for every message, and builds dictionaries that must then be converted. That costs
about three times as much.
"""

from collections.abc import Callable
from itertools import count
from math import isfinite
from struct import Struct as Layout
from sys import intern
from textwrap import indent
from typing import Any

import msgspec

from jobledger_schemas import events
from jobledger_schemas._avro import JSON_FIELDS, Schema


class LastJob:
    """The job of the message before. A job's events mostly spell it alike, and it is the largest of their parts."""

    __slots__ = ("encoded", "job", "schema")

    def __init__(self) -> None:
        self.schema, self.encoded = "", b""
        self.job: events.Job | None = None


# From a message and the place of its body: the event, and where it ends. That is beyond the message if it was cut.
Reader = Callable[[bytes, int, LastJob], tuple[events.Event, int]]

_DEEPEST_JSON = 100
_unpack_double = Layout("<d").unpack_from
_decode_json = msgspec.json.Decoder().decode

# Each piece reads `data` from `at` into the variable `{to}`. A number's lowest bit is its sign.
_NUMBER = """\
number = data[at]
at += 1
if number > 127:
    number, at = long_number(number, data, at)
"""
_BYTES = _NUMBER + "if number & 1:\n    raise ValueError('a length is negative')\nstart = at\nat += number >> 1\n"
_PLAIN = {
    "string": _BYTES + "{to} = data[start:at].decode()\n",
    "long": _NUMBER + "{to} = ~(number >> 1) if number & 1 else number >> 1\n",
    "boolean": "{to} = data[at] != 0\nat += 1\n",
    "double": "{to} = double(data, at)\nat += 8\n",
}
_OPTIONAL = """\
if not data[at]:
    at += 1
    {to} = None
elif data[at] == 2:
    at += 1
{value}else:
    raise ValueError('a union has no such branch')
"""
_JOB = """\
if last.schema is job_schema and data.startswith(last.encoded, at):
    {to} = last.job
    at += len(last.encoded)
else:
    job_start = at
{value}    if at <= len(data):
        last.schema, last.encoded, last.job = job_schema, data[job_start:at], {to}
"""
_BLOCKS = """\
{to} = {empty}
while data[at]:
    size, at = block(data, at)
    for _ in range(size):
{item}at += 1
"""


def reader_for(schema: Schema, *, with_ad: bool) -> Reader:
    """Without its ad, an event has None there."""
    source = _Source(with_ad=with_ad)
    text = f"def read(data, at, last):\n{indent(source.of(schema, 'event'), ' ' * 4)}    return event, at"
    exec(compile(text, f"<reader of {schema['name']}>", "exec"), source.names)
    reader: Reader = source.names["read"]
    return reader


class _Source:
    def __init__(self, *, with_ad: bool) -> None:
        # What the source refers to.
        self.names: dict[str, Any] = {
            "long_number": _long_number,
            "double": _double,
            "block": _block,
            "json": _read_json,
        }
        self._with_ad = with_ad
        self._named: dict[str, Schema] = {}
        self._variables = (f"value{number}" for number in count())

    def of(self, part: Any, to: str) -> str:
        if isinstance(part, list):
            return _OPTIONAL.format(to=to, value=indent(self.of(part[1], to), " " * 4))
        if isinstance(part, str):
            return _PLAIN[part].format(to=to) if part in _PLAIN else self.of(self._named[part], to)
        key, item = next(self._variables), next(self._variables)
        if part["type"] == "array":
            each = self.of(part["items"], item) + f"{to}.append({item})\n"
            return _BLOCKS.format(to=to, empty="[]", item=indent(each, " " * 8)) + f"{to} = tuple({to})\n"
        if part["type"] == "map":
            each = self.of("string", key) + self.of(part["values"], item) + f"{to}[{key}] = {item}\n"
            return _BLOCKS.format(to=to, empty="{}", item=indent(each, " " * 8))
        self._named[part["name"]] = part
        own_class = getattr(events, part["name"])
        if part["type"] == "enum":
            self.names[part["name"]] = {2 * index: own_class(symbol) for index, symbol in enumerate(part["symbols"])}
            return _NUMBER + f"{to} = {part['name']}[number]\n"
        self.names[part["name"]] = own_class
        source = self._of_record(part, own_class, to)
        if own_class is not events.Job:
            return source
        self.names["job_schema"] = intern(repr(part))
        return _JOB.format(to=to, value=indent(source, " " * 4))

    def _of_record(self, record: Schema, own_class: type[msgspec.Struct], to: str) -> str:
        is_wanted = self._with_ad or own_class is not events.Ad
        source, arguments = "", []
        for field in record["fields"]:
            name, variable = field["name"], next(self._variables)
            if name in JSON_FIELDS:
                source += _BYTES + f"{variable} = json(data[start:at])\n" * is_wanted
            else:
                source += self.of(field["type"], variable)
            # Fields that an older schema lacks take the class's defaults.
            arguments.append(variable if name in own_class.__match_args__ else f"{name}={variable}")
        return source + (f"{to} = {record['name']}({', '.join(arguments)})\n" if is_wanted else f"{to} = None\n")


def _long_number(first: int, data: bytes, at: int) -> tuple[int, int]:
    """Spelt out as far as the size of a time. What is subtracted is the top bit of each byte that has a successor."""
    if (second := data[at]) < 128:
        return first + second * 2**7 - 0x80, at + 1
    if (third := data[at + 1]) < 128:
        return first + second * 2**7 + third * 2**14 - 0x4080, at + 2
    if (fourth := data[at + 2]) < 128:
        return first + second * 2**7 + third * 2**14 + fourth * 2**21 - 0x204080, at + 3
    if (fifth := data[at + 3]) < 128:
        return first + second * 2**7 + third * 2**14 + fourth * 2**21 + fifth * 2**28 - 0x10204080, at + 4
    number, shift = first - 128, 7
    while (byte := data[at]) > 127 and shift < 63:
        number += (byte - 128) << shift
        shift += 7
        at += 1
    if shift == 63 and byte > 1:
        raise ValueError("a number is too long")
    return number + (byte << shift), at + 1


def _block(data: bytes, at: int) -> tuple[int, int]:
    """The number of its items, and where they begin."""
    number, at = _long_number(data[at], data, at + 1) if data[at] > 127 else (data[at], at + 1)
    if number & 1:
        # A negative count is followed by the block's size in bytes.
        _, at = _long_number(data[at], data, at + 1) if data[at] > 127 else (0, at + 1)
    return (number + 1) >> 1, at


def _double(data: bytes, at: int) -> float:
    (figure,) = _unpack_double(data, at)
    if not isfinite(figure):
        raise ValueError("a figure is not a finite number")
    return float(figure)


def _read_json(text: bytes) -> dict[str, Any]:
    value = _decode_json(text)
    if not isinstance(value, dict):
        raise ValueError("its ad is no JSON object")
    # Quicker than counting each.
    if len(text) - len(text.replace(b"{", b"").replace(b"[", b"")) > _DEEPEST_JSON:
        level: list[Any] = [value]
        for _ in range(_DEEPEST_JSON):
            members = (each.values() if isinstance(each, dict) else each for each in level)
            level = [member for group in members for member in group if isinstance(member, dict | list)]
        if level:
            raise ValueError("its ad is nested too deeply")
    return value
