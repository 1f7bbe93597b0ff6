"""Implements the operators and functions of ClassAds that take values, not trees.

Each does work in proportion to its operands. Text is bytes, as it is for HTCondor. Where HTCondor's result is an
accident of C++, as after an overflow, they refuse.
"""

import math
import operator
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from jobledger_producers.htcondor.classads.expression_syntax import RefusedError, Special

UNDEFINED, ERROR = Special.UNDEFINED, Special.ERROR
Operation = Callable[..., Any]

_NUMBERS = (int, float, bool)
_MAX_EXACT = 2**53
_MAX_SEPARATORS = 16
_NUMERIC_TEXT = re.compile(rb"\s*+[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf|nan)", re.IGNORECASE)


def truth(value: Any) -> bool | Special:
    """The value as a condition."""
    if type(value) in _NUMBERS:
        return bool(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def _strict(operation: Operation) -> Operation:
    """Makes an operation give `error` or `undefined` if an operand is that."""

    def applied(*operands: Any) -> Any:
        if ERROR in operands:
            return ERROR
        return UNDEFINED if UNDEFINED in operands else operation(*operands)

    return applied


def _on(types: tuple[type, ...], operation: Operation) -> Operation:
    """Limits an operation to operands of those types. Others give `error`, or `undefined` if they are that."""
    allowed, otherwise = frozenset(types), _strict(lambda *_: ERROR)
    return lambda *operands: (operation if allowed.issuperset(map(type, operands)) else otherwise)(*operands)


def _require(condition: object) -> None:
    if not condition:
        raise RefusedError


def _divide(left: float, right: float) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        _require(right or left > 0)
        quotient = left / right if right else math.inf
        return ERROR if quotient == math.inf else quotient
    # Toward zero, as in C.
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1) if right else ERROR


def _remainder(left: int, right: int) -> Any:
    _require(left > -(2**63))
    return left - right * _divide(left, right) if right else ERROR


def _shift(direction: Operation, value: int, places: int) -> Any:
    _require(value >= 0 and 0 <= places < 64)
    return direction(value, places)


def _compare(relation: Operation, left: Any, right: Any) -> Any:
    if type(left) is bytes and type(right) is bytes:
        return relation(left.lower(), right.lower())
    if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
        return ERROR
    return relation(float(left), float(right)) if float in (type(left), type(right)) else relation(left, right)


def _is(left: Any, right: Any) -> bool:
    _require(type(left) is not type(right) or type(left) not in (list, dict))
    return type(left) is type(right) and bool(left == right)


def _subscript(whole: Any, index: Any) -> Any:
    if type(whole) is dict and type(index) is bytes:
        return whole.get(index.lower(), UNDEFINED)
    # By a name, HTCondor would select from each member.
    _require(type(whole) is not list or type(index) is not bytes)
    _require(type(index) is not int or abs(index) < 2**31)
    return whole[index] if type(whole) is list and type(index) is int and 0 <= index < len(whole) else ERROR


def _real(value: Any) -> Any:
    if type(value) is not bytes:
        return float(value) if type(value) in _NUMBERS else ERROR
    _require(b"0x" not in value.lower())
    return float(number[0]) if (number := _NUMERIC_TEXT.match(value)) else ERROR


def _whole(rounding: Operation, value: Any) -> Any:
    if type(value) is int:
        return value
    return ERROR if (real := _real(value)) is ERROR else rounding(real)


def _boolean(value: Any) -> Any:
    return {b"true": True, b"false": False}.get(value.lower(), UNDEFINED) if type(value) is bytes else truth(value)


def _text(value: Any) -> bytes:
    if type(value) is bytes:
        return value
    _require(type(value) in _NUMBERS and math.isfinite(value))
    if type(value) is float:
        return (f"{value:.15E}" if value else str(value)).encode()
    return str(value).lower().encode()


def _concatenate(*parts: Any) -> Any:
    return next((part for part in parts if type(part) is Special), None) or b"".join(map(_text, parts))


def _power(base: Any, exponent: Any) -> Any:
    if type(base) is int and type(exponent) is int and exponent >= 0:
        _require(base >= 0 and math.pow(base, exponent) < _MAX_EXACT / 2)
        return int(math.pow(base, exponent))
    reals = _real(base), _real(exponent)
    return ERROR if ERROR in reals else math.pow(*reals)


def _quantize(value: Any, steps: Any) -> Any:
    if _real(value) is ERROR:
        return ERROR
    step = steps
    if type(steps) is list:
        _require(steps)
        for step in steps:
            if _real(step) is ERROR:
                break
            if _real(step) >= _real(value):
                return step
    if _real(step) is ERROR:
        return ERROR
    _require(0 <= _real(value) < _MAX_EXACT and (step == 0 or 1e-6 < _real(step) < _MAX_EXACT))
    if step == 0:
        return value
    if type(value) is int and type(step) is int:
        return (value + step - 1) // step * step
    return math.ceil(_real(value) / _real(step)) * _real(step)


def _of_numbers(summary: Operation, if_none: Any, members: list[Any]) -> Any:
    numbers = [member for member in members if member is not UNDEFINED]
    if any(type(number) not in _NUMBERS for number in numbers):
        return ERROR
    _require(all(type(number) is not bool and abs(number) < _MAX_EXACT for number in numbers))
    if float in map(type, numbers):
        numbers = list(map(float, numbers))
    return summary(numbers) if numbers else if_none


def _member(value: Any, members: Any) -> Any:
    if UNDEFINED in (value, members):
        return UNDEFINED
    if type(members) is not list or type(value) not in (*_NUMBERS, bytes):
        return ERROR
    return any(_compare(operator.eq, value, member) is True for member in members)


def _substring(*operands: Any) -> Any:
    if UNDEFINED in operands:
        return UNDEFINED
    if [*map(type, operands)] not in ([bytes, int], [bytes, int, int]):
        return ERROR
    text, offset, *length = operands
    _require(all(abs(number) < 2**30 for number in operands[1:]))
    return text[offset:][: length[0] if length else None]


def _on_text(operation: Operation) -> Operation:
    def applied(*operands: Any) -> Any:
        if UNDEFINED in operands:
            return UNDEFINED
        return ERROR if ERROR in operands else operation(*map(_text, operands))

    return applied


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _pieces(text: bytes, separators: bytes) -> list[bytes]:
    _require(0 < len(separators) <= _MAX_SEPARATORS)
    return text.translate(bytes.maketrans(separators, separators[:1] * len(separators))).split(separators[:1])


def _split(text: Any, separators: Any = b", \t") -> Any:
    if type(text) is not bytes or type(separators) is not bytes:
        return ERROR
    pieces, packed = _pieces(text, separators), text.translate(None, b" \t")
    # HTCondor keeps some of the empty pieces that a repeated or outer separator leaves.
    _require(not text or (pieces[0] and pieces[-1] and not any(bytes([each] * 2) in packed for each in separators)))
    return [piece for piece in pieces if piece]


def _items(text: Any, separators: Any = b", ") -> Any:
    if type(text) is not bytes or type(separators) is not bytes:
        return ERROR
    return [item for piece in _pieces(text, separators) if (item := piece.strip())]


def _item_count(*operands: Any) -> Any:
    return ERROR if (items := _items(*operands)) is ERROR else len(items)


def _has_item(folded: Operation, item: Any, text: Any, separators: Any = b", ") -> Any:
    _require(type(separators) is bytes)
    if item is UNDEFINED and text is UNDEFINED:
        return UNDEFINED
    item, text = (b"" if each is UNDEFINED else each for each in (item, text))
    if type(item) is not bytes or (items := _items(text, separators)) is ERROR:
        return ERROR
    return folded(item) in map(folded, items)


_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
# Python's own sum rounds otherwise from 3.12 on.
_sum = partial(reduce, operator.add)
_TYPES = {"string": bytes, "integer": int, "real": float, "boolean": bool, "list": list}

# By the kind of tree. They raise RefusedError; also TypeError, ValueError and ArithmeticError, which mean the same.
OPERATIONS: dict[str, Operation] = {
    "{}": lambda *members: list(members),
    "[]": _strict(_subscript),
    "unary -": _on((int, float), operator.neg),
    "unary +": _on((int, float), operator.pos),
    "unary !": _on(_NUMBERS, operator.not_),
    "unary ~": _on((int,), operator.invert),
    "+": _on(_NUMBERS, operator.add),
    "-": _on(_NUMBERS, operator.sub),
    "*": _on(_NUMBERS, operator.mul),
    "/": _on(_NUMBERS, _divide),
    "%": _on((int, bool), _remainder),
    "&": _on((int,), operator.and_),
    "|": _on((int,), operator.or_),
    "^": _on((int,), operator.xor),
    "<<": _on((int,), partial(_shift, operator.lshift)),
    **dict.fromkeys((">>", ">>>"), _on((int,), partial(_shift, operator.rshift))),
    **{symbol: _strict(partial(_compare, getattr(operator, name))) for symbol, name in _RELATIONS.items()},
    **dict.fromkeys(("=?=", "is"), _is),
    **dict.fromkeys(("=!=", "isnt"), lambda left, right: not _is(left, right)),
    "isundefined()": lambda value: value is UNDEFINED,
    "iserror()": lambda value: value is ERROR,
    **{f"is{name}()": partial(lambda kind, value: type(value) is kind, kind) for name, kind in _TYPES.items()},
    "int()": _strict(partial(_whole, math.trunc)),
    "real()": _strict(_real),
    "bool()": _strict(_boolean),
    "string()": _strict(_text),
    "floor()": partial(_whole, math.floor),
    **dict.fromkeys(("ceiling()", "ceil()"), partial(_whole, math.ceil)),
    "round()": partial(_whole, round),
    "pow()": _power,
    "quantize()": _quantize,
    "min()": _on((list,), partial(_of_numbers, min, UNDEFINED)),
    "max()": _on((list,), partial(_of_numbers, max, UNDEFINED)),
    "sum()": _on((list,), partial(_of_numbers, _sum, 0)),
    "avg()": _on((list,), partial(_of_numbers, lambda numbers: _sum(numbers) / len(numbers), 0)),
    "size()": _on((bytes, list, dict), len),
    "member()": _member,
    "strcat()": _concatenate,
    "substr()": _substring,
    "toupper()": _on_text(bytes.upper),
    "tolower()": _on_text(bytes.lower),
    "strcmp()": _on_text(_order),
    "stricmp()": _on_text(lambda left, right: _order(left.lower(), right.lower())),
    "split()": _split,
    "stringlistsize()": _item_count,
    "stringlistmember()": partial(_has_item, bytes),
    "stringlistimember()": partial(_has_item, bytes.lower),
}
