"""Parses literals in the old ClassAd syntax into Python values.

This does not use HTCondor's parser: it runs for most lines of the log, and no value that a user writes may be able to
crash the process. Anything but a literal stays text, marked as HTCondor marks expressions in JSON.
"""

import re
from math import isfinite
from typing import Any

import msgspec

DEEPEST_NESTING = 32

NOT_A_LITERAL: Any = object()
_WORDS = {"true": True, "false": False, "undefined": None}
_NUMBER = re.compile(r"[-+]?(?:(?P<whole>[0-9]{1,19})|(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?)")
# In a string only \" is an escape; in a quoted name, backslash is.
# A name that is never closed takes the rest, or each quote in it would start another search for the end.
_TOKEN = re.compile(r"""\s*("(?:\\"|[^"])*"|'(?:\\.|[^'\\])*+'?|[][{}(),;=]|[^][{}(),;="'\s]+|\S)""")
_CLOSERS = {"{": "}", "[": "]"}
# A nested ad of simple values, as HTCondor prints one. Other punctuation is all that it needs to be JSON.
_MEMBER = r"""[A-Za-z_]++ = (?:-?[0-9]{1,18}+(?:\.[0-9]++(?:E[-+][0-9]{1,2}+)?+)?+|"[^"\\;=]*+"|true|false)"""
_FLAT_AD = re.compile(rf"\[ {_MEMBER}(?:; {_MEMBER})*+ \]")


def marked_expression(text: str) -> str:
    return f"/Expr({text})/"


def is_marked_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("/Expr(")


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
    if flat_ad := _parse_flat_ad(text):
        return flat_ad
    reader = _StructureReader(text)
    try:
        value = reader.structure(1)
    except (IndexError, ValueError):
        return NOT_A_LITERAL
    return value if reader.is_done else NOT_A_LITERAL


def _parse_flat_ad(text: str) -> Any:
    """The fast path, for a nested ad of simple values such as every job's transfer figures. None for any other."""
    if not _FLAT_AD.fullmatch(text):
        return None
    try:
        return msgspec.json.decode('{"' + text[2:-2].replace(" = ", '":').replace("; ", ',"') + "}")
    except ValueError:
        return None


class _StructureReader:
    """Parses one list or nested ad. A member that is no literal becomes a marked expression."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_TOKEN.finditer(text.rstrip()))
        self._next = 0

    @property
    def is_done(self) -> bool:
        return self._next == len(self._tokens)

    def structure(self, depth: int) -> list[Any] | dict[str, Any]:
        if depth > DEEPEST_NESTING:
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
            inner = self.structure(depth + 1)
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
