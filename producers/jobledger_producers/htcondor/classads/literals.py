"""Parses literals in the old ClassAd syntax into Python values.

This does not use HTCondor's parser: it runs for most lines of the log, and no value that a user writes may be able to
crash the process. Anything but a literal stays text, marked as HTCondor marks expressions in JSON.
"""

import re
from contextlib import suppress
from math import isfinite
from typing import Any

import msgspec

MAX_NESTING = 32
EXPRESSION_MARK = "/Expr("
NOT_A_LITERAL: Any = object()
_WORDS = {"true": True, "false": False, "undefined": None}
_NUMBER = re.compile(r"[-+]?(?:(?P<whole>[0-9]{1,19})|(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?)")
# In a string only \" is an escape; in a quoted name, backslash is.
# A name that is never closed takes the rest, or each quote in it would start another search for the end.
_TOKEN = re.compile(r"""\s*("(?:\\"|[^"])*"|'(?>\\.|[^'\\])*+'?|[][{}(),;=]|[^][{}(),;="'\s]+|\S)""")
_CLOSERS = {"{": "}", "[": "]"}
# A nested ad of simple values, as HTCondor prints one. Other punctuation is all that it needs to be JSON.
_MEMBER = r"""[A-Za-z_]++ = (?:-?[0-9]{1,18}+(?>\.[0-9]++(?>E[-+][0-9]{1,2}+)?+)?+|"[^"\\;=]*+"|true|false)"""
_FLAT_AD = re.compile(rf"\[ {_MEMBER}(?>; {_MEMBER})*+ \]")


def marked_expression(text: str) -> str:
    return f"{EXPRESSION_MARK}{text})/"


def parse_scalar(text: str) -> Any:
    """A string, number, boolean or None; else NOT_A_LITERAL."""
    if text.startswith('"'):
        inner = text[1:-1]
        if len(text) > 1 and text.endswith('"') and '"' not in inner.replace('\\"', ""):
            return inner.replace('\\"', '"')
        return NOT_A_LITERAL
    if number := _NUMBER.fullmatch(text):
        if number["whole"]:
            whole = int(text)
            return whole if -(2**63) <= whole < 2**63 else NOT_A_LITERAL
        real = float(text)
        return real if isfinite(real) else NOT_A_LITERAL
    return _WORDS.get(text.lower(), NOT_A_LITERAL)


def parse_structure(text: str) -> Any:
    """A list or a nested ad; else NOT_A_LITERAL. Raises RecursionError if it is nested too deeply."""
    if not text.startswith(("{", "[")):
        return NOT_A_LITERAL
    if _FLAT_AD.fullmatch(text):
        # The fast path, for such ads as every job's transfer figures.
        with suppress(ValueError):
            return msgspec.json.decode('{"' + text[2:-2].replace(" = ", '":').replace("; ", ',"') + "}")
    try:
        return _StructureReader(text).whole()
    except (IndexError, ValueError):
        return NOT_A_LITERAL


class _StructureReader:
    """Parses one list or nested ad. A member that is no literal becomes a marked expression."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_TOKEN.finditer(text.rstrip()))
        self._next = 0

    def whole(self) -> Any:
        value = self._structure(1)
        return value if self._next == len(self._tokens) else NOT_A_LITERAL

    def _structure(self, depth: int) -> list[Any] | dict[str, Any]:
        if depth > MAX_NESTING:
            raise RecursionError
        closer = _CLOSERS[self._take()]
        separator = "," if closer == "}" else ";"
        names, members = [], []
        while self._peek() != closer:
            if closer == "]":
                names.append(self._name())
            members.append(self._member(depth, (separator, closer)))
            if self._peek() == separator:
                self._take()
        self._take()
        return members if closer == "}" else dict(zip(names, members, strict=True))

    def _name(self) -> str:
        name = self._take()
        if self._take() != "=":
            raise ValueError
        return re.sub(r"\\(.)", r"\1", name[1:-1]) if name.startswith("'") else name

    def _member(self, depth: int, ends: tuple[str, str]) -> Any:
        first = self._next
        if self._peek() in _CLOSERS:
            inner = self._structure(depth + 1)
            if self._peek() in ends:
                return inner
        unclosed = 0
        while unclosed or self._peek() not in ends:
            token = self._take()
            unclosed += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if self._next == first:
            raise ValueError
        text = self._text[self._tokens[first].start(1) : self._tokens[self._next - 1].end()]
        value = parse_scalar(text)
        return marked_expression(text) if value is NOT_A_LITERAL else value

    def _peek(self) -> str:
        return self._tokens[self._next][1]

    def _take(self) -> str:
        self._next += 1
        return self._tokens[self._next - 1][1]
