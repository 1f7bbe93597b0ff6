"""The checks of each part, from those that its source, its servers and its files own."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from jobledger.doctor.host_roles import STATE_FILES
from jobledger.doctor.roles import METRICS_PORTS, SOURCES, Role, default_listen
from jobledger.settings.sections import Settings
from jobledger.wiring.sources import configured_history
from jobledger.wiring.stores import Use, choose_store, outbox_path, own_database
from jobledger_consumers.notify import checks as notify_checks
from jobledger_consumers.notify.outbox import OUTBOX
from jobledger_consumers.stores.sqlite import checks as sqlite_checks
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.eventlog.checks import check_event_log
from jobledger_producers.htcondor.location import queue_log_of
from jobledger_producers.htcondor.node import checks as node_checks
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.schedd import checks as schedd_checks
from jobledger_producers.openpbs import checks as pbs_checks
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_runtime.checks.files import check_state_folder, check_writing
from jobledger_runtime.checks.findings import Check, warning
from jobledger_runtime.checks.metrics_address import check_address
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.checks import Needs, check_kafka, check_registry
from jobledger_runtime.service.metrics import OFF
from jobledger_schemas.confluent import subjects

# Each check, after what it would be waiting for if it hung.
Checks = Iterator[tuple[str, Check]]


class RoleChecks:
    def __init__(self, settings: Settings, db: Path | None, parts: set[Role], seconds: float = 45) -> None:
        self._settings = settings
        self._db = db
        self._parts = parts
        # So that the search of a large file for damage ends before `doctor` gives up on it.
        self._search_seconds = seconds * 0.8

    def of(self, part: Role) -> Checks:
        """Raises SettingsError where the settings lack what the part needs."""
        own: dict[Role, Callable[[], Checks]] = {
            Role.SCHEDD: self._schedd,
            Role.EVENTLOG: self._eventlog,
            Role.NODE: self._node,
            Role.OPENPBS: self._openpbs,
            Role.CONSUME: self._consume,
            Role.NOTIFY: self._notify,
            Role.RUN: self._run,
            Role.ELASTICSEARCH: partial(self._search_server, writes=False),
            Role.KIBANA: self._kibana,
        }
        yield from own[part]()
        if part in SOURCES and Role.RUN not in self._parts:
            yield from self._producer(part)

    def of_this_folder(self) -> Checks:
        """Where the settings name servers, a database in this folder takes their place for some commands."""
        file = own_database(self._settings, None)
        if choose_store(self._settings, self._db, Use.SITE) is None and os.access(file, os.F_OK):
            cause = f"In this folder, show, wait, report and export do not read the servers, as it has a {file}"
            yield "the settings", lambda: [warning(cause, "For the site's records, move it or use another folder.")]
            if Role.RUN not in self._parts:
                yield str(file), partial(sqlite_checks.check_file, file, LEDGER, self._search_seconds)

    def _schedd(self) -> Checks:
        queue_log = queue_log_of(self._settings.schedd)
        yield str(queue_log), partial(schedd_checks.check_queue_log, queue_log)
        history = configured_history(self._settings, queue_log)
        yield str(history), partial(schedd_checks.check_history, history)
        settings = self._settings
        scores = list(dict.fromkeys(score.attribute for score in settings.policy.scores if score.attribute))
        yield "the settings", partial(schedd_checks.check_scores_are_sent, scores, settings.attributes)
        resyncs = settings.schedd.resync_seconds > 0
        yield "HTCondor's configuration", partial(schedd_checks.check_configuration, queue_log, scores, resyncs=resyncs)

    def _eventlog(self) -> Checks:
        paths = self._settings.eventlog.paths or [*map(Path, filter(None, [bindings.schedd_setting("EVENT_LOG")]))]
        if not paths:
            raise SettingsError("No event log is named", "Set [eventlog] paths.")
        yield from ((str(path), partial(check_event_log, path)) for path in paths)

    def _node(self) -> Checks:
        node = self._settings.node or NodeSettings()
        yield "the hooks", partial(node_checks.check_hooks, node)
        yield "the agent or the startd", partial(node_checks.check_agent, node)

    def _openpbs(self) -> Checks:
        pbs = self._settings.openpbs or OpenPbsSettings()
        accounting, spool = pbs.places()
        if not (accounting or spool):
            raise SettingsError("This host has no OpenPBS server", "Set [openpbs] accounting, spool or both.")
        yield "the accounting log", partial(pbs_checks.check_accounting, accounting)
        yield "the spool", partial(pbs_checks.check_spool, spool, pbs.spool_megabytes)

    def _producer(self, part: Role) -> Checks:
        if (kafka := self._settings.kafka) is None:
            cause = f"The settings have no [kafka], which `jobledger produce {part}` needs"
            yield "the settings", lambda: [warning(cause, "Set it, or use `jobledger run` on one machine.")]
            return
        yield from self._state_folder(STATE_FILES[part])
        topic = kafka.samples_topic if part is Role.NODE else kafka.events_topic
        yield from self._kafka(Needs(writes=[topic], is_worker_node=part is Role.NODE))
        yield from self._metrics(part)

    def _consume(self) -> Checks:
        kafka, search = self._settings.required_kafka(), self._settings.elasticsearch
        if file := choose_store(self._settings, self._db, Use.SITE):
            yield str(file), partial(sqlite_checks.check_database, file, LEDGER, self._search_seconds)
            store = sqlite_checks.identity_of(file)
        elif search:
            yield from self._search_server(writes=True)
            store = search.prefix
        else:
            raise SettingsError("The settings have [kafka] but no store", "Set [elasticsearch] url, or give --db FILE.")
        topics = [kafka.events_topic, kafka.samples_topic]
        groups = [kafka.group("consume", topic, store or "new") for topic in topics]
        yield from self._kafka(Needs(writes=[kafka.dead_topic], reads=topics, groups=groups))
        yield from self._metrics(Role.CONSUME)

    def _notify(self) -> Checks:
        kafka, endpoints = self._settings.required_kafka(), self._settings.required_webhooks()
        outbox = outbox_path(self._settings, None)
        yield from self._state_folder(STATE_FILES[Role.NOTIFY], f"{outbox.name}*")
        yield from self._webhooks(outbox, own_producers=False)
        topics = [kafka.events_topic, *([kafka.samples_topic] if any(each.metrics for each in endpoints) else [])]
        groups = [kafka.group("notify", topic, sqlite_checks.identity_of(outbox) or "new") for topic in topics]
        yield from self._kafka(Needs(reads=topics, groups=groups))
        yield from self._metrics(Role.NOTIFY)

    def _run(self) -> Checks:
        db = own_database(self._settings, self._db)
        yield str(db), partial(sqlite_checks.check_database, db, LEDGER, self._search_seconds)
        if self._settings.webhooks:
            outbox = outbox_path(self._settings, db)
            files = sqlite_checks.files_of(outbox)
            yield str(outbox), partial(check_writing, f"the outbox {outbox}", outbox.absolute().parent, files)
            yield from self._webhooks(outbox, own_producers=True)
        yield from self._metrics(Role.RUN)

    def _kibana(self) -> Checks:
        from jobledger_consumers.kibana.checks import check_kibana

        kibana, search = self._settings.kibana, self._settings.elasticsearch
        if not (kibana and search):
            raise SettingsError("The dashboards need both [kibana] and [elasticsearch]", "Set the url of each.")
        yield f"Kibana at {kibana.url}", partial(check_kibana, kibana, search)

    def _search_server(self, *, writes: bool) -> Checks:
        from jobledger_consumers.stores.elasticsearch.checks import check_search_server

        if (search := self._settings.elasticsearch) is None:
            raise SettingsError("The settings have no [elasticsearch]", "Set its url.")
        yield f"Elasticsearch at {search.url}", partial(check_search_server, search, writes=writes)

    def _webhooks(self, outbox: Path, *, own_producers: bool) -> Checks:
        settings = self._settings
        sent = settings.labels, settings.attributes.environment
        for endpoint in settings.webhooks:
            yield f"the files of the webhook {endpoint.name}", partial(notify_checks.check_webhook, endpoint)
            yield "the settings", partial(notify_checks.check_wishes, endpoint, *sent, own_producers=own_producers)
        yield str(outbox), partial(sqlite_checks.check_privacy, outbox, OUTBOX)
        yield str(outbox), partial(notify_checks.check_outbox, outbox, settings.webhooks)

    def _kafka(self, needs: Needs) -> Checks:
        kafka = self._settings.required_kafka()
        yield f"Kafka at {kafka.bootstrap_servers}", partial(check_kafka, kafka, needs)
        if kafka.schema_registry_url:
            # A dead letter keeps the framing that it came in.
            topic = next((each for each in needs.writes if each != kafka.dead_topic), None)
            written = subjects(topic, samples=topic == kafka.samples_topic) if topic else {}
            yield f"the schema registry at {kafka.schema_registry_url}", partial(check_registry, kafka, written)

    def _state_folder(self, *patterns: str) -> Checks:
        folder = self._settings.state_folder()
        yield str(folder), partial(check_state_folder, folder, patterns)

    def _metrics(self, part: Role) -> Checks:
        listen = self._settings.metrics.listen or (OFF if part is Role.RUN else default_listen(part))
        if listen == OFF or listen.endswith(":0"):
            return
        yield listen, partial(check_address, listen, f"produce {part}" if part in SOURCES else str(part))
        if self._settings.metrics.listen and part is not Role.RUN:
            others = sorted(self._parts & METRICS_PORTS.keys() - {part})
            cause = f"[metrics] listen gives {listen} to {', '.join(others)} as well, and only one service can have it"
            remedy = "Leave it unset, or give each its own with JOBLEDGER_METRICS_LISTEN."
            yield "the settings", lambda: [warning(cause, remedy)] if others else []
