"""What an erasure makes of each field. Jobs, records, lines of bills and notifications share the fields' names.

A field that is not named here is a figure, a time, an id, or a word of the site's such as a queue or a host.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.records import Erasure
from jobledger_consumers.ledger.state import SampleSummary

Value = TypeVar("Value")
Part = TypeVar("Part", bound=Struct)

# Bills go by these, so they keep all but the name.
PAYER_FIELDS = ("group", "project", "account")
_TEXT_FIELDS = ("name", "reason", "end_reason", "hold_reason", "file")
_NO_SCRIPT_PROBLEMS = {"erased": "The reason is erased."}


def word_pattern(name: str) -> re.Pattern[str]:
    """Finds `alice` in `alice_lab` and `/home/alice`, but not in `malice`."""
    return re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")


def is_named_in(name: str, text: str) -> bool:
    """Finds `al` in any case, also in `alScore` and `AL2`, but not in `total`."""
    edge = r"(?:(?<![^\W\d_])|(?![^\W\d_])|(?<=[a-z])(?=[A-Z]))"
    return bool(re.search(rf"{edge}(?i:{re.escape(name)}){edge}", text))


class Renaming(NamedTuple):
    """An erasure, with the name that it is of. That is None if what is being erased does not show its owner."""

    erasure: Erasure
    name: str | None

    def part(self, part: Part) -> Part:
        """A record, or a part of an event, without the person."""
        return msgspec.convert(self.fields(msgspec.to_builtins(part)), type(part))

    def fields(self, fields: Mapping[str, Any], job_id: str = "") -> dict[str, Any]:
        job_id = fields.get("job_id", job_id)
        return {key: None if value is None else self._value(key, value, job_id) for key, value in fields.items()}

    def payer(self, value: str | None) -> str | None:
        return self._renamed(value) if value and not self.erasure.is_name_shared else value

    def summary(self, summary: SampleSummary) -> SampleSummary:
        totals = summary.summary
        problems = totals.script_problems and _NO_SCRIPT_PROBLEMS
        totals = replace(totals, scripts=self.series(totals.scripts), script_problems=problems)
        return replace(summary, owner=self.erasure.pseudonym, summary=totals)

    def series(self, by_name: Mapping[str, Value]) -> dict[str, Value]:
        """A script's numbers stay, unless it has named them after the person."""
        return {key: value for key, value in by_name.items() if not (self.name and is_named_in(self.name, key))}

    def _value(self, key: str, value: Any, job_id: str) -> Any:
        if key in _TEXT_FIELDS:
            return None
        if key in PAYER_FIELDS:
            return self.payer(value)
        if key in ("dag", "metrics", "run"):
            return self.fields(value, job_id)
        if key in ("ad", "environment"):
            return {}
        if key in ("scripts", "script_problems"):
            return self.series(value) if key == "scripts" else value and _NO_SCRIPT_PROBLEMS
        return f"node-{job_id}" if key == "node" else self._identity(key, value)

    def _identity(self, key: str, value: Any) -> Any:
        match key:
            case "owner":
                return self.erasure.pseudonym
            case "user":
                return self.erasure.pseudonym + self._renamed("".join(value.partition("@")[1:]))
            case "accounting_user":
                return self._if_shared(key, value)
            case "labels":
                return {label: self._if_shared(f"labels.{label}", text) for label, text in value.items()}
        return value

    def _renamed(self, text: str) -> str:
        return word_pattern(self.name).sub(self.erasure.pseudonym, text) if self.name else text

    def _if_shared(self, field: str, value: str) -> str:
        return value if f"{field}={value}" in self.erasure.shared_values else self.erasure.pseudonym
