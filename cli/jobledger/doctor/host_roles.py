"""Which parts this host plays. A site's hosts may all have the same settings, so those alone do not tell."""

import os
import re
from pathlib import Path

from jobledger.doctor.roles import SOURCES, Role
from jobledger.settings.sections import Settings
from jobledger.wiring.stores import own_database
from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.node.checks import has_our_hook
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_runtime.checks.files import may_exist

STATE_FILES = {
    Role.SCHEDD: "schedd.*",
    Role.EVENTLOG: "eventlog-*",
    Role.NODE: "node.[cql]*",
    Role.OPENPBS: "openpbs.*",
    Role.NOTIFY: "notify.lock",
}


def configured_parts(settings: Settings, db: Path | None) -> set[Role]:
    """Those that some host plays, by the settings."""
    given = {
        Role.SCHEDD: settings.schedd.queue_log,
        Role.EVENTLOG: settings.eventlog.paths,
        Role.NODE: settings.node,
        Role.OPENPBS: settings.openpbs,
        Role.CONSUME: settings.kafka and (settings.elasticsearch or db),
        Role.NOTIFY: settings.kafka and settings.webhooks,
        Role.ELASTICSEARCH: settings.elasticsearch and not settings.kafka,
        Role.KIBANA: settings.kibana,
    }
    return {part for part, section in given.items() if section}


def roles_of_host(settings: Settings, db: Path | None, named: list[Role]) -> set[Role]:
    if named and (Role.RUN not in named or SOURCES.intersection(named)):
        return set(named)
    configured = configured_parts(settings, db)
    daemons = set(re.findall(r"\w+", (bindings.daemon_setting("MASTER", "DAEMON_LIST") or "").upper()))
    sources = _sources_here(settings, daemons)
    if named:
        return {*named, *sources, *(configured & SOURCES)}
    if settings.kafka is None:
        # Without Kafka there is one machine, and the settings are its own.
        parts = sources | configured
        runs = parts & SOURCES or settings.webhooks or db or may_exist(own_database(settings, db))
        return parts | {Role.RUN} if runs else parts
    have_run = {part for part, pattern in STATE_FILES.items() if _has_any(settings.state_folder(), pattern)}
    is_central = not ((sources | have_run) & SOURCES or daemons & {"SCHEDD", "STARTD"})
    parts = sources | have_run | (configured - SOURCES if is_central else set()) | ({Role.CONSUME} if db else set())
    # Rather than pass over a misspelt path.
    return parts or configured & SOURCES


def _sources_here(settings: Settings, daemons: set[str]) -> set[Role]:
    queue_log = settings.schedd.queue_log or bindings.schedd_setting("JOB_QUEUE_LOG")
    has_schedd = "SCHEDD" in daemons or (queue_log and may_exist(Path(queue_log)))
    signs = {
        # Whoever follows event logs may have no right to the queue log.
        Role.SCHEDD: has_schedd and (settings.schedd.queue_log or not settings.eventlog.paths),
        Role.EVENTLOG: any(map(may_exist, settings.eventlog.paths)),
        Role.NODE: has_our_hook() or (settings.node and ("STARTD" in daemons or may_exist(settings.node.socket_path))),
        Role.OPENPBS: any(place and may_exist(place) for place in (settings.openpbs or OpenPbsSettings()).places()),
    }
    return {part for part, sign in signs.items() if sign}


def _has_any(folder: Path, pattern: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and any(folder.glob(pattern))
