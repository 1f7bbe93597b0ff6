"""This module parses what a report is asked to group by and to count, for flags and query parameters alike."""

import re
from collections.abc import Mapping, Sequence
from datetime import tzinfo

from jobledger_consumers.reports.building import ReportRequest

FIELDS = ("owner", "group", "project", "scheduler", "host", "vo", "user", "accounting_user", "account", "queue")
PERIODS = ("day", "month")
BUDGET_FIELDS = ("group", "project")
_LABEL = re.compile(r"labels?[.:]([A-Za-z_][A-Za-z0-9_]{0,99})")


def parse_request(
    kind: str,
    by: Sequence[str],
    filters: Mapping[str, Sequence[str]],
    period: tuple[int | None, int | None],
    zone: tzinfo,
    labels: Sequence[str],
) -> ReportRequest:
    """`labels` are those in the settings. Raises ValueError, with a sentence that names the flag."""
    fields, every = _grouping(kind, by, labels)
    wanted = parse_filters(filters, labels)
    if kind == "failures" and "host" in (*fields, *wanted):
        raise ValueError("A job has no one host; for --by host or --host, ask for the report `hosts`.")
    return ReportRequest(kind, fields, every, *period, wanted, zone)


def parse_filters(given: Mapping[str, Sequence[str]], labels: Sequence[str] = ()) -> dict[str, list[str]]:
    """`given` has the values of some FIELDS, and under `label` any NAME=VALUE. Raises ValueError."""
    filters = {name: list(values) for name, values in given.items() if values and name != "label"}
    for pair in given.get("label", ()):
        name, is_pair, value = pair.partition("=")
        if not is_pair:
            raise ValueError("--label takes NAME=VALUE.")
        filters.setdefault(_field("--label", f"labels.{name}", labels), []).append(value)
    # What the terminal could not decode is in no record either.
    return {name: [value.encode(errors="replace").decode() for value in values] for name, values in filters.items()}


def _grouping(kind: str, by: Sequence[str], labels: Sequence[str]) -> tuple[list[str], str | None]:
    """Returns the fields in --by, and `day` or `month` if it names one."""
    words = [word.strip() for each in by for word in each.split(",")]
    periods = {word.lower() for word in words if word.lower() in PERIODS}
    if len(periods) > 1:
        raise ValueError("--by takes day or month, not both.")
    fields = [_field("--by", word, labels) for word in words if word.lower() not in PERIODS]
    if kind == "hosts":
        fields.insert(0, "host")
    elif not by and kind != "failures":
        fields = ["owner"]
    return list(dict.fromkeys(fields)), min(periods, default=None)


def _field(flag: str, word: str, labels: Sequence[str]) -> str:
    if word.lower() in FIELDS:
        return word.lower()
    found = _LABEL.fullmatch(word)
    # Attributes ignore case, and records have a label as the settings spell it.
    for label in labels:
        if label.lower() == (found[1] if found else word).lower():
            return f"labels.{label}"
    if not found:
        raise ValueError(f"For {flag}, {word!r} is none of {', '.join((*FIELDS, *PERIODS))} and labels.NAME.")
    return f"labels.{found[1]}"
