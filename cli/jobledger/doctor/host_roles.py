"""Which parts this host plays. A site's hosts may all have the same settings, so those alone do not tell."""

import os
import re
from pathlib import Path

from jobledger.doctor.roles import SOURCES, Part
from jobledger.settings.sections import Settings
from jobledger.wiring.stores import own_database
from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.node.checks import has_our_hook
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_runtime.checks.files import may_exist

STATE_FILES = {
    Part.SCHEDD: "schedd.*",
    Part.EVENTLOG: "eventlog-*",
    Part.NODE: "node.[cql]*",
    Part.OPENPBS: "openpbs.*",
    Part.NOTIFY: "notify.lock",
}


def configured_parts(settings: Settings, db: Path | None) -> set[Part]:
    """Those that some host plays, by the settings."""
    given = {
        Part.SCHEDD: settings.schedd.queue_log,
        Part.EVENTLOG: settings.eventlog.paths,
        Part.NODE: settings.node,
        Part.OPENPBS: settings.openpbs,
        Part.CONSUME: settings.kafka and (settings.elasticsearch or db),
        Part.NOTIFY: settings.kafka and settings.webhooks,
        Part.ELASTICSEARCH: settings.elasticsearch and not settings.kafka,
        Part.KIBANA: settings.kibana,
    }
    return {part for part, section in given.items() if section}


def played_parts(settings: Settings, db: Path | None, named: list[Part]) -> set[Part]:
    if named and (Part.RUN not in named or SOURCES.intersection(named)):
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
        return parts | {Part.RUN} if runs else parts
    have_run = {part for part, pattern in STATE_FILES.items() if _has_any(settings.state_folder(), pattern)}
    is_central = not ((sources | have_run) & SOURCES or daemons & {"SCHEDD", "STARTD"})
    parts = sources | have_run | (configured - SOURCES if is_central else set()) | ({Part.CONSUME} if db else set())
    # Rather than pass over a misspelt path.
    return parts or configured & SOURCES


def _sources_here(settings: Settings, daemons: set[str]) -> set[Part]:
    queue_log = settings.schedd.queue_log or bindings.schedd_setting("JOB_QUEUE_LOG")
    has_schedd = "SCHEDD" in daemons or (queue_log and may_exist(Path(queue_log)))
    signs = {
        # Whoever follows event logs may have no right to the queue log.
        Part.SCHEDD: has_schedd and (settings.schedd.queue_log or not settings.eventlog.paths),
        Part.EVENTLOG: any(map(may_exist, settings.eventlog.paths)),
        Part.NODE: has_our_hook() or (settings.node and ("STARTD" in daemons or may_exist(settings.node.socket_path))),
        Part.OPENPBS: any(place and may_exist(place) for place in (settings.openpbs or OpenPbsSettings()).places()),
    }
    return {part for part, sign in signs.items() if sign}


def _has_any(folder: Path, pattern: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and any(folder.glob(pattern))
