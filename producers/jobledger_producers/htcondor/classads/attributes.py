"""Turns the bytes of `Name value` into an attribute that is typed and free of secrets."""

import re
import sys
from collections.abc import Sequence
from typing import Any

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

_MAX_VALUE_BYTES = 128 * 1024
_MAX_NAME_BYTES = 1000
_MAX_REMEMBERED = 20_000
_MAX_REMEMBERED_BYTES = 1000
# Only a compaction writes these, so keeping them would make a record depend on when one ran.
_NEVER_LOGGED = keys("AutoClusterId AutoClusterAttrs")
_EXCERPTED = frozenset(ARGUMENT_KEYS + ENVIRONMENT_KEYS)
# The first GlobalJobId that a transaction gives is the schedd's own, so the log's parser must see each one.
GLOBAL_ID = "globaljobid"
_MAX_REMEMBERED_DIGITS = 3
# So many always fit in 64 bits.
_MAX_DIGITS = 18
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


_NOT_KEPT = Attribute("", "", None)


class AttributeReader:
    """Parses the `Name value` of a queue log's lines into attributes, and redacts them as it does so.

    Most lines repeat a recent one. Callers look a line up in `remembered` before they `read` it, so that it is not
    parsed again, and jobs share the result.
    """

    _SEPARATOR = b" "

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._names: dict[bytes, Attribute] = {}
        self.remembered: dict[bytes, Attribute] = {}

    def read(self, assignment: bytes) -> Attribute | None:
        """The attribute, or None for one that we do not keep. Raises ValueError if there is no name and value."""
        spelling, _, raw = assignment.partition(self._SEPARATOR)
        named = self._names.get(spelling)
        if named is None or raw[:1] <= b" ":
            # A new name, or not HTCondor's own spacing.
            spelling, raw = self._split(assignment)
            named = self._names.get(spelling) or self._learn_name(spelling)
        if named is _NOT_KEPT:
            return None
        if named.key in _EXCERPTED:
            # To remember a line of arguments or of an environment would keep the whole of its secret.
            return self._with_excerpt(named, raw)
        if len(raw) <= _MAX_DIGITS and (raw.isdigit() or raw.replace(b".", b"", 1).isdigit()):
            # The fast path: most new values are plain numbers. Long ones are times and sizes, which seldom come again.
            attribute = Attribute(named.key, named.name, int(raw) if raw.isdigit() else float(raw), None, named.dropped)
            if len(raw) > _MAX_REMEMBERED_DIGITS:
                return attribute
        else:
            attribute = self._with_value(named, raw)
        if named.key != GLOBAL_ID and len(assignment) <= _MAX_REMEMBERED_BYTES:
            if len(self.remembered) >= _MAX_REMEMBERED:
                self.remembered.clear()
            self.remembered[assignment] = attribute
        return attribute

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        return assignment.split(None, 1)

    def _learn_name(self, spelling: bytes) -> Attribute:
        """What the name alone says of an attribute."""
        name = spelling[:_MAX_NAME_BYTES].decode(errors="replace")
        key = sys.intern(name.lower())
        is_kept = key in _EXCERPTED or not (key in _NEVER_LOGGED or self._redactor.is_secret(key))
        if len(self._names) >= _MAX_REMEMBERED:
            self._names.clear()
        named = Attribute(key, name, None, dropped=self._redactor.is_dropped(key)) if is_kept else _NOT_KEPT
        return self._names.setdefault(spelling, named)

    def _with_excerpt(self, named: Attribute, raw: bytes) -> Attribute | None:
        excerpt = self._redactor.excerpt(named.key, raw)
        if not self._redactor.is_secret(named.key):
            return replace(self._with_value(named, raw), excerpt=excerpt)
        return replace(named, dropped=True, excerpt=excerpt) if excerpt else None

    def _with_value(self, named: Attribute, raw: bytes) -> Attribute:
        if len(raw) > _MAX_VALUE_BYTES:
            return replace(named, too_large=True)
        key, scrub = named.key, self._redactor.scrub
        text = raw.strip().decode(errors="replace")
        if (value := parse_scalar(text)) is not NOT_A_LITERAL:
            return Attribute(key, named.name, scrub(key, value), None, named.dropped)
        try:
            value = parse_structure(text)
        except RecursionError:
            return replace(named, too_large=True)
        if value is NOT_A_LITERAL:
            value = marked_expression(text)
        return Attribute(key, named.name, scrub(key, value), scrub(key, text), named.dropped)


class AdLineReader(AttributeReader):
    """Parses the `Name = value` of a printed ad, as in a history file."""

    _SEPARATOR = b" = "

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        parts = _AD_LINE.fullmatch(assignment)
        return parts.groups() if parts else ()
