"""Writes the log to standard error."""

import logging
import re
import sys
import time
from typing import Annotated, Literal

from msgspec import Meta, Struct

from jobledger_runtime.service.json_logs import JsonHandler

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class LogSettings(Struct, frozen=True):
    """How a service writes its log to standard error."""

    format: Annotated[
        Literal["text", "json"],
        Meta(
            description="With `text`, each line has the time in UTC, the level and the message. With `json`, each line "
            "is an object with `time`, `level`, `logger`, `message` and, after a crash, `exception`. The level "
            "is `info`, `warning`, `error` or `critical`. The logger is a module's name, or `stderr` for a line that a "
            "library wrote by itself. Commands that run once always write text."
        ),
    ] = "text"


def printable(text: str) -> str:
    """Escape line breaks, and anything else that a terminal would obey."""
    if text.isprintable():
        return text
    return _CONTROL_CHARACTERS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class _OneLineFormatter(logging.Formatter):
    """Formats a log record as one printable line, with its time in UTC."""

    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


class _StandardErrorHandler(logging.Handler):
    """Writes the log as text."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time, because a progress bar replaces the stream while it is shown.
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


def start_logging(*, service: bool, as_json: bool = False) -> None:
    """Set up the log. A service logs its progress, with times; a one-off command only warns."""
    handler: logging.Handler
    if as_json and sys.stderr:
        handler = JsonHandler()
    else:
        handler = _StandardErrorHandler()
        layout = "%(asctime)s %(levelname)s %(message)s" if service else "jobledger: %(message)s"
        handler.setFormatter(_OneLineFormatter(layout, "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(handlers=[handler], level=logging.INFO if service else logging.WARNING, force=True)
    # Its warnings may quote a URL with its query; our own line says what matters.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)


def log_fatal(message: str) -> None:
    """Report why the process ends, in the format of its log."""
    if any(isinstance(handler, JsonHandler) for handler in logging.getLogger().handlers):
        logging.getLogger("jobledger").critical("%s", message)
    else:
        print(f"jobledger: {printable(message)}", file=sys.stderr)


class OutageLog:
    """Reports a lasting problem once a minute, however often it is met, and says when it is over."""

    _REPEAT_SECONDS = 60

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._reported_at: float | None = None

    def report(self, problem: object) -> None:
        now = time.monotonic()
        if self._reported_at is None or now - self._reported_at >= self._REPEAT_SECONDS:
            self._reported_at = now
            logging.getLogger(__name__).warning("Waiting for %s: %s", self._subject, problem)

    def clear(self) -> None:
        if self._reported_at is not None:
            self._reported_at = None
            logging.getLogger(__name__).info("No longer waiting for %s", self._subject)
