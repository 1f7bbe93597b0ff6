"""Writes the log to standard error, as text or as one JSON object a line."""

import atexit
import fcntl
import json
import logging
import os
import re
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal, TextIO

from msgspec import Meta, Struct

_STANDARD_ERROR = 2
_PIPE_BYTES = 1024 * 1024
_MAX_LINE_BYTES = 16 * 1024
_REPEAT_SECONDS = 60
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


class _JsonHandler(logging.StreamHandler[TextIO]):
    """Writes each log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = logging.Formatter().formatException(record.exc_info)
        # Strict parsers refuse the lone surrogates that stand for a file name's odd bytes. The result is ASCII.
        return json.dumps({key: text.encode(errors="backslashreplace").decode() for key, text in line.items()})

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        # The error report would come back as lines to log, and fail again.
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def _take_over_standard_error() -> TextIO:
    """Log each line that is written to standard error, even by C libraries. Return the real stream, for the log."""
    real = os.fdopen(os.dup(_STANDARD_ERROR), "w", encoding="ascii")
    read_end, write_end = os.pipe()
    # A library that writes while it holds the interpreter's lock would wait for ever on a full pipe.
    os.set_blocking(write_end, False)
    with suppress(AttributeError, OSError):
        fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    os.dup2(write_end, _STANDARD_ERROR)
    os.close(write_end)
    relay = threading.Thread(target=_relay, args=(read_end,), name="standard error", daemon=True)
    relay.start()
    atexit.register(_finish, relay)
    # So that a traceback is one record, and not one for each of its lines.
    logging.captureWarnings(capture=True)
    sys.excepthook = lambda _kind, error, _trace: _log_crash("The service has crashed", error)
    threading.excepthook = lambda crash: _log_crash("A thread has crashed", crash.exc_value)
    sys.unraisablehook = lambda crash: _log_crash(crash.err_msg or "An error was ignored", crash.exc_value)
    return real


def _log_crash(message: str, error: BaseException | None) -> None:
    logging.getLogger("jobledger").critical("%s", message, exc_info=error)


def _relay(pipe: int) -> None:
    with os.fdopen(pipe, "rb") as lines:
        while line := lines.readline(_MAX_LINE_BYTES):
            if text := line.decode(errors="backslashreplace").rstrip():
                logging.getLogger("stderr").warning("%s", text)


def _finish(relay: threading.Thread) -> None:
    """Close the pipe, so that the relay reads it to its end."""
    with suppress(OSError):
        sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STANDARD_ERROR)
    relay.join(2)


def start_logging(*, service: bool, as_json: bool = False) -> None:
    """Set up the log. A service logs its progress, with times; a one-off command only warns."""
    handler: logging.Handler
    if as_json and sys.stderr:
        handler = _JsonHandler(_take_over_standard_error())
    else:
        handler = _StandardErrorHandler()
        layout = "%(asctime)s %(levelname)s %(message)s" if service else "jobledger: %(message)s"
        handler.setFormatter(_OneLineFormatter(layout, "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(handlers=[handler], level=logging.INFO if service else logging.WARNING, force=True)
    # Its warnings may quote a URL with its query; our own line says what matters.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)


def log_fatal(message: str) -> None:
    """Report why the process ends, in the format of its log."""
    if any(isinstance(handler, _JsonHandler) for handler in logging.getLogger().handlers):
        logging.getLogger("jobledger").critical("%s", message)
    else:
        print(f"jobledger: {printable(message)}", file=sys.stderr)


class OutageLog:
    """Reports a lasting problem once a minute, however often it is met, and says when it is over."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._reported_at: float | None = None

    def report(self, problem: object) -> None:
        now = time.monotonic()
        if self._reported_at is None or now - self._reported_at >= _REPEAT_SECONDS:
            self._reported_at = now
            logging.getLogger(__name__).warning("Waiting for %s: %s", self._subject, problem)

    def clear(self) -> None:
        if self._reported_at is not None:
            self._reported_at = None
            logging.getLogger(__name__).info("No longer waiting for %s", self._subject)
