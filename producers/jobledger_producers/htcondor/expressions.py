"""Evaluating a user's expression at a bounded cost, and to the same result every time."""

import re
from collections.abc import Callable
from functools import lru_cache

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.attributes import Attribute
from jobledger_producers.htcondor.values import DEEPEST_NESTING, tokens_of
from jobledger_producers.htcondor.vocabulary import keys

# In characters, with each reference written out: a few short lines can otherwise take years.
_MOST_EXPANDED = 8000
# None of these reads the clock or a file, or evaluates text.
_FUNCTIONS = keys("""
    ifThenElse isUndefined isError isString isInteger isReal isBoolean isList int real string bool floor ceiling ceil
    round pow quantize min max sum avg size member strcat substr toUpper toLower strcmp stricmp split
    stringListMember stringListIMember stringListSize
""")
_OPERATOR_WORDS = keys("is isnt")
# The shadow gives this to every job, so it is worth working out without the bindings.
_MEMORY_USAGE = "((ResidentSetSize + 1023) / 1024)"
_WORD = re.compile(r"(?<![0-9A-Za-z_])[A-Za-z_][0-9A-Za-z_]*")


class _UnsafeError(Exception):
    pass


def evaluate(attribute: Attribute, lookup: Callable[[str], Attribute | None]) -> bindings.Scalar | None:
    """None if it gives no scalar, needs a machine or the clock, or is too costly."""
    resident = lookup("residentsetsize") if attribute.expression == _MEMORY_USAGE else None
    if resident and type(resident.value) is int and 0 <= resident.value < 2**62:
        return (resident.value + 1023) // 1024
    lines: dict[str, str] = {}
    try:
        _gather(attribute, lookup, lines, _MOST_EXPANDED, 0)
    except _UnsafeError:
        return None
    return bindings.evaluate("".join(f"{key} = {text}\n" for key, text in lines.items()), attribute.key)


def _gather(
    attribute: Attribute, lookup: Callable[[str], Attribute | None], lines: dict[str, str], budget: int, depth: int
) -> int:
    """Add the attribute and all that it refers to, and return what is left of the budget."""
    text = lines[attribute.key] = attribute.expression or _literal(attribute.value)
    budget -= len(text)
    if budget < 0 or depth > DEEPEST_NESTING or attribute.too_large:
        raise _UnsafeError
    for key in _references(text) if attribute.expression else ():
        referred = lookup(key)
        # Text that the site drops must not come out under another name.
        if referred and not (referred.dropped and isinstance(referred.value, str | list | dict)):
            budget = _gather(referred, lookup, lines, budget, depth + 1)
    return budget


def _literal(value: bindings.Scalar | None) -> str:
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"') + '"'
    return "undefined" if value is None else repr(value)


@lru_cache(maxsize=1024)
def _references(expression: str) -> tuple[str, ...]:
    references: list[str] = []
    tokens, nesting = tokens_of(expression), 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        nesting += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        # A nested ad has references of its own, and a quoted name hides one.
        if nesting > DEEPEST_NESTING or token == ";" or token.startswith("'"):
            raise _UnsafeError
        if token.startswith('"'):
            continue
        words = _WORD.findall(token.lower())
        is_call = following == "(" and words and token.lower().endswith(words[-1])
        if "currenttime" in words or (is_call and words.pop() not in _FUNCTIONS | _OPERATOR_WORDS):
            raise _UnsafeError
        references += words
    return tuple(references)
