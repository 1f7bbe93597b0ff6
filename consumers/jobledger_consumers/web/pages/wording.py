"""The templates' filters, which word and mark up what the pages show."""

import re
from datetime import datetime

from markupsafe import Markup

from jobledger_consumers.web.pages.parameters import zone
from jobledger_runtime.service.logs import printable
from jobledger_schemas.terms import Outcome, State

_TONES: dict[str, str] = {
    Outcome.SUCCEEDED: "good",
    State.RUNNING: "busy",
    State.HELD: "warn",
    State.IDLE: "plain",
    Outcome.REMOVED: "plain",
    Outcome.UNKNOWN: "plain",
}


def tone(status: str) -> str:
    """Returns the class that colours a state, an outcome or a DAG's result."""
    return _TONES.get(status, "bad")


def split_at_time(status: str) -> tuple[str, str]:
    """Returns `last seen held` and `at 2026-03-02 10:00`, which together are too long for a badge."""
    words, *when = re.split(" (?=when last seen|at [0-9])", status, maxsplit=1)
    return words, "".join(when)


def moment(time: datetime | None, layout: str = "%Y-%m-%d %H:%M") -> Markup:
    if time is None:
        return Markup("")
    local = time.astimezone(zone())
    return Markup('<time datetime="{}">{}</time>').format(local.isoformat(), local.strftime(layout))


def with_code(sentence: str) -> Markup:
    """Sets what stands between backquotes as code."""
    pieces = printable(sentence).split("`")
    if len(pieces) % 2 == 0:
        # One of them is in a user's text.
        return Markup.escape(printable(sentence))
    return Markup().join(Markup("<code>{}</code>").format(each) if n % 2 else each for n, each in enumerate(pieces))
