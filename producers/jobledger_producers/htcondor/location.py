"""Finds this host's daemons, and its schedd's files and name, without asking any daemon."""

import re
from pathlib import Path

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.settings import ScheddSettings, is_scheduler_name
from jobledger_runtime.errors import SettingsError

_NAME_LINE = re.compile(r'^Name = "(.+)"$', re.MULTILINE)


def has_daemon(name: str) -> bool:
    """Whether this host's configuration starts that daemon, such as SCHEDD."""
    return name in re.findall(r"\w+", (bindings.daemon_setting("MASTER", "DAEMON_LIST") or "").upper())


def queue_log_of(settings: ScheddSettings) -> Path:
    """The queue log that the settings name, or else the one in HTCondor's configuration."""
    if settings.queue_log:
        return settings.queue_log
    if configured := bindings.schedd_setting("JOB_QUEUE_LOG"):
        return Path(configured)
    raise SettingsError(
        "No queue log is named, and this host has no HTCondor configuration to ask",
        "Set [schedd] queue_log, or CONDOR_CONFIG.",
    )


def history_of(settings: ScheddSettings, queue_log: Path, *, ask_htcondor: bool) -> Path:
    """The history that the settings or, if asked, HTCondor's configuration name; else the one beside the queue log."""
    configured = settings.history or (bindings.schedd_setting("HISTORY") if ask_htcondor else None)
    return Path(configured) if configured else queue_log.with_name("history")


def advertised_name(in_spool: Path) -> str | None:
    """The name in the ad that a schedd keeps of itself in its spool, which owners cannot edit."""
    try:
        found = _NAME_LINE.search(in_spool.with_name(".schedd_classad").read_text(errors="replace"))
    except OSError:
        return None
    return found[1] if found and is_scheduler_name(found[1]) else None
