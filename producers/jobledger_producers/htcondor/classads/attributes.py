"""Turns the bytes of `Name value` into an attribute that is typed and free of secrets."""

import re
import sys
from collections.abc import Sequence
from functools import lru_cache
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
GLOBAL_ID = "globaljobid"
# The first GlobalJobId that a transaction gives is the schedd's own, so the log's parser must see each one.
# To remember a line of arguments or of an environment would keep the whole of its secret.
_NEVER_REMEMBERED = _EXCERPTED | {GLOBAL_ID}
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


class AttributeReader:
    """Parses the `Name value` of a queue log's lines into attributes, and redacts them as it does so.

    Most lines repeat a recent one. Callers look a line up in `remembered` before they `read` it, so that it is not
    parsed again, and jobs share the result.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._named = lru_cache(_MAX_REMEMBERED)(self._without_value)
        self.remembered: dict[bytes, Attribute] = {}

    def read(self, assignment: bytes) -> Attribute | None:
        """The attribute, or None for one that we do not keep. Raises ValueError if there is no name and value."""
        spelling, raw = self._split(assignment)
        if (named := self._named(spelling)) is None:
            return None
        attribute = self._with_excerpt(named, raw) if named.key in _EXCERPTED else self._with_value(named, raw)
        if attribute and attribute.key not in _NEVER_REMEMBERED and len(assignment) <= _MAX_REMEMBERED_BYTES:
            if len(self.remembered) >= _MAX_REMEMBERED:
                self.remembered.clear()
            self.remembered[assignment] = attribute
        return attribute

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        return assignment.split(None, 1)

    def _without_value(self, spelling: bytes) -> Attribute | None:
        """What the name alone says of an attribute. None if it is not kept."""
        name = spelling[:_MAX_NAME_BYTES].decode(errors="replace")
        key = sys.intern(name.lower())
        if key in _NEVER_LOGGED or (self._redactor.is_secret(key) and key not in _EXCERPTED):
            return None
        return Attribute(key, name, None, dropped=self._redactor.is_dropped(key))

    def _with_excerpt(self, named: Attribute, raw: bytes) -> Attribute | None:
        excerpt = self._redactor.excerpt(named.key, raw)
        if not self._redactor.is_secret(named.key):
            return replace(self._with_value(named, raw), excerpt=excerpt)
        return replace(named, dropped=True, excerpt=excerpt) if excerpt else None

    def _with_value(self, named: Attribute, raw: bytes) -> Attribute:
        # The fast path: most new values are counts and times.
        if raw.isdigit() and len(raw) <= _MAX_DIGITS:
            return replace(named, value=int(raw))
        if len(raw) > _MAX_VALUE_BYTES:
            return replace(named, too_large=True)
        key, scrub = named.key, self._redactor.scrub
        text = raw.strip().decode(errors="replace")
        if (value := parse_scalar(text)) is not NOT_A_LITERAL:
            return replace(named, value=scrub(key, value))
        try:
            value = parse_structure(text)
        except RecursionError:
            return replace(named, too_large=True)
        if value is NOT_A_LITERAL:
            value = marked_expression(text)
        return replace(named, value=scrub(key, value), expression=scrub(key, text))


class AdLineReader(AttributeReader):
    """Parses the `Name = value` of a printed ad, as in a history file."""

    def _split(self, assignment: bytes) -> Sequence[bytes]:
        # The fast path, for HTCondor's own spacing.
        name, _, raw = assignment.partition(b" = ")
        if name.isalnum() and raw[:1] > b" ":
            return name, raw
        parts = _AD_LINE.fullmatch(assignment)
        return parts.groups() if parts else ()
