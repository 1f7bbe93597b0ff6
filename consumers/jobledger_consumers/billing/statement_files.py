"""Names and writes the files of groups' statements."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

from jobledger_runtime.errors import JobledgerError

_PLAIN_NAME = re.compile(r"[a-z0-9_.-]{1,80}")


def file_stem(month: str, group: str | None) -> str:
    """A name that no other group has, even where case is ignored, and that does not depend on the other groups."""
    if group is None:
        return f"{month}_no-group"
    if _PLAIN_NAME.fullmatch(group):
        return f"{month}-{group}"
    # No plain name has a plus sign.
    digest = hashlib.sha256(group.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{month}-{re.sub(r'[^A-Za-z0-9_.-]', '_', group[:60])}+{digest}"


def write_private(path: Path, content: bytes) -> None:
    """Replaces the file whole or not at all, with one that only this account can read."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, unfinished = tempfile.mkstemp(prefix=".", suffix=".part", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            Path(unfinished).replace(path)
        finally:
            Path(unfinished).unlink(missing_ok=True)
    except OSError as error:
        raise JobledgerError(
            f"Cannot write {path}: {error.strerror}",
            "Give --out a folder that has space and that this account can write.",
        ) from error
