"""The `[openpbs]` section of the settings."""

import os
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

DEFAULT_SPOOL = Path("/var/spool/jobledger-openpbs")
_SERVER_NAME = re.compile(r"[^#\x00-\x1f\x7f]{1,60}")


class OpenPbsSettings(Struct, frozen=True):
    """The OpenPBS server that `produce openpbs` and `run` follow.

    If only one of `accounting` and `spool` is set, only that one is followed.
    """

    accounting: Annotated[
        Path | None,
        Meta(description="The accounting folder, or its one file: by default `server_priv/accounting` in `PBS_HOME`."),
    ] = None
    spool: Annotated[
        Path | None, Meta(description="The hook's spool: by default `/var/spool/jobledger-openpbs`, if that exists.")
    ] = None
    name: Annotated[
        str | None,
        Meta(
            description="The server's name, by default the `pbs1` of `6.pbs1`. It is part of ids, so never change it."
        ),
    ] = None
    spool_megabytes: Annotated[int, Meta(description="How much the hook may write. A run takes under 1 kB.")] = 1024
    wait_seconds: Annotated[
        float,
        Meta(
            description="How long a job's end waits for the other source, so that its webhook has the figures of both."
        ),
    ] = 5

    def __post_init__(self) -> None:
        if self.name is not None and not _SERVER_NAME.fullmatch(self.name):
            raise ValueError("name must have 1 to 60 characters, and no #")
        if self.spool_megabytes < 1:
            raise ValueError("spool_megabytes must be 1 or more")
        if not 0 <= self.wait_seconds <= 600:
            raise ValueError("wait_seconds must be from 0 to 600")

    def places(self) -> tuple[Path | None, Path | None]:
        """Returns the accounting log and the spool that the settings name, or else those that this host has."""
        if self.accounting or self.spool:
            return self.accounting, self.spool
        home = _server_home()
        accounting = home / "server_priv/accounting" if home else None
        spool = DEFAULT_SPOOL if os.access(DEFAULT_SPOOL, os.F_OK) else None
        return accounting, spool


def _server_home() -> Path | None:
    """Returns `PBS_HOME` from pbs.conf, if this host runs a server."""
    try:
        text = Path(os.environ.get("PBS_CONF_FILE") or "/etc/pbs.conf").read_text(errors="replace")
    except OSError:
        return None
    values = dict(re.findall(r"(?m)^\s*(PBS_\w+)=(\S+)", text))
    return Path(values["PBS_HOME"]) if "PBS_HOME" in values and values.get("PBS_START_SERVER") != "0" else None
