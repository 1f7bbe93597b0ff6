"""`jobledger doctor`: the checks of each part that this host plays, all at once, and told in order."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from jobledger.doctor.host_roles import configured_parts, roles_of_host
from jobledger.doctor.role_checks import Checks, RoleChecks
from jobledger.doctor.roles import Role
from jobledger.doctor.secret_checks import check_secrets
from jobledger.settings.sections import Settings, default_file, load_settings
from jobledger.wiring.stores import Use, choose_store, name_of_servers, say_store
from jobledger_runtime.checks.files import ROOT_MAY
from jobledger_runtime.checks.findings import Finding, Level, RunningCheck, problem
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.logs import printable

_TITLES = {
    Role.SCHEDD: "The schedd's producer",
    Role.EVENTLOG: "Event logs",
    Role.NODE: "Sampling on this worker node",
    Role.OPENPBS: "OpenPBS on this server",
    Role.CONSUME: "The consumer",
    Role.NOTIFY: "The notifier",
    Role.RUN: "One machine",
    Role.ELASTICSEARCH: "Reading the records",
    Role.KIBANA: "The dashboards",
}


def check_up(config: Path | None, named: list[Role], db: Path | None, seconds: float) -> bool:
    """Prints what is found, and says whether all is well."""
    settings = load_settings(config)
    # What a service would log as it starts is among the findings.
    logging.disable(logging.WARNING)
    parts = roles_of_host(settings, db, named)
    checks = RoleChecks(settings, db, parts, seconds)
    sections = {f"{_TITLES[part]} ({part})": _started(checks.of(part), seconds) for part in Role if part in parts}
    sections["This folder"] = _started(checks.of_this_folder(), seconds)
    secrets = partial(check_secrets, settings, config or default_file())
    sections["Secrets"] = [RunningCheck("the files with secrets", secrets, seconds)]
    found = [finding for title, running in sections.items() for finding in _printed(title, running)]
    if not found:
        print("The settings are valid. Nothing else was checked: this host shows no sign of any part.")
    if not named and (others := [part for part in Role if part in configured_parts(settings, db) - parts]):
        print(f"Not checked, as they seem to be other hosts' parts. To check them: jobledger doctor {' '.join(others)}")
    if any(finding.level is Level.SKIPPED and ROOT_MAY in finding.text for finding in found):
        print(
            "As root, permissions prove nothing. Run this as each service's account: sudo -u NAME jobledger doctor PART"
        )
    levels = Counter(finding.level for finding in found)
    print(f"Problems: {levels[Level.PROBLEM]}. Warnings: {levels[Level.WARNING]}.")
    sys.stdout.flush()
    _say_stores(settings, db, parts)
    return not levels[Level.PROBLEM]


def _say_stores(settings: Settings, db: Path | None, parts: set[Role]) -> None:
    file = choose_store(settings, db, Use.OWN if Role.RUN in parts else Use.SITE)
    topics = Role.RUN not in parts and bool(parts - {Role.ELASTICSEARCH, Role.KIBANA})
    indices = Role.ELASTICSEARCH in parts or (Role.CONSUME in parts and not db)
    if servers := name_of_servers(settings, topics=topics, indices=indices):
        say_store(settings, db, servers)
    if file and parts & {Role.RUN, Role.CONSUME}:
        say_store(settings, db, file)


def _started(checks: Checks, seconds: float) -> list[RunningCheck]:
    running = []
    try:
        for subject, check in checks:
            running.append(RunningCheck(subject, check, seconds))
    except JobledgerError as error:
        last = [problem(str(error))]
        running.append(RunningCheck("the settings", lambda: last, seconds))
    return running


def _printed(title: str, running: list[RunningCheck]) -> Iterator[Finding]:
    for number, finding in enumerate(finding for check in running for finding in check.findings()):
        if number == 0:
            print(title)
        print(f"  {finding.level:<8} {printable(finding.text)}", flush=True)
        for line in finding.lines:
            print(f"{'':13}{printable(line)}")
        yield finding
