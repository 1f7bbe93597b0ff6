"""From the bytes `Name value` to an attribute that is typed and free of secrets."""

import sys
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.htcondor.excerpts import ARGUMENT_KEYS, ENVIRONMENT_KEYS, Excerpt
from jobledger_producers.htcondor.redact import Redactor
from jobledger_producers.htcondor.values import NOT_A_LITERAL, marked_expression, parse_scalar, parse_structure
from jobledger_producers.htcondor.vocabulary import keys

LARGEST_VALUE_BYTES = 128 * 1024
_LONGEST_NAME = 1000
_REMEMBERED = 20_000
_LONGEST_REMEMBERED = 1000
# Only a compaction writes these, so keeping them would make a record depend on when one ran.
_NEVER_LOGGED = keys("AutoClusterId AutoClusterAttrs")
_EXCERPTED = frozenset(ARGUMENT_KEYS + ENVIRONMENT_KEYS)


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


class _Name(NamedTuple):
    key: str
    name: str
    dropped: bool
    secret: bool


class AttributeReader:
    """Most lines of a log repeat a recent one. Those are not parsed again, and jobs share the result."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._names: dict[bytes, _Name | None] = {}
        self.remembered: dict[bytes, Attribute] = {}

    def read(self, assignment: bytes) -> Attribute | None:
        """None for an attribute that we do not keep. Raises ValueError if there is no name and value."""
        spelling, raw = assignment.split(None, 1)
        if spelling not in self._names:
            if len(self._names) >= _REMEMBERED:
                self._names.clear()
            self._names[spelling] = self._name(spelling)
        name = self._names[spelling]
        if name is None:
            return None
        if name.key in _EXCERPTED:
            return self._with_excerpt(name, raw)
        attribute = self._attribute(name, raw)
        if len(assignment) <= _LONGEST_REMEMBERED:
            if len(self.remembered) >= _REMEMBERED:
                self.remembered.clear()
            self.remembered[assignment] = attribute
        return attribute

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
        key, spelling, dropped, _ = name
        if len(raw) > LARGEST_VALUE_BYTES:
            return Attribute(key, spelling, None, None, dropped, too_large=True)
        text = raw.strip().decode(errors="replace")
        value = parse_scalar(text)
        if value is not NOT_A_LITERAL:
            return Attribute(key, spelling, self._redactor.scrub(key, value), None, dropped)
        try:
            value = parse_structure(text)
        except RecursionError:
            return Attribute(key, spelling, None, None, dropped, too_large=True)
        value = marked_expression(text) if value is NOT_A_LITERAL else value
        return Attribute(key, spelling, self._redactor.scrub(key, value), self._redactor.scrub(key, text), dropped)
