"""Tells which roles this host has. A site's hosts may all share one settings file, so that alone does not tell.

A role is the name of a kind of source, or a `Role`. The command line calls it a part.
"""

import os
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger.wiring.service import CONSUME_PORT, NOTIFY_PORT
from jobledger.wiring.sources import source_context
from jobledger.wiring.stores import own_database
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_runtime.checks.files import may_exist


class Role(StrEnum):
    """A role that a host can have, other than following a source."""

    CONSUME = "consume"
    NOTIFY = "notify"
    RUN = "run"
    # Reading the records, as `report` and `show` do.
    ELASTICSEARCH = "elasticsearch"
    KIBANA = "kibana"


# Every role, in the order in which `doctor` prints them.
TITLES: dict[str, str] = {
    **{kind.name: kind.doctor_title for kind in SOURCE_KINDS},
    Role.CONSUME: "The consumer",
    Role.NOTIFY: "The notifier",
    Role.RUN: "One machine",
    Role.ELASTICSEARCH: "Reading the records",
    Role.KIBANA: "The dashboards",
}
METRICS_PORTS: dict[str, int] = {
    **{kind.name: kind.metrics_port for kind in SOURCE_KINDS},
    Role.CONSUME: CONSUME_PORT,
    Role.NOTIFY: NOTIFY_PORT,
}
SOURCES = {kind.name for kind in SOURCE_KINDS}
NOTIFIER_LOCK = "notify.lock"


def configured_roles(settings: Settings, db: Path | None) -> set[str]:
    """The roles that the settings give to some host."""
    context = source_context(settings)
    is_configured: dict[str, object] = {
        **{kind.name: kind.is_configured(context) for kind in SOURCE_KINDS},
        Role.CONSUME: settings.kafka and (settings.elasticsearch or db),
        Role.NOTIFY: settings.kafka and settings.webhooks,
        Role.ELASTICSEARCH: settings.elasticsearch and not settings.kafka,
        Role.KIBANA: settings.kibana,
    }
    return {role for role in is_configured if is_configured[role]}


def roles_of_host(settings: Settings, db: Path | None, named: Collection[str]) -> set[str]:
    """The roles to check: those that are named, or else those that this host shows signs of."""
    # `run` by itself stands for whichever sources it would follow.
    if named and (Role.RUN not in named or SOURCES.intersection(named)):
        return set(named)
    context = source_context(settings)
    configured = configured_roles(settings, db)
    roles = {kind.name for kind in SOURCE_KINDS if kind.is_on_this_host(context)}
    if named:
        return {*named, *roles, *(configured & SOURCES)}
    if settings.kafka is None:
        # Without Kafka there is one machine, and the settings are its own.
        roles |= configured
        if roles & SOURCES or settings.webhooks or db or may_exist(own_database(settings, db)):
            roles.add(Role.RUN)
        return roles
    roles |= _roles_with_state_in(settings.state_folder())
    is_central_host = not (roles & SOURCES or any(kind.has_daemon_here() for kind in SOURCE_KINDS))
    if is_central_host:
        roles |= configured - SOURCES
    if db:
        roles.add(Role.CONSUME)
    # Rather than pass over a misspelt path.
    return roles or configured & SOURCES


def _roles_with_state_in(folder: Path) -> set[str]:
    if not os.access(folder, os.R_OK | os.X_OK):
        return set()
    patterns = {Role.NOTIFY: NOTIFIER_LOCK, **{kind.name: kind.state_files for kind in SOURCE_KINDS}}
    return {role for role, pattern in patterns.items() if any(folder.glob(pattern))}
