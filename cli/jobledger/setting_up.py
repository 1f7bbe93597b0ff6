"""`jobledger setup`: each part by itself, so that one that fails does not stop the others."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from jobledger.settings.sections import Settings
from jobledger.wiring.stores import Use, choose_store, name_of_servers, open_elasticsearch, outbox_path, say_store
from jobledger_consumers.amounts import counted
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.kibana.site import Site
from jobledger_consumers.notify.outbox import Outbox
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.service.logs import printable
from jobledger_runtime.storage.sqlite import OlderFormatError

if TYPE_CHECKING:
    from jobledger_consumers.stores.elasticsearch.templates import IndexChange

_MAX_FIELDS_NAMED = 10


class _Part(NamedTuple):
    # Does the work, and yields a line for each thing.
    steps: Callable[[], Iterator[str]]
    is_configured: bool
    setting: str = ""


class Setup:
    def __init__(self, settings: Settings, db: Path | None, space: str | None, *, dry_run: bool) -> None:
        self._settings = settings
        self._db = db
        self._space = space
        self._dry_run = dry_run
        self._ledger: Path | None = None
        self._status = 0

    def run(self, named: Collection[str]) -> int:
        """Returns the exit status."""
        settings = self._settings
        registry = settings.kafka and settings.kafka.schema_registry_url
        parts = {
            "topics": _Part(self._topics, bool(settings.kafka), "[kafka] bootstrap_servers"),
            "schemas": _Part(self._schemas, bool(registry), "[kafka] schema_registry_url"),
            "templates": _Part(self._templates, bool(settings.elasticsearch), "[elasticsearch] url"),
            "dashboards": _Part(self._dashboards, bool(settings.kibana), "[kibana] url"),
            "database": _Part(partial(self._files, is_named=bool(named)), True),
        }
        # A wrong call changes nothing.
        for name in named:
            if not parts[name].is_configured:
                raise SettingsError(f"The settings do not say where to set up {name}", f"Set {parts[name].setting}.")
        chosen = [name for name, part in parts.items() if (name in named if named else part.is_configured)]
        if "dashboards" in chosen or self._space is not None:
            self._kibana(), self._search()
        # The servers' admin must not migrate a file that just lies in this folder, unless asked to.
        self._ledger = choose_store(settings, self._db, Use.LOOKUP if "database" in named else Use.SITE)
        for name in chosen:
            for line in self._without_raising(parts[name].steps()):
                print(printable(line), flush=True)
        if not self._status:
            if servers := name_of_servers(settings, topics="topics" in chosen, indices="templates" in chosen):
                say_store(settings, self._db, servers)
            if "database" in chosen and self._ledger:
                say_store(settings, self._db, self._ledger)
        return self._status

    def print_json(self, part: str) -> None:
        if part == "dashboards":
            from jobledger_consumers.kibana.saved_objects import as_ndjson, saved_objects

            sys.stdout.buffer.write(as_ndjson(saved_objects(self._site())).encode())
            return
        with closing(open_elasticsearch(self._search(), self._settings)) as store:
            sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(store.templates().bodies())) + b"\n")

    def _without_raising(self, lines: Iterator[str]) -> Iterator[str]:
        try:
            yield from lines
        except JobledgerError as error:
            print(f"jobledger: {printable(str(error))}", file=sys.stderr)
            self._status = max(self._status, error.exit_status)

    def _done(self, what: str) -> str:
        return f"would be {what}" if self._dry_run else what

    def _topics(self) -> Iterator[str]:
        from jobledger_runtime.kafka.topics import Topics

        kafka = self._settings.required_kafka()
        topics = Topics(kafka)
        if not self._dry_run:
            for topic, created in topics.create_missing().items():
                yield f"Topic {topic}: {'created' if created else 'exists'}"
            return
        replicas = counted(kafka.replication_factor, "replica") if kafka.replication_factor else "the default replicas"
        wanted = {
            topic: f"{counted(partitions, 'partition')}, {replicas}, cleanup.policy=delete, retention.ms={retention}"
            for topic, (partitions, retention) in topics.shapes().items()
        }
        try:
            missing = topics.missing()
        except JobledgerError:
            # Who asks a broker's admins for topics may well have no rights there yet.
            yield from (f"Topic {topic}: is needed, with {shape}" for topic, shape in wanted.items())
            raise
        for topic, shape in wanted.items():
            yield f"Topic {topic}: would be created with {shape}" if topic in missing else f"Topic {topic}: exists"

    def _schemas(self) -> Iterator[str]:
        from jobledger.schema_setup import register_schemas

        for subject, was_missing in register_schemas(self._settings.required_kafka(), dry_run=self._dry_run).items():
            yield f"Schema {subject}: {self._done('registered') if was_missing else 'exists'}"

    def _templates(self) -> Iterator[str]:
        from jobledger_consumers.stores.elasticsearch.templates import refuse_conflicts

        with closing(open_elasticsearch(self._search(), self._settings)) as store:
            templates = store.templates()
            planned, changes = templates.plan()
            refused = 0
            for template in planned:
                if template.exists is None or not (self._dry_run or templates.install(template)):
                    refused += 1
                elif self._dry_run:
                    how = f"for {template.body['index_patterns'][0]}, with priority {template.body['priority']}"
                    verb = "replaced" if template.exists else "installed"
                    yield f"Index template {template.name}: would be {verb} {how}"
                else:
                    yield f"Index template {template.name}: installed"
            if refused:
                yield (
                    f"Index templates: {refused} left out, because this user may not manage them. None is needed: "
                    "consumers give each new index its mapping."
                )
            for number, change in enumerate(changes):
                if change.is_needed and not self._dry_run:
                    changes[number] = change = templates.update(change)
                if change.is_needed:
                    yield f"Index {change.name}: {self._done('updated')}{_news_of(change)}"
            if current := sum(not (change.is_needed or change.conflicts) for change in changes):
                yield f"Indices: {current:,} up to date"
            refuse_conflicts(changes)

    def _dashboards(self) -> Iterator[str]:
        from jobledger_consumers.kibana.definitions import DASHBOARDS
        from jobledger_consumers.kibana.importing import address_of, import_objects
        from jobledger_consumers.kibana.saved_objects import saved_objects

        kibana, site = self._kibana(), self._site()
        if not self._dry_run:
            import_objects(saved_objects(site), kibana, self._search())
        for dashboard in DASHBOARDS:
            address = f"{address_of(kibana)}/app/dashboards#/view/{site.id_of(dashboard.title)}"
            yield f"Dashboard {dashboard.title}: {self._done('installed')} at {address}"

    def _files(self, *, is_named: bool) -> Iterator[str]:
        settings = self._settings
        has_servers = bool(settings.kafka or settings.elasticsearch)
        ledger = self._ledger
        # Not Path's own, which raises where the folder is another account's.
        exists = os.path.exists
        # That of `run`, and that of `notify`.
        places = {outbox_path(settings, ledger), outbox_path(settings, None if settings.kafka else ledger)}
        outboxes = [path for path in places if exists(path)]
        if ledger and exists(ledger):
            yield from self._without_raising(
                self._file(f"Database {ledger}", lambda writable: SqliteStore(ledger, writable=writable))
            )
        elif ledger and (self._db or is_named):
            yield f"Database {ledger}: there is none yet, and the first command that writes records makes it"
        elif not outboxes and is_named:
            yield "Database: there is none; name one with --db"
        elif not outboxes and not has_servers:
            yield "Nothing to set up: the settings have no [kafka] or [elasticsearch], and there is no database yet."
        for outbox in sorted(outboxes):
            yield from self._without_raising(self._file(f"Outbox {outbox}", partial(_open_outbox, outbox)))

    def _file(self, name: str, opened: Callable[[bool], SqliteStore | Outbox]) -> Iterator[str]:
        try:
            opened(False).close()
        except OlderFormatError as older:
            if not self._dry_run:
                opened(True).close()
            yield f"{name}: {self._done('migrated')} from format {older.found} to {older.wanted}"
        else:
            yield f"{name}: up to date"

    def _search(self) -> ElasticsearchSettings:
        if self._settings.elasticsearch is None:
            has = "[kibana] but no" if self._settings.kibana else "no"
            raise SettingsError(
                f"The settings have {has} [elasticsearch]",
                "Set [elasticsearch] url: templates and dashboards are for its indices.",
            )
        return self._settings.elasticsearch

    def _kibana(self) -> KibanaSettings:
        kibana = self._settings.kibana
        if kibana is None:
            raise SettingsError("--space is for dashboards, and the settings have no [kibana]", "Set [kibana] url.")
        if self._space is not None and kibana.tenant is not None:
            raise SettingsError("--space is for Kibana, and [kibana] tenant for OpenSearch Dashboards", "Give one.")
        return kibana if self._space is None else msgspec.structs.replace(kibana, space=self._space)

    def _site(self) -> Site:
        settings, search = self._settings, self._search()
        space = self._kibana().space if settings.kibana else self._space
        return Site(
            search.prefix, indexed_types(settings.attributes.types), settings.labels, search.script_series, space
        )


def _open_outbox(path: Path, writable: bool) -> Outbox:
    return Outbox(path, create=writable)


def _news_of(change: "IndexChange") -> str:
    fields = change.new_fields or []
    named = ", ".join(fields[:_MAX_FIELDS_NAMED]) + (", ..." if len(fields) > _MAX_FIELDS_NAMED else "")
    news = [
        *(["the new format"] if change.is_older else []),
        *([f"{counted(len(fields), 'new field')} ({named})"] if fields else []),
    ]
    return f" with {' and '.join(news)}" if news else " (it is closed)"
