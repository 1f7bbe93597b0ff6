"""`jobledger doctor` runs the checks of this host's roles all at once, and prints their findings in order."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.doctor.role_checks import RoleChecks
from jobledger.doctor.roles import TITLES, Role, configured_roles, roles_of_host
from jobledger.doctor.secret_checks import check_secrets
from jobledger.settings.sections import Settings, default_file
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, choose_store, name_of_servers, say_store
from jobledger_producers.kind import NamedChecks
from jobledger_runtime.checks.files import ROOT_MAY
from jobledger_runtime.checks.findings import Finding, Level, RunningCheck, problem
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.logs import printable


@click.command()
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(list(map(str, TITLES))))
@click.option("--db", type=PATH, metavar="FILE", help="The SQLite file that `run` or `consume` is given.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=45,
    metavar="SECONDS",
    help="Report what has not answered by then as a problem. Default: 45.",
)
@config_option
def doctor(parts: tuple[str, ...], db: Path | None, timeout: int, config: Path | None) -> int:
    """Check this host's parts in jobledger, and say what to fix.

    A PART is the name of a producer (schedd, eventlog, node or openpbs), or consume, notify, run, elasticsearch or
    kibana. Run it as the service's account, and with its environment.

    With no PART it checks those that this host shows signs of. A producer is checked if its files, its hook or its
    daemon are here, and a producer or notifier if it has left files in state_dir. On a host with no producer, schedd or
    startd, consume, notify and kibana are checked if they are configured; --db also implies consume. If the settings
    have no [kafka], it checks run and all that they name.

    Each finding is ok, skipped (it cannot be told from here), a warning or a PROBLEM. The last two come with the fix.
    The exit status is 1 if there is a problem; warnings do not count. It writes nothing, and calls no webhook.
    """
    settings = start_command(config)
    # What a service would log as it starts is among the findings.
    logging.disable(logging.WARNING)
    roles = roles_of_host(settings, db, parts)
    checks = RoleChecks(settings, db, roles, timeout)
    sections = {f"{title} ({role})": checks.of(role) for role, title in TITLES.items() if role in roles}
    sections["This folder"] = checks.of_this_folder()
    sections["Secrets"] = [("the files with secrets", partial(check_secrets, settings, config or default_file()))]
    running = {title: _start(of_section, timeout) for title, of_section in sections.items()}
    findings = [finding for title, of_section in running.items() for finding in _print_section(title, of_section)]
    _print_omissions(findings, unchecked=set() if parts else configured_roles(settings, db) - roles)
    levels = Counter(finding.level for finding in findings)
    print(f"Problems: {levels[Level.PROBLEM]}. Warnings: {levels[Level.WARNING]}.")
    sys.stdout.flush()
    _report_stores_used(settings, db, roles)
    return 1 if levels[Level.PROBLEM] else 0


def _start(checks: NamedChecks, seconds: float) -> list[RunningCheck]:
    """Starts the checks. If the settings lack what the rest of them need, that is the last finding."""
    running = []
    try:
        for subject, check in checks:
            running.append(RunningCheck(subject, check, seconds))
    except JobledgerError as error:
        last = [problem(str(error))]
        running.append(RunningCheck("the settings", lambda: last, seconds))
    return running


def _print_section(title: str, running: list[RunningCheck]) -> Iterator[Finding]:
    """Prints each finding as it comes, and passes it on. A section with no findings has no title."""
    for number, finding in enumerate(finding for check in running for finding in check.findings()):
        if number == 0:
            print(title)
        print(f"  {finding.level:<8} {printable(finding.text)}", flush=True)
        for line in finding.lines:
            print(f"{'':13}{printable(line)}")
        yield finding


def _print_omissions(findings: list[Finding], unchecked: set[str]) -> None:
    if not findings:
        print("The settings are valid. Nothing else was checked: this host shows no sign of any part.")
    if unchecked:
        names = " ".join(role for role in TITLES if role in unchecked)
        print(f"Not checked, as they seem to be other hosts' parts. To check them: jobledger doctor {names}")
    if any(finding.level is Level.SKIPPED and ROOT_MAY in finding.text for finding in findings):
        print(
            "As root, permissions prove nothing. Run this as each service's account: sudo -u NAME jobledger doctor PART"
        )


def _report_stores_used(settings: Settings, db: Path | None, roles: set[str]) -> None:
    file = choose_store(settings, db, Use.OWN if Role.RUN in roles else Use.SITE)
    topics = Role.RUN not in roles and bool(roles - {Role.ELASTICSEARCH, Role.KIBANA})
    indices = Role.ELASTICSEARCH in roles or (Role.CONSUME in roles and not db)
    if servers := name_of_servers(settings, topics=topics, indices=indices):
        say_store(settings, db, servers)
    if file and roles & {Role.RUN, Role.CONSUME}:
        say_store(settings, db, file)
