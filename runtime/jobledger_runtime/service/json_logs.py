"""Turns everything on standard error into one JSON object a line, even what C libraries write there."""

import atexit
import fcntl
import json
import logging
import os
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import TextIO

_STANDARD_ERROR = 2
_PIPE_BYTES = 1024 * 1024
_MAX_LINE_BYTES = 16 * 1024


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        # Strict parsers refuse the lone surrogates that stand for a file name's odd bytes. The result is ASCII.
        return json.dumps({key: text.encode(errors="backslashreplace").decode() for key, text in line.items()})


class JsonHandler(logging.StreamHandler[TextIO]):
    """Writes the log as JSON. Creating one takes over the process's standard error."""

    def __init__(self) -> None:
        super().__init__(_take_over_standard_error())
        self.setFormatter(JsonFormatter())

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        # The error report would come back as lines to log, and fail again.
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def _take_over_standard_error() -> TextIO:
    """Log each line that is written to standard error from now on. Return the real stream, for the log itself."""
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
