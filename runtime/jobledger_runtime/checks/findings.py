"""What a check of `doctor` finds. Each part of the product owns its checks."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from jobledger_runtime.errors import JobledgerError


class Level(StrEnum):
    FINE = "ok"
    # It cannot be told from here, or by this account.
    SKIPPED = "skipped"
    # It works, but not as well as it could.
    WARNING = "warning"
    PROBLEM = "PROBLEM"


class Finding(NamedTuple):
    level: Level
    text: str
    # To be copied into a configuration file.
    lines: tuple[str, ...] = ()


Check = Callable[[], Iterable[Finding]]


def fine(fact: str) -> Finding:
    return Finding(Level.FINE, f"{fact}.")


def skipped(question: str, reason: str) -> Finding:
    return Finding(Level.SKIPPED, f"{question}: {reason}.")


def warning(cause: str, remedy: str, *lines: str) -> Finding:
    return Finding(Level.WARNING, f"{cause}. {remedy}", lines)


def problem(cause: str, remedy: str | None = None, *lines: str) -> Finding:
    """Without a remedy, the cause is the whole line of an error."""
    return Finding(Level.PROBLEM, f"{cause}. {remedy}" if remedy else cause, lines)


def findings_of(check: Check) -> Iterator[Finding]:
    """A check may simply raise: that is its last finding."""
    try:
        yield from check()
    except JobledgerError as error:
        yield problem(str(error))
    except OSError as error:
        yield problem(f"Cannot use {error.filename or 'a file'}: {error.strerror}", "Check its path and permissions.")


class RunningCheck:
    """In a thread of its own, so that a server or a disk that hangs holds up neither other checks nor the exit."""

    def __init__(self, subject: str, check: Check, seconds: float) -> None:
        self._subject = subject
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._found: list[Finding] = []
        self._bug: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(check,), daemon=True)
        self._thread.start()

    def findings(self) -> list[Finding]:
        """Waits for them, until the time is up."""
        self._thread.join(max(self._deadline - time.monotonic(), 0))
        if self._thread.is_alive():
            cause = f"No answer from {self._subject} in {self._seconds:g} s"
            return [*self._found, problem(cause, "Check it and the way to it, or raise --timeout.")]
        if self._bug:
            raise self._bug
        return self._found

    def _run(self, check: Check) -> None:
        try:
            for finding in findings_of(check):
                self._found.append(finding)
        except Exception as error:
            self._bug = error
