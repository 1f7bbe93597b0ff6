"""From the bytes `Name value` to an attribute that is typed and free of secrets."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.htcondor.classads.excerpts import ARGUMENT_KEYS, ENVIRONMENT_KEYS, Excerpt
from jobledger_producers.htcondor.classads.literals import (
    NOT_A_LITERAL,
    marked_expression,
    parse_scalar,
    parse_structure,
)
from jobledger_producers.htcondor.classads.names import keys
from jobledger_producers.htcondor.classads.redact import Redactor, may_hold_secret

LARGEST_VALUE_BYTES = 128 * 1024
_LONGEST_NAME = 1000
_REMEMBERED = 20_000
_LONGEST_REMEMBERED = 1000
# Only a compaction writes these, so keeping them would make a record depend on when one ran.
_NEVER_LOGGED = keys("AutoClusterId AutoClusterAttrs")
_EXCERPTED = frozenset(ARGUMENT_KEYS + ENVIRONMENT_KEYS)
# The first value that a transaction gives it is the schedd's own, so the log's parser must see each one.
GLOBAL_ID = "globaljobid"
# So many always fit in 64 bits.
_MAX_DIGITS = 18
# Longer whole numbers are times and sizes, which seldom come again.
_MAX_REMEMBERED_DIGITS = 3
_LONGEST_REMEMBERED_REAL = 4
_QUOTE, _BACKSLASH, _POINT, _SPACE, _NINE = b'"\\. 9'
_decode_literal = msgspec.json.Decoder(str | int | float).decode
_AD_LINE = re.compile(rb"([^\s=]+)\s*=\s*(\S.*)", re.DOTALL)


class Attribute(Struct, frozen=True, gc=False):
    key: str
    name: str
    # As it appears in JSON.
    value: Any
    # Unless the value is a scalar: its ClassAd text.
    expression: str | None = None
    dropped: bool = False
    too_large: bool = False
    # Only of arguments and environments. No expression can reach it.
    excerpt: Excerpt | None = None


class _Name(Struct, frozen=True, gc=False):
    key: str
    name: str
    dropped: bool
    secret: bool


class AttributeReader:
    """Most lines of a log repeat a recent one. Those are not parsed again, and jobs share the result."""

    _separator = b" "

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._names: dict[bytes, _Name | None] = {}
        # Those of the names that call for nothing special.
        self._ordinary: dict[bytes, _Name] = {}
        self.remembered: dict[bytes, Attribute] = {}

    def read(self, assignment: bytes) -> Attribute | None:
        """None for an attribute that we do not keep. Raises ValueError if there is no name and value."""
        spelling, _, raw = assignment.partition(self._separator)
        name = self._ordinary.get(spelling)
        if name is not None and raw.isdigit() and len(raw) <= _MAX_DIGITS:
            attribute = Attribute(name.key, name.name, int(raw))
            if len(raw) > _MAX_REMEMBERED_DIGITS:
                return attribute
        elif name is not None and raw and raw[0] > _SPACE:
            attribute = self._attribute(name, raw)
            if type(attribute.value) is float and len(raw) > _LONGEST_REMEMBERED_REAL:
                return attribute
        else:
            spelling, raw = self._split(assignment)
            if (name := self._known_name(spelling)) is None:
                return None
            if name.key in _EXCERPTED:
                return self._with_excerpt(name, raw)
            attribute = self._attribute(name, raw)
        if len(assignment) <= _LONGEST_REMEMBERED and name.key != GLOBAL_ID:
            if len(self.remembered) >= _REMEMBERED:
                self.remembered.clear()
            self.remembered[assignment] = attribute
        return attribute

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        return assignment.split(None, 1)

    def _known_name(self, spelling: bytes) -> _Name | None:
        if spelling not in self._names:
            if len(self._names) >= _REMEMBERED:
                self._names.clear()
                self._ordinary.clear()
            name = self._names[spelling] = self._name(spelling)
            if name and not name.dropped and name.key not in _EXCERPTED:
                self._ordinary[spelling] = name
        return self._names[spelling]

    def _name(self, spelling: bytes) -> _Name | None:
        name = spelling[:_LONGEST_NAME].decode(errors="replace")
        key = sys.intern(name.lower())
        secret = self._redactor.is_secret(key)
        if key in _NEVER_LOGGED or (secret and key not in _EXCERPTED):
            return None
        return _Name(key, name, self._redactor.is_dropped(key), secret)

    def _with_excerpt(self, name: _Name, raw: bytes) -> Attribute | None:
        """Never among the remembered lines, which would keep the whole of it."""
        excerpt = self._redactor.excerpt(name.key, raw)
        if not name.secret:
            return replace(self._attribute(name, raw), excerpt=excerpt)
        return Attribute(name.key, name.name, None, dropped=True, excerpt=excerpt) if excerpt else None

    def _attribute(self, name: _Name, raw: bytes) -> Attribute:
        key, spelling, dropped = name.key, name.name, name.dropped
        if len(raw) > LARGEST_VALUE_BYTES:
            return Attribute(key, spelling, None, None, dropped, too_large=True)
        # Most strings and numbers mean the same in JSON, which is quicker to read.
        first = raw[0]
        if _BACKSLASH not in raw if first == _QUOTE else first <= _NINE and _POINT in raw:
            try:
                value = _decode_literal(raw)
            except ValueError:
                pass
            else:
                if first == _QUOTE and may_hold_secret(value):
                    value = self._redactor.scrub(key, value)
                return Attribute(key, spelling, value, None, dropped)
        text = raw.strip().decode(errors="replace")
        value = parse_scalar(text)
        if value is not NOT_A_LITERAL:
            return Attribute(key, spelling, self._redactor.scrub(key, value), None, dropped)
        try:
            value = parse_structure(text)
        except RecursionError:
            return Attribute(key, spelling, None, None, dropped, too_large=True)
        if isinstance(value, dict) and self._redactor.is_harmless(value, text):
            return Attribute(key, spelling, value, text, dropped)
        value = marked_expression(text) if value is NOT_A_LITERAL else value
        return Attribute(key, spelling, self._redactor.scrub(key, value), self._redactor.scrub(key, text), dropped)


class AdLineReader(AttributeReader):
    """For the lines of a printed ad: `Name = value`."""

    _separator = b" = "

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        parts = _AD_LINE.fullmatch(assignment)
        return parts.groups() if parts else ()
