"""Input that comes through a pipe."""

import logging
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from jobledger_runtime.errors import InputError, JobledgerError

# By the path of each open copy, what a person calls its pipe.
_NAMES: dict[str, str] = {}
_COPY_PATH = re.compile(r"(?:/proc/[0-9]+|/dev)/fd/[0-9]+")


def as_plain_file(path: Path, cleanup: ExitStack) -> Path:
    """A file that can be read twice, as ads are. Until the cleanup, messages about a pipe's copy name the pipe."""
    if str(path) == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed", "Give a file, or pipe one in.")
        return cleanup.enter_context(_copied(sys.stdin.buffer, "standard input"))
    with suppress(OSError):
        if path.is_fifo():
            return cleanup.enter_context(_copied(cleanup.enter_context(path.open("rb")), str(path)))
    return path


def with_pipe_names(message: str) -> str:
    return _COPY_PATH.sub(lambda found: _NAMES.get(found[0], found[0]), message)


@contextmanager
def _copied(pipe: BinaryIO, name: str) -> Iterator[Path]:
    """The copy still has its secrets. It is in no folder, so it goes with this process, however that ends."""
    with ExitStack() as cleanup:
        try:
            file = cleanup.enter_context(TemporaryFile(buffering=0))
            with open(file.fileno(), "wb", closefd=False) as writer:
                shutil.copyfileobj(pipe, writer)
        except OSError as error:
            raise InputError(
                f"Cannot copy {name} to a temporary file: {error.strerror}", "Set TMPDIR to a roomier folder."
            ) from error
        copy = Path("/dev/fd").resolve() / str(file.fileno())
        _NAMES[str(copy)] = name
        cleanup.callback(_NAMES.pop, str(copy))
        for handler in logging.getLogger().handlers:
            handler.addFilter(_name_pipes)
        try:
            yield copy
        except JobledgerError as error:
            error.args = (with_pipe_names(str(error)),)
            raise


def _name_pipes(record: logging.LogRecord) -> bool:
    record.msg, record.args = with_pipe_names(record.getMessage()), None
    return True
