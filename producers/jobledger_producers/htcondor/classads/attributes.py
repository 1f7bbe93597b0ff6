"""Turns the bytes of `Name value` into an attribute that is typed and free of secrets."""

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
from jobledger_producers.htcondor.classads.redact import Redactor

LARGEST_VALUE_BYTES = 128 * 1024
_LONGEST_NAME = 1000
_MAX_REMEMBERED = 20_000
_LONGEST_REMEMBERED = 1000
# Only a compaction writes these, so keeping them would make a record depend on when one ran.
_NEVER_LOGGED = keys("AutoClusterId AutoClusterAttrs")
_EXCERPTED = frozenset(ARGUMENT_KEYS + ENVIRONMENT_KEYS)
GLOBAL_ID = "globaljobid"
# The first GlobalJobId that a transaction gives is the schedd's own, so the log's parser must see each one.
# To remember a line of arguments or of an environment would keep the whole of its secret.
_NEVER_REMEMBERED = _EXCERPTED | {GLOBAL_ID}
# So many always fit in 64 bits.
_MAX_DIGITS = 18
_QUOTE, _BACKSLASH, _POINT, _NINE = b'"\\.9'
_decode_json_scalar = msgspec.json.Decoder(str | int | float).decode
_AD_LINE = re.compile(rb"([^\s=]+)\s*=\s*(\S.*)", re.DOTALL)


class Attribute(Struct, frozen=True, gc=False):
    """Holds one attribute of an ad, after redaction. Many ads may share it."""

    # The name in small letters.
    key: str
    name: str
    # As it appears in JSON.
    value: Any
    # Unless the value is a scalar: its ClassAd text.
    expression: str | None = None
    # The site does not want it sent, though figures may be worked out from it.
    dropped: bool = False
    too_large: bool = False
    # Only of arguments and environments. No expression can reach it.
    excerpt: Excerpt | None = None


class _Name(Struct, frozen=True, gc=False):
    """Holds how an attribute is treated, by its name alone."""

    key: str
    name: str
    dropped: bool
    secret: bool


class AttributeReader:
    """Parses the `Name value` of a queue log's lines into attributes, and redacts them as it does so.

    Most lines repeat a recent one. Callers look a line up in `remembered` before they `read` it, so that it is not
    parsed again, and jobs share the result.
    """

    _separator = b" "

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._names: dict[bytes, _Name | None] = {}
        self.remembered: dict[bytes, Attribute] = {}

    def read(self, assignment: bytes) -> Attribute | None:
        """The attribute, or None for one that we do not keep. Raises ValueError if there is no name and value."""
        attribute = self._read_usual(assignment) or self._read_any(assignment)
        if attribute and attribute.key not in _NEVER_REMEMBERED and len(assignment) <= _LONGEST_REMEMBERED:
            if len(self.remembered) >= _MAX_REMEMBERED:
                self.remembered.clear()
            self.remembered[assignment] = attribute
        return attribute

    def _read_usual(self, assignment: bytes) -> Attribute | None:
        """The fast path, for a name that was seen before and HTCondor's own spacing. None for any other line."""
        spelling, _, raw = assignment.partition(self._separator)
        name = self._names.get(spelling)
        if name is None or name.key in _EXCERPTED or raw[:1] <= b" ":
            return None
        if raw.isdigit() and len(raw) <= _MAX_DIGITS:
            return Attribute(name.key, name.name, int(raw), dropped=name.dropped)
        # Most strings and reals mean the same in JSON, which is quicker to read.
        means_the_same = _BACKSLASH not in raw if raw[0] == _QUOTE else raw[0] <= _NINE and _POINT in raw
        if means_the_same and len(raw) <= LARGEST_VALUE_BYTES:
            try:
                value = _decode_json_scalar(raw)
            except ValueError:
                return None
            return Attribute(name.key, name.name, self._redactor.scrub(name.key, value), dropped=name.dropped)
        return self._attribute(name, raw)

    def _read_any(self, assignment: bytes) -> Attribute | None:
        spelling, raw = self._split(assignment)
        if (name := self._known_name(spelling)) is None:
            return None
        return self._with_excerpt(name, raw) if name.key in _EXCERPTED else self._attribute(name, raw)

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        return assignment.split(None, 1)

    def _known_name(self, spelling: bytes) -> _Name | None:
        if spelling not in self._names:
            if len(self._names) >= _MAX_REMEMBERED:
                self._names.clear()
            self._names[spelling] = self._name(spelling)
        return self._names[spelling]

    def _name(self, spelling: bytes) -> _Name | None:
        name = spelling[:_LONGEST_NAME].decode(errors="replace")
        key = sys.intern(name.lower())
        secret = self._redactor.is_secret(key)
        if key in _NEVER_LOGGED or (secret and key not in _EXCERPTED):
            return None
        return _Name(key, name, dropped=self._redactor.is_dropped(key), secret=secret)

    def _with_excerpt(self, name: _Name, raw: bytes) -> Attribute | None:
        excerpt = self._redactor.excerpt(name.key, raw)
        if not name.secret:
            return replace(self._attribute(name, raw), excerpt=excerpt)
        return Attribute(name.key, name.name, None, dropped=True, excerpt=excerpt) if excerpt else None

    def _attribute(self, name: _Name, raw: bytes) -> Attribute:
        key = name.key
        if len(raw) > LARGEST_VALUE_BYTES:
            return Attribute(key, name.name, None, dropped=name.dropped, too_large=True)
        scrub = self._redactor.scrub
        text = raw.strip().decode(errors="replace")
        value = parse_scalar(text)
        if value is not NOT_A_LITERAL:
            return Attribute(key, name.name, scrub(key, value), dropped=name.dropped)
        try:
            value = parse_structure(text)
        except RecursionError:
            return Attribute(key, name.name, None, dropped=name.dropped, too_large=True)
        if value is NOT_A_LITERAL:
            value = marked_expression(text)
        return Attribute(key, name.name, scrub(key, value), scrub(key, text), dropped=name.dropped)


class AdLineReader(AttributeReader):
    """Parses the `Name = value` of a printed ad, as in a history file."""

    _separator = b" = "

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        parts = _AD_LINE.fullmatch(assignment)
        return parts.groups() if parts else ()
