"""`jobledger doctor` finds this host's roles, runs their checks all at once, and prints the findings in order.

Sources, stores and servers own the checks themselves.
"""

import logging
import os
import re
import shlex
import stat
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from msgspec.structs import asdict

from jobledger.commands.options import PATH, config_option
from jobledger.settings.sections import Settings, default_file
from jobledger.wiring.policy_checks import check_notifier_policy, check_server_and_policy, check_stored_policy
from jobledger.wiring.service import CONSUME_PORT, NOTIFY_PORT, SERVE_PORT, default_listen, start_command
from jobledger.wiring.stores import (
    Use,
    choose_store,
    name_of_servers,
    open_read_only,
    outbox_path,
    own_database,
    say_store,
)
from jobledger_consumers.kibana.checks import check_kibana
from jobledger_consumers.notify import checks as notify_checks
from jobledger_consumers.notify.outbox import OUTBOX
from jobledger_consumers.stores.sqlite import checks as sqlite_checks
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_consumers.web.settings import WebSettings
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.kind import NamedChecks, SourceKind
from jobledger_runtime.checks.files import ROOT_MAY, check_state_folder, check_writing, may_exist
from jobledger_runtime.checks.findings import Finding, Level, RunningCheck, fine, problem, warning
from jobledger_runtime.checks.metrics_address import check_address
from jobledger_runtime.checks.permissions import closed_folder, others_may
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.kafka.checks import Needs, check_kafka, check_registry
from jobledger_runtime.service.logs import printable
from jobledger_runtime.service.metrics import OFF
from jobledger_schemas.confluent import subjects


class Role(NamedTuple):
    """Something that a host does in jobledger. The command line calls it a part."""

    title: str
    metrics_port: int | None = None
    # A glob pattern for the files in `state_dir` that show that it has run here.
    state_files: str | None = None


_SOURCES = {kind.name for kind in SOURCE_KINDS}
# The others may run on the central host.
_JOB_SOURCES = {kind.name for kind in SOURCE_KINDS if kind.reads_jobs}
_NOTIFIER_LOCK = "notify.lock"
# In the order in which `doctor` prints them.
ROLES = {kind.name: Role(kind.doctor_title, kind.metrics_port, kind.state_files) for kind in SOURCE_KINDS} | {
    "consume": Role("The consumer", CONSUME_PORT),
    "notify": Role("The notifier", NOTIFY_PORT, _NOTIFIER_LOCK),
    "serve": Role("The site", SERVE_PORT),
    "run": Role("One machine"),
    "elasticsearch": Role("Reading the records"),
    "kibana": Role("The dashboards"),
}
_SECRET_KEY = re.compile(
    r"""^[^#\n]*?(password|secret|passphrase|token|api.?key|key\.pem|authorization|user\.info)["']?\s*=""",
    re.IGNORECASE | re.MULTILINE,
)
_SECRET_FILE = re.compile(r"(?<!ca\.pem)(?<!certificate\.pem)(?<!username)_file$|key(store)?\.location$|keytab$")


@click.command()
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(ROLES))
@click.option(
    "--db", type=PATH, metavar="FILE", help="The SQLite file that `run`, `consume`, `notify` or `serve` is given."
)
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

    A PART is the name of a producer, as `produce --help` lists them, or consume, notify, serve, run, elasticsearch
    or kibana. Run it as the service's account, and with its environment.

    With no PART it checks those that this host shows signs of. A producer is checked if its files, its hook or its
    daemon are here, and a producer or notifier if it has left files in state_dir. On a host with no producer of jobs,
    schedd or startd, collector, consume, notify, serve and kibana are checked if they are configured; --db also implies
    consume. If the settings have no [kafka], it checks run and all that they name.

    Each finding is ok, skipped (it cannot be told from here), a warning or a PROBLEM. The last two come with the fix.
    The exit status is 1 if there is a problem; warnings do not count. It writes nothing, and calls no webhook.
    """
    settings = start_command(config)
    # What a service would log as it starts is among the findings.
    logging.disable(logging.WARNING)
    roles = roles_of_host(settings, db, parts)
    # A search for damage must end before `doctor` gives up on it.
    checks = RoleChecks(settings, db, roles, search_seconds=timeout * 0.8)
    sections = {f"{role.title} ({name})": checks.of(name) for name, role in ROLES.items() if name in roles}
    sections["This folder"] = checks.of_this_folder()
    sections["Secrets"] = [("the files with secrets", partial(check_secrets, settings, config or default_file()))]
    running = {title: _start(of_section, timeout) for title, of_section in sections.items()}
    findings = [finding for title, of_section in running.items() for finding in _print_section(title, of_section)]
    _print_omissions(findings, unchecked=set() if parts else _configured_roles(settings, db) - roles)
    levels = Counter(finding.level for finding in findings)
    print(f"Problems: {levels[Level.PROBLEM]}. Warnings: {levels[Level.WARNING]}.")
    sys.stdout.flush()
    _report_stores_used(settings, db, roles)
    return 1 if levels[Level.PROBLEM] else 0


def _configured_roles(settings: Settings, db: Path | None) -> set[str]:
    """The roles that the settings give to some host. All of a site's hosts may share one file."""
    context = settings.source_context()
    is_configured: dict[str, object] = {
        **{kind.name: kind.is_configured(context) for kind in SOURCE_KINDS},
        "consume": settings.kafka and (settings.elasticsearch or db),
        "notify": settings.kafka and settings.webhooks,
        "serve": settings.web != WebSettings(),
        "elasticsearch": settings.elasticsearch and not settings.kafka,
        "kibana": settings.kibana,
    }
    return {role for role in is_configured if is_configured[role]}


def roles_of_host(settings: Settings, db: Path | None, named: Collection[str]) -> set[str]:
    """The roles to check: those that are named, or else those that this host shows signs of."""
    # `run` by itself stands for whichever sources it would follow.
    if named and ("run" not in named or _JOB_SOURCES.intersection(named)):
        return set(named)
    context = settings.source_context()
    configured = _configured_roles(settings, db)
    roles = {kind.name for kind in SOURCE_KINDS if kind.is_on_this_host(context)}
    if named:
        return {*named, *roles, *(configured & _SOURCES)}
    if settings.kafka is None:
        # Without Kafka there is one machine, and the settings are its own.
        roles |= configured
        if roles & _SOURCES or settings.webhooks or db or may_exist(own_database(settings, db)):
            roles.add("run")
        return roles
    roles |= _roles_with_state_in(settings.state_folder())
    is_central_host = not (roles & _JOB_SOURCES or any(kind.has_daemon_here() for kind in SOURCE_KINDS))
    if is_central_host:
        roles |= configured - _JOB_SOURCES
    if db:
        roles.add("consume")
    # Rather than pass over a misspelt path.
    return roles or configured & _SOURCES


def _roles_with_state_in(folder: Path) -> set[str]:
    if not os.access(folder, os.R_OK | os.X_OK):
        return set()
    return {name for name, role in ROLES.items() if role.state_files and any(folder.glob(role.state_files))}


@dataclass
class RoleChecks:
    """Builds the checks for a host that has those roles. It runs none of them."""

    settings: Settings
    db: Path | None
    roles: set[str]
    # The time for the search of a large file for damage.
    search_seconds: float = 30

    def of(self, role: str) -> NamedChecks:
        """The role's checks. Iterating over them raises SettingsError where the settings lack what the role needs."""
        builders: dict[str, Callable[[], NamedChecks]] = {
            **{kind.name: partial(self._source, kind) for kind in SOURCE_KINDS},
            "consume": self._consume,
            "notify": self._notify,
            "serve": self._serve,
            "run": self._run,
            "elasticsearch": partial(self._search_server, writes=False),
            "kibana": self._kibana,
        }
        return builders[role]()

    def of_this_folder(self) -> NamedChecks:
        """The checks of a database in this folder, which some commands would read in place of the servers."""
        file = own_database(self.settings, None)
        if choose_store(self.settings, self.db, Use.SITE) is None and os.access(file, os.F_OK):
            cause = f"In this folder, show, wait, report and export do not read the servers, as it has a {file}"
            yield "the settings", lambda: [warning(cause, "For the site's records, move it or use another folder.")]
            if "run" not in self.roles:
                yield str(file), partial(sqlite_checks.check_file, file, LEDGER, self.search_seconds)

    def _source(self, kind: SourceKind) -> NamedChecks:
        yield from kind.checks(self.settings.source_context())
        if "run" in self.roles:
            return
        if (kafka := self.settings.kafka) is None:
            cause = f"The settings have no [kafka], which `jobledger produce {kind.name}` needs"
            yield "the settings", lambda: [warning(cause, "Set it, or use `jobledger run` on one machine.")]
            return
        yield from self._state_folder(kind.state_files)
        topic = kafka.samples_topic if kind.sends_samples else kafka.events_topic
        yield from self._kafka(Needs(writes=[topic], is_worker_node=kind.sends_samples))
        yield from self._metrics(kind.name)

    def _consume(self) -> NamedChecks:
        kafka = self.settings.required_kafka()
        if file := choose_store(self.settings, self.db, Use.SITE):
            yield str(file), partial(sqlite_checks.check_database, file, LEDGER, self.search_seconds)
            yield from self._policy_of_file(file)
            store = sqlite_checks.identity_of(file)
        elif search := self.settings.elasticsearch:
            yield from self._search_server(writes=True)
            store = search.prefix
        else:
            raise SettingsError("The settings have [kafka] but no store", "Set [elasticsearch] url, or give --db FILE.")
        topics = [kafka.events_topic, kafka.samples_topic]
        groups = [kafka.group("consume", topic, store or "new") for topic in topics]
        yield from self._kafka(Needs(writes=[kafka.dead_topic], reads=topics, groups=groups))
        yield from self._metrics("consume")

    def _notify(self) -> NamedChecks:
        kafka = self.settings.required_kafka()
        endpoints = self.settings.required_webhooks()
        outbox = outbox_path(self.settings, None)
        yield from self._state_folder(_NOTIFIER_LOCK, f"{outbox.name}*")
        yield from self._webhooks(outbox, own_producers=False)
        yield "the store's policy", partial(check_notifier_policy, self.settings, self.db)
        topics = [kafka.events_topic, *([kafka.samples_topic] if any(each.metrics for each in endpoints) else [])]
        groups = [kafka.group("notify", topic, sqlite_checks.identity_of(outbox) or "new") for topic in topics]
        yield from self._kafka(Needs(reads=topics, groups=groups))
        yield from self._metrics("notify")

    def _serve(self) -> NamedChecks:
        # Flask is slow to load, and most hosts do not use it.
        from jobledger_consumers.web.checks import check_site

        yield "the site's address", partial(check_site, self.settings.web)
        if file := choose_store(self.settings, self.db, Use.LOOKUP):
            yield str(file), partial(check_reading, self.settings, file)
        else:
            yield from self._search_server(writes=False)
        if self.settings.web.socket or self.settings.metrics.listen:
            yield from self._metrics("serve")

    def _run(self) -> NamedChecks:
        db = own_database(self.settings, self.db)
        yield str(db), partial(sqlite_checks.check_database, db, LEDGER, self.search_seconds)
        yield from self._policy_of_file(db)
        if self.settings.webhooks:
            outbox = outbox_path(self.settings, db)
            files = sqlite_checks.files_of(outbox)
            yield str(outbox), partial(check_writing, f"the outbox {outbox}", outbox.absolute().parent, files)
            yield from self._webhooks(outbox, own_producers=True)
        yield from self._metrics("run")

    def _kibana(self) -> NamedChecks:
        kibana = self.settings.kibana
        search = self.settings.elasticsearch
        if not (kibana and search):
            raise SettingsError("The dashboards need both [kibana] and [elasticsearch]", "Set the url of each.")
        yield f"Kibana at {kibana.url}", partial(check_kibana, kibana, search)

    def _search_server(self, *, writes: bool) -> NamedChecks:
        if (search := self.settings.elasticsearch) is None:
            raise SettingsError("The settings have no [elasticsearch]", "Set its url.")
        check = partial(check_server_and_policy, self.settings, search, writes=writes)
        yield f"Elasticsearch at {search.address}", check

    def _policy_of_file(self, file: Path) -> NamedChecks:
        yield f"the policy in {file}", partial(check_stored_policy, self.settings, file)

    def _webhooks(self, outbox: Path, *, own_producers: bool) -> NamedChecks:
        sent = self.settings.labels, self.settings.attributes.environment
        for endpoint in self.settings.webhooks:
            yield f"the files of the webhook {endpoint.name}", partial(notify_checks.check_webhook, endpoint)
            yield "the settings", partial(notify_checks.check_wishes, endpoint, *sent, own_producers=own_producers)
        yield str(outbox), partial(sqlite_checks.check_privacy, outbox, OUTBOX)
        yield str(outbox), partial(notify_checks.check_outbox, outbox, self.settings.webhooks)

    def _kafka(self, needs: Needs) -> NamedChecks:
        kafka = self.settings.required_kafka()
        yield f"Kafka at {kafka.bootstrap_servers}", partial(check_kafka, kafka, needs)
        if kafka.schema_registry_url:
            # A dead letter keeps the framing that it came in.
            topic = next((each for each in needs.writes if each != kafka.dead_topic), None)
            written = subjects(topic, samples=topic == kafka.samples_topic) if topic else {}
            yield f"the schema registry at {kafka.schema_registry_url}", partial(check_registry, kafka, written)

    def _state_folder(self, *patterns: str) -> NamedChecks:
        folder = self.settings.state_folder()
        yield str(folder), partial(check_state_folder, folder, patterns)

    def _metrics(self, role: str) -> NamedChecks:
        configured = self.settings.metrics.listen
        port = ROLES[role].metrics_port
        listen = configured or (default_listen(port) if port else OFF)
        if listen == OFF or listen.endswith(":0"):
            return
        yield listen, partial(check_address, listen, f"produce {role}" if role in _SOURCES else role)
        others = sorted(other for other in self.roles if ROLES[other].metrics_port and other != role)
        if configured and others and role != "run":
            cause = f"[metrics] listen gives {listen} to {', '.join(others)} as well, and only one service can have it"
            remedy = "Leave it unset, or give each its own with JOBLEDGER_METRICS_LISTEN."
            yield "the settings", lambda: [warning(cause, remedy)]


def check_reading(settings: Settings, file: Path) -> Iterator[Finding]:
    """Checks that `serve` would start on that file."""
    open_read_only(settings, file).close()
    yield fine(f"The site can read {file}")


def check_secrets(settings: Settings, settings_file: Path | None) -> Iterator[Finding]:
    """Checks that not every account can read a secret. That matters on any host that has one, whatever its roles."""
    files = _secret_files(settings)
    # The file's text is searched, because a secret that the environment overrides is still there.
    # A pipe can be read only once.
    if settings_file and settings_file.is_file() and _SECRET_KEY.search(settings_file.read_text("utf-8-sig")):
        files.insert(0, settings_file)
    for path in dict.fromkeys(files):
        if others_may(path, stat.S_IROTH) and not closed_folder(path):
            yield problem(
                f"Any account can read the credentials in {path}",
                f"Give it to the service's account or group, replace them, and run: chmod o= {shlex.quote(str(path))}",
            )
        elif os.access(path, os.F_OK):
            yield fine(f"The credentials in {path} are closed to other accounts")


def _secret_files(settings: Settings) -> list[Path]:
    tables: list[Mapping[str, object]] = [each.headers for each in settings.webhooks]
    tables += [settings.kafka.properties] if settings.kafka else []
    files = [Path(str(value)) for table in tables for name, value in table.items() if _SECRET_FILE.search(name)]
    files += filter(None, [settings.web.token_file])
    for section in filter(None, (settings.kafka, settings.elasticsearch, settings.kibana, *settings.webhooks)):
        for key, path in asdict(section).items():
            if path and key.endswith(("password_file", "key_file", "secret_file")):
                files.append(path)
    return files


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
        names = " ".join(role for role in ROLES if role in unchecked)
        print(f"Not checked, as they seem to be other hosts' parts. To check them: jobledger doctor {names}")
    if any(finding.level is Level.SKIPPED and ROOT_MAY in finding.text for finding in findings):
        advice = "Run this as each service's account: sudo -u NAME jobledger doctor PART"
        print(f"As root, permissions prove nothing. {advice}")


def _report_stores_used(settings: Settings, db: Path | None, roles: set[str]) -> None:
    file = choose_store(settings, db, Use.OWN if "run" in roles else Use.SITE)
    topics = "run" not in roles and bool(roles - {"elasticsearch", "kibana", "serve"})
    indices = "elasticsearch" in roles or (bool(roles & {"consume", "serve"}) and not db)
    if servers := name_of_servers(settings, topics=topics, indices=indices):
        say_store(settings, db, servers)
    if file and roles & {"run", "consume", "serve"}:
        say_store(settings, db, file)
