"""The `[openpbs]` section."""

import os
import re
from pathlib import Path

from msgspec import Struct

DEFAULT_SPOOL = Path("/var/spool/jobledger-openpbs")
_SERVER_NAME = re.compile(r"[^#\x00-\x1f\x7f]{1,60}")


class OpenPbsSettings(Struct, frozen=True):
    accounting: Path | None = None
    spool: Path | None = None
    name: str | None = None
    spool_megabytes: int = 1024
    wait_seconds: float = 5

    def __post_init__(self) -> None:
        if self.name is not None and not _SERVER_NAME.fullmatch(self.name):
            raise ValueError("name must have 1 to 60 characters, and no #")
        if self.spool_megabytes < 1:
            raise ValueError("spool_megabytes must be 1 or more")
        if not 0 <= self.wait_seconds <= 600:
            raise ValueError("wait_seconds must be from 0 to 600")

    def places(self) -> tuple[Path | None, Path | None]:
        """The accounting log and the spool: those that are named, or else those that this host has."""
        if self.accounting or self.spool:
            return self.accounting, self.spool
        home = _server_home()
        return home and home / "server_priv/accounting", DEFAULT_SPOOL if os.access(DEFAULT_SPOOL, os.F_OK) else None


def _server_home() -> Path | None:
    try:
        text = Path(os.environ.get("PBS_CONF_FILE") or "/etc/pbs.conf").read_text(errors="replace")
    except OSError:
        return None
    values = dict(re.findall(r"(?m)^\s*(PBS_\w+)=(\S+)", text))
    return Path(values["PBS_HOME"]) if "PBS_HOME" in values and values.get("PBS_START_SERVER") != "0" else None
