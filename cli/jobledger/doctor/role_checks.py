"""Lists the checks of each role. Sources, stores and servers own the checks themselves."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jobledger.doctor.roles import METRICS_PORTS, NOTIFIER_LOCK, SOURCES, Role
from jobledger.settings.sections import Settings
from jobledger.wiring.service import default_listen
from jobledger.wiring.sources import source_context
from jobledger.wiring.stores import Use, choose_store, outbox_path, own_database
from jobledger_consumers.kibana.checks import check_kibana
from jobledger_consumers.notify import checks as notify_checks
from jobledger_consumers.notify.outbox import OUTBOX
from jobledger_consumers.stores.sqlite import checks as sqlite_checks
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.kind import NamedChecks, SampleKind, SourceKind
from jobledger_runtime.checks.files import check_state_folder, check_writing
from jobledger_runtime.checks.findings import warning
from jobledger_runtime.checks.metrics_address import check_address
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.checks import Needs, check_kafka, check_registry
from jobledger_runtime.service.metrics import OFF
from jobledger_schemas.confluent import subjects


class RoleChecks:
    """Builds the checks for a host that has those roles. It runs none of them."""

    def __init__(self, settings: Settings, db: Path | None, roles: set[str], seconds: float = 45) -> None:
        self._settings = settings
        self._db = db
        self._roles = roles
        # So that the search of a large file for damage ends before `doctor` gives up on it.
        self._search_seconds = seconds * 0.8

    def of(self, role: str) -> NamedChecks:
        """The role's checks. Iterating over them raises SettingsError where the settings lack what the role needs."""
        builders: dict[str, Callable[[], NamedChecks]] = {
            **{kind.name: partial(self._source, kind) for kind in SOURCE_KINDS},
            Role.CONSUME: self._consume,
            Role.NOTIFY: self._notify,
            Role.RUN: self._run,
            Role.ELASTICSEARCH: partial(self._search_server, writes=False),
            Role.KIBANA: self._kibana,
        }
        return builders[role]()

    def of_this_folder(self) -> NamedChecks:
        """The checks of a database in this folder, which some commands would read in place of the servers."""
        file = own_database(self._settings, None)
        if choose_store(self._settings, self._db, Use.SITE) is None and os.access(file, os.F_OK):
            cause = f"In this folder, show, wait, report and export do not read the servers, as it has a {file}"
            yield "the settings", lambda: [warning(cause, "For the site's records, move it or use another folder.")]
            if Role.RUN not in self._roles:
                yield str(file), partial(sqlite_checks.check_file, file, LEDGER, self._search_seconds)

    def _source(self, kind: SourceKind) -> NamedChecks:
        yield from kind.checks(source_context(self._settings))
        if Role.RUN not in self._roles:
            yield from self._producer(kind)

    def _producer(self, kind: SourceKind) -> NamedChecks:
        if (kafka := self._settings.kafka) is None:
            cause = f"The settings have no [kafka], which `jobledger produce {kind.name}` needs"
            yield "the settings", lambda: [warning(cause, "Set it, or use `jobledger run` on one machine.")]
            return
        yield from self._state_folder(kind.state_files)
        sends_samples = isinstance(kind, SampleKind)
        topic = kafka.samples_topic if sends_samples else kafka.events_topic
        yield from self._kafka(Needs(writes=[topic], is_worker_node=sends_samples))
        yield from self._metrics(kind.name)

    def _consume(self) -> NamedChecks:
        kafka = self._settings.required_kafka()
        if file := choose_store(self._settings, self._db, Use.SITE):
            yield str(file), partial(sqlite_checks.check_database, file, LEDGER, self._search_seconds)
            store = sqlite_checks.identity_of(file)
        elif search := self._settings.elasticsearch:
            yield from self._search_server(writes=True)
            store = search.prefix
        else:
            raise SettingsError("The settings have [kafka] but no store", "Set [elasticsearch] url, or give --db FILE.")
        topics = [kafka.events_topic, kafka.samples_topic]
        groups = [kafka.group("consume", topic, store or "new") for topic in topics]
        yield from self._kafka(Needs(writes=[kafka.dead_topic], reads=topics, groups=groups))
        yield from self._metrics(Role.CONSUME)

    def _notify(self) -> NamedChecks:
        kafka = self._settings.required_kafka()
        endpoints = self._settings.required_webhooks()
        outbox = outbox_path(self._settings, None)
        yield from self._state_folder(NOTIFIER_LOCK, f"{outbox.name}*")
        yield from self._webhooks(outbox, own_producers=False)
        topics = [kafka.events_topic, *([kafka.samples_topic] if any(each.metrics for each in endpoints) else [])]
        groups = [kafka.group("notify", topic, sqlite_checks.identity_of(outbox) or "new") for topic in topics]
        yield from self._kafka(Needs(reads=topics, groups=groups))
        yield from self._metrics(Role.NOTIFY)

    def _run(self) -> NamedChecks:
        db = own_database(self._settings, self._db)
        yield str(db), partial(sqlite_checks.check_database, db, LEDGER, self._search_seconds)
        if self._settings.webhooks:
            outbox = outbox_path(self._settings, db)
            files = sqlite_checks.files_of(outbox)
            yield str(outbox), partial(check_writing, f"the outbox {outbox}", outbox.absolute().parent, files)
            yield from self._webhooks(outbox, own_producers=True)
        yield from self._metrics(Role.RUN)

    def _kibana(self) -> NamedChecks:
        kibana = self._settings.kibana
        search = self._settings.elasticsearch
        if not (kibana and search):
            raise SettingsError("The dashboards need both [kibana] and [elasticsearch]", "Set the url of each.")
        yield f"Kibana at {kibana.url}", partial(check_kibana, kibana, search)

    def _search_server(self, *, writes: bool) -> NamedChecks:
        # Elasticsearch's client is slow to load, and most hosts do not use it.
        from jobledger_consumers.stores.elasticsearch.checks import check_search_server

        if (search := self._settings.elasticsearch) is None:
            raise SettingsError("The settings have no [elasticsearch]", "Set its url.")
        yield f"Elasticsearch at {search.url}", partial(check_search_server, search, writes=writes)

    def _webhooks(self, outbox: Path, *, own_producers: bool) -> NamedChecks:
        settings = self._settings
        sent = settings.labels, settings.attributes.environment
        for endpoint in settings.webhooks:
            yield f"the files of the webhook {endpoint.name}", partial(notify_checks.check_webhook, endpoint)
            yield "the settings", partial(notify_checks.check_wishes, endpoint, *sent, own_producers=own_producers)
        yield str(outbox), partial(sqlite_checks.check_privacy, outbox, OUTBOX)
        yield str(outbox), partial(notify_checks.check_outbox, outbox, settings.webhooks)

    def _kafka(self, needs: Needs) -> NamedChecks:
        kafka = self._settings.required_kafka()
        yield f"Kafka at {kafka.bootstrap_servers}", partial(check_kafka, kafka, needs)
        if kafka.schema_registry_url:
            # A dead letter keeps the framing that it came in.
            topic = next((each for each in needs.writes if each != kafka.dead_topic), None)
            written = subjects(topic, samples=topic == kafka.samples_topic) if topic else {}
            yield f"the schema registry at {kafka.schema_registry_url}", partial(check_registry, kafka, written)

    def _state_folder(self, *patterns: str) -> NamedChecks:
        folder = self._settings.state_folder()
        yield str(folder), partial(check_state_folder, folder, patterns)

    def _metrics(self, role: str) -> NamedChecks:
        configured = self._settings.metrics.listen
        listen = configured or (OFF if role == Role.RUN else default_listen(METRICS_PORTS[role]))
        if listen == OFF or listen.endswith(":0"):
            return
        yield listen, partial(check_address, listen, f"produce {role}" if role in SOURCES else str(role))
        others = sorted(other for other in self._roles if other in METRICS_PORTS and other != role)
        if configured and others and role != Role.RUN:
            cause = f"[metrics] listen gives {listen} to {', '.join(others)} as well, and only one service can have it"
            remedy = "Leave it unset, or give each its own with JOBLEDGER_METRICS_LISTEN."
            yield "the settings", lambda: [warning(cause, remedy)]
