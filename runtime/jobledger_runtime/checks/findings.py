"""Defines what a check of `doctor` finds, and runs checks. The checks themselves live with what they check."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from jobledger_runtime.errors import JobledgerError


class Level(StrEnum):
    """How serious a finding is."""

    FINE = "ok"
    # It cannot be checked from this host, or by this account.
    SKIPPED = "skipped"
    # It works, but not as well as it could.
    WARNING = "warning"
    PROBLEM = "PROBLEM"


class Finding(NamedTuple):
    """One line of `doctor`'s output."""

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
    """Report a problem. Without a remedy, `cause` must be an error's whole text, which has its own."""
    return Finding(Level.PROBLEM, f"{cause}. {remedy}" if remedy else cause, lines)


def findings_of(check: Check) -> Iterator[Finding]:
    """Run a check. An error that it raises becomes its last finding."""
    try:
        yield from check()
    except JobledgerError as error:
        yield problem(str(error))
    except OSError as error:
        yield problem(f"Cannot use {error.filename or 'a file'}: {error.strerror}", "Check its path and permissions.")


class RunningCheck:
    """A check that runs in its own thread, so that a hung server or disk holds up neither other checks nor the exit."""

    def __init__(self, subject: str, check: Check, seconds: float) -> None:
        self._subject = subject
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._found: list[Finding] = []
        self._bug: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(check,), daemon=True)
        self._thread.start()

    def findings(self) -> list[Finding]:
        """Wait for the check's findings, until its time is up."""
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
