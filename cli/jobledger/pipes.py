"""Input that comes through a pipe."""

import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from jobledger_runtime.errors import InputError


def as_plain_file(path: Path, cleanup: ExitStack) -> Path:
    """Ads are read twice, which a pipe does not allow. Only this account can read the copy."""
    is_standard_input = str(path) == "-"
    with suppress(OSError):
        if is_standard_input or path.is_fifo():
            folder = cleanup.enter_context(TemporaryDirectory(prefix="jobledger-"))
            copy = Path(folder, "standard-input" if is_standard_input else path.name)
            return _copy(sys.stdin.buffer if is_standard_input else cleanup.enter_context(path.open("rb")), copy)
    return path


def _copy(pipe: BinaryIO, copy: Path) -> Path:
    try:
        with copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
    except OSError as error:
        raise InputError(
            f"Cannot copy the input to {copy}: {error.strerror}", "Set TMPDIR to a roomier folder."
        ) from error
    return copy
