"""The formats of an OpenPBS server's files, and where they are in its home folder."""

from itertools import takewhile
from pathlib import Path

from jobledger_producers.kind import FileFormat
from jobledger_producers.openpbs.accounting.records import first_stamp

ACCOUNTING = FileFormat("openpbs", "accounting", "an OpenPBS accounting log", followed_by="folder")
SPOOL = FileFormat("openpbs", "hook spool", "the spool of the OpenPBS hook", followed_by="folder")


def text_before_accounting(text: bytes) -> bytes:
    """The lines before the first accounting record, which are all of the text if it has none."""
    lines = takewhile(lambda line: first_stamp(line) is None, text.split(b"\n"))
    return b"\n".join(lines)


def accounting_folder_in(folder: Path) -> str | None:
    """The relative path of the accounting log, if the folder is PBS_HOME or its `server_priv`."""
    is_home = (folder / "server_logs").is_dir() or (folder.name == "server_priv" and (folder / "jobs").is_dir())
    places = ("server_priv/accounting", "accounting") if is_home else ()
    return next((place for place in places if (folder / place).is_dir()), None)
