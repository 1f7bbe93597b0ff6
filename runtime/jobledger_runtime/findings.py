"""What a check of `doctor` finds. Each part of the product owns its checks."""

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from jobledger_runtime.errors import JobledgerError


class Level(StrEnum):
    FINE = "ok"
    # It works, but not as well as it could.
    WARNING = "warning"
    PROBLEM = "PROBLEM"


class Finding(NamedTuple):
    level: Level
    text: str


Check = Callable[[], Iterable[Finding]]


def fine(fact: str) -> Finding:
    return Finding(Level.FINE, f"{fact}.")


def warning(cause: str, remedy: str) -> Finding:
    return Finding(Level.WARNING, f"{cause}. {remedy}")


def problem(cause: str, remedy: str | None = None) -> Finding:
    """Without a remedy, the cause is the whole line of an error."""
    return Finding(Level.PROBLEM, f"{cause}. {remedy}" if remedy else cause)


def findings_of(checks: Iterable[Check]) -> Iterator[Finding]:
    """A check may simply raise: that is its last finding, and the others still run."""
    for check in checks:
        try:
            yield from check()
        except JobledgerError as error:
            yield problem(str(error))
