"""Standard error as one JSON object a line, whoever writes to it."""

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
_LONGEST_LINE = 16 * 1024


class JsonFormatter(logging.Formatter):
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


def take_over_standard_error() -> TextIO:
    """From now on, each line that is written there is logged instead. Returns the real stream, for the log."""
    real = os.fdopen(os.dup(_STANDARD_ERROR), "w", encoding="ascii")
    ours, theirs = os.pipe()
    # A library that writes while it holds the interpreter's lock would wait for ever on a full pipe.
    os.set_blocking(theirs, False)
    with suppress(AttributeError, OSError):
        fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    os.dup2(theirs, _STANDARD_ERROR)
    os.close(theirs)
    relay = threading.Thread(target=_relay, args=(ours,), name="standard error", daemon=True)
    relay.start()
    atexit.register(_finish, relay)
    # So that a traceback is one record, and not one for each of its lines.
    logging.captureWarnings(True)
    sys.excepthook = lambda _kind, error, _trace: _log_crash("The service has crashed", error)
    threading.excepthook = lambda crash: _log_crash("A thread has crashed", crash.exc_value)
    sys.unraisablehook = lambda crash: _log_crash(crash.err_msg or "An error was ignored", crash.exc_value)
    return real


def _log_crash(message: str, error: BaseException | None) -> None:
    logging.getLogger("jobledger").critical("%s", message, exc_info=error)


def _relay(pipe: int) -> None:
    with os.fdopen(pipe, "rb") as lines:
        while line := lines.readline(_LONGEST_LINE):
            if text := line.decode(errors="backslashreplace").rstrip():
                logging.getLogger("stderr").warning("%s", text)


def _finish(relay: threading.Thread) -> None:
    """Closing the pipe lets the relay read it to its end."""
    with suppress(OSError):
        sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STANDARD_ERROR)
    relay.join(2)
