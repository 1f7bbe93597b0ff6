"""Avro's binary encoding to events, by a plan that is made once from the writer's schema.

A general library builds dictionaries that must then be converted, which costs several times as much.
"""

from collections.abc import Callable
from math import isfinite
from struct import Struct as Layout
from typing import Any

import msgspec

from jobledger_schemas import events
from jobledger_schemas._avro import JSON_FIELDS, Schema

_TEXT, _LONG, _SYMBOL, _ARRAY, _MAP, _JSON, _SKIPPED, _RECORD, _DOUBLE = range(9)
_DEEPEST_JSON = 100
_unpack_double = Layout("<d").unpack_from
_decode_json = msgspec.json.Decoder().decode

# For each value in turn: whether it may be null, its kind, and what else that kind needs.
Plan = tuple[tuple[bool, int, Any], ...]
_PRIMITIVES = {"string": (_TEXT, None), "long": (_LONG, None), "double": (_DOUBLE, None)}
_BOOLEAN = _SYMBOL, {0: False, 1: True}


def plan_for(schema: Schema, *, with_ad: bool) -> Plan:
    """Without its ad, an event has None there."""
    named: dict[str, tuple[int, Any]] = {**_PRIMITIVES, "boolean": _BOOLEAN}

    def step(part: Any) -> tuple[bool, int, Any]:
        if isinstance(part, list):
            return True, *step(part[1])[1:]
        if isinstance(part, str):
            return False, *named[part]
        if part["type"] == "array":
            return False, _ARRAY, (step(part["items"]),)
        if part["type"] == "map":
            return False, _MAP, (step("string"), step(part["values"]))
        own_class = getattr(events, part["name"])
        if part["type"] == "enum":
            named[part["name"]] = _SYMBOL, {2 * index: own_class(name) for index, name in enumerate(part["symbols"])}
        else:
            names = tuple(field["name"] for field in part["fields"])
            as_json = False, _JSON if with_ad else _SKIPPED, None
            steps = tuple(as_json if each["name"] in JSON_FIELDS else step(each["type"]) for each in part["fields"])
            make = _maker(own_class, names) if with_ad or own_class is not events.Ad else lambda *_values: None
            named[part["name"]] = _RECORD, (steps, make)
        return step(part["name"])

    return (step(schema),)


def _maker(own_class: type[msgspec.Struct], names: tuple[str, ...]) -> Callable[..., Any]:
    """Fields that an older schema lacks take the class's defaults."""
    if names == own_class.__match_args__[: len(names)]:
        return own_class
    return lambda *values: own_class(**dict(zip(names, values, strict=True)))


def read(plan: Plan, data: bytes, at: int) -> tuple[list[Any], int]:
    """The values, and where they end. That is beyond the data if it was cut; other damage raises."""
    values: list[Any] = []
    for is_optional, kind, detail in plan:
        if is_optional:
            branch = data[at]
            at += 1
            if not branch:
                values.append(None)
                continue
            if branch != 2:
                raise ValueError("a union has no such branch")
        if kind == _RECORD:
            fields, at = read(detail[0], data, at)
            values.append(detail[1](*fields))
            continue
        if kind == _DOUBLE:
            values += _unpack_double(data, at)
            at += 8
            if not isfinite(values[-1]):
                raise ValueError("a figure is not a finite number")
            continue
        # All else begins with a number, whose lowest bit is its sign.
        number = data[at]
        if number < 128:
            at += 1
        else:
            number, at = _read_number(data, at)
        if kind == _TEXT and not number & 1:
            end = at + (number >> 1)
            values.append(data[at:end].decode())
            at = end
        elif kind == _LONG:
            values.append(~(number >> 1) if number & 1 else number >> 1)
        elif kind == _SYMBOL:
            values.append(detail[number])
        elif kind == _ARRAY:
            items, at = _read_blocks(detail, number, data, at) if number else ((), at)
            values.append(tuple(items))
        elif kind == _MAP:
            items, at = _read_blocks(detail, number, data, at) if number else ((), at)
            values.append(dict(zip(items[::2], items[1::2], strict=True)) if items else {})
        elif number & 1:
            raise ValueError("a length is negative")
        else:
            end = at + (number >> 1)
            values.append(_read_json(data[at:end]) if kind == _JSON else None)
            at = end
    return values, at


def _read_number(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    for byte in data[at : at + 10]:
        if byte < 128:
            number += byte << shift
            if shift == 63 and byte > 1:
                break
            return number, at + shift // 7 + 1
        number += (byte - 128) << shift
        shift += 7
    raise ValueError("a number is cut, or too long")


def _read_blocks(plan: Plan, number: int, data: bytes, at: int) -> tuple[list[Any], int]:
    items: list[Any] = []
    while number:
        if number & 1:
            # A negative count is followed by the block's size.
            _, at = _read_number(data, at)
        if (count := (number + 1) >> 1) > len(data) - at:
            raise ValueError("a list is cut")
        block, at = read(plan * count, data, at)
        items += block
        number, at = _read_number(data, at)
    return items, at


def _read_json(text: bytes) -> dict[str, Any]:
    value = _decode_json(text)
    if not isinstance(value, dict):
        raise ValueError("its ad is no JSON object")
    # Searching is much faster than counting, and most ads are flat.
    if (b"[" in text or text.rfind(b"{") > 0) and text.count(b"[") + text.count(b"{") > _DEEPEST_JSON:
        level: list[Any] = [value]
        for _ in range(_DEEPEST_JSON):
            members = (each.values() if isinstance(each, dict) else each for each in level)
            level = [member for group in members for member in group if isinstance(member, dict | list)]
        if level:
            raise ValueError("its ad is nested too deeply")
    return value
