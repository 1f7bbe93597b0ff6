"""Reads a request's query parameters, which are named as the commands' flags are. A bad one is a 400 that names it."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta, tzinfo
from typing import Any

from flask import abort, current_app, redirect, request, url_for

from jobledger_consumers.reports.periods import parse_period
from jobledger_consumers.web.pages.answers import API, is_api
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.suggestions import did_you_mean

PERIOD = ("from", "to", "month")
# Short, so that a page that is opened with no period is quick on a busy pool.
DEFAULT_DAYS = 7
_MAX_VALUES = 200
# A search server refuses a term of over 32 kB, which would look like an outage.
_MAX_LENGTH = 8000
_FLAG = re.compile(r"(?<![\w'-])--([a-z][a-z-]*)")


def accept(*names: str) -> None:
    """Refuses any other parameter, because a misspelt filter would show more than was asked for."""
    for name in request.args:
        if name not in names:
            takes = f"It takes {', '.join(names)}." if names else "It takes none."
            abort(400, f"This page has no parameter “{name}”. {takes}{did_you_mean(name, names)}")
        if len(request.args.getlist(name)) > _MAX_VALUES:
            abort(400, f"“{name}” has more than {_MAX_VALUES} values.")
        if any(len(each) > _MAX_LENGTH for each in request.args.getlist(name)):
            abort(400, f"“{name}” is longer than {_MAX_LENGTH:,} characters.")
    # A form sends its empty fields too, and nobody wants to share that address.
    if not is_api() and any(not value.strip() for _, value in request.args.items(multi=True)):
        abort(redirect(here(), 303))


def values(name: str) -> list[str]:
    """A value keeps its spaces, because a job's name may have them."""
    given = [value if value.strip() else "" for value in request.args.getlist(name)]
    # A program whose variable is empty must not get everyone's jobs.
    if is_api() and not all(given):
        abort(400, f"“{name}” is empty.")
    return list(filter(None, given))


def value(name: str) -> str | None:
    given = values(name)
    if len(given) > 1:
        abort(400, f"Give “{name}” only once.")
    return given[0].strip() if given else None


def number(name: str, default: int, highest: int = 10**9) -> int:
    text = value(name)
    if text is not None and not (re.fullmatch("[0-9]{1,10}", text) and 1 <= int(text) <= highest):
        abort(400, f"“{name}” takes a number from 1 to {highest:,}, not {text!r}.")
    return int(text or default)


def is_given_as(name: str, word: str) -> bool:
    """Reads a parameter that has only one possible value, such as `format=csv`."""
    if (text := value(name)) not in (None, word):
        abort(400, f"“{name}” takes only {word}, not {text!r}.")
    return text is not None


def period(default_start: str | None = None) -> tuple[int | None, int | None]:
    start, end, month = map(value, PERIOD)
    with checked():
        return parse_period(start if start or end or month else default_start, end, month, zone(), now())


def first_day(days: int) -> str:
    """Returns the date on which that many days up to today begin."""
    return str(datetime.fromtimestamp(now(), zone()).date() - timedelta(days - 1))


@contextmanager
def checked() -> Iterator[None]:
    """Makes a 400 of what the commands' parsers refuse, with parameters in place of their flags."""
    try:
        yield
    except (ValueError, SettingsError) as error:
        abort(400, _FLAG.sub(lambda flag: f"“{flag[1].replace('-', '_')}”", str(error)))


def here(*, api: bool = False, **changes: object) -> str:
    """Returns this page's address with other parameters, or that of its JSON. None drops a parameter."""
    arguments: dict[str, Any] = {**kept(list(request.args)), **changes, **(request.view_args or {})}
    return url_for(f"{API if api else ''}.{str(request.endpoint).rpartition('.')[2]}", **arguments)


def kept(names: Sequence[str]) -> dict[str, list[str]]:
    """Returns those of these parameters that the request has."""
    return {name: given for name in names if (given := values(name))}


def zone() -> tzinfo:
    site_zone: tzinfo = current_app.config["ZONE"]
    return site_zone


def labels() -> Sequence[str]:
    names: Sequence[str] = current_app.config["LABELS"]
    return names


def now() -> int:
    return int(time.time())
