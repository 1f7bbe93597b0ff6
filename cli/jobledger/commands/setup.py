"""`jobledger setup` creates or upgrades topics, schemas, index templates, dashboards and SQLite files."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click
import msgspec

from jobledger.commands.options import config_option, db_option
from jobledger.settings.sections import Settings
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, choose_store, name_of_servers, open_elasticsearch, outbox_path, say_store
from jobledger_consumers.amounts import counted
from jobledger_consumers.kibana.definitions import DASHBOARDS
from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.importing import address_of, import_objects
from jobledger_consumers.kibana.saved_objects import as_ndjson, saved_objects
from jobledger_consumers.kibana.settings import KibanaSettings, check_space
from jobledger_consumers.notify.outbox import Outbox
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.templates import IndexChange, TemplateChange, Templates, refuse_conflicts
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.kafka.registry import SchemaRegistry
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.topics import Topics
from jobledger_runtime.service.logs import printable
from jobledger_runtime.storage.sqlite import OlderFormatError
from jobledger_schemas.confluent import subjects

_PARTS = ("topics", "schemas", "templates", "dashboards", "database")
_MAX_FIELDS_NAMED = 10

_Opener = Callable[[], SqliteStore | Outbox]


@click.command()
@click.argument("parts", metavar=f"[{'|'.join(_PARTS)}]...", nargs=-1, type=click.Choice(_PARTS))
@click.option(
    "--dry-run",
    is_flag=True,
    help="Print what would be done, and change nothing. It reads from every server but Kibana.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print the templates (each body under its name) or the dashboards (a file to import), and contact no server.",
)
@click.option("--space", metavar="NAME", help="The Kibana space for the dashboards, in place of [kibana] space.")
@db_option
@config_option
def setup(
    parts: tuple[str, ...], *, dry_run: bool, as_json: bool, space: str | None, db: Path | None, config: Path | None
) -> int:
    """Create or upgrade the named parts, or all that are configured.

    \b
    topics      Creates the missing topics. Needs [kafka].
    schemas     Registers the missing schemas. Needs [kafka] schema_registry_url.
    templates   Installs the index templates, adds new fields to existing indices, and gives each kind of record
                an index, so that Kibana finds one. Needs [elasticsearch].
    dashboards  Installs the dashboards. Needs [kibana].
    database    Migrates the SQLite file and this host's outbox, and creates neither.

    It is safe to repeat. Run it after an upgrade, and after changing [attributes] types or script_series. It replaces
    the dashboards that it installed, so save your own changes to them under another name. If a part fails, the others
    go on, and the exit status is not 0.
    """
    if as_json and parts not in (("templates",), ("dashboards",)):
        raise click.UsageError("--json needs one part, templates or dashboards.")
    if space is not None:
        if parts and "dashboards" not in parts:
            raise click.UsageError("--space is for dashboards.")
        try:
            check_space(space)
        except ValueError as error:
            raise click.UsageError(f"The {error}.") from None
    work = Setup(start_command(config), db, space, dry_run=dry_run)
    if as_json:
        sys.stdout.buffer.write(work.as_json(parts[0]))
        return 0
    return work.run(parts)


@dataclass
class Setup:
    """One run of the command. Each part has a method that does its work and yields the lines to print."""

    settings: Settings
    db: Path | None
    space: str | None
    dry_run: bool = field(kw_only=True)
    status: int = 0

    def run(self, named: Collection[str]) -> int:
        """Sets up the named parts, or all that are configured, and returns the exit status."""
        settings = self.settings
        chosen = self._choose(named)
        # The servers' admin must not migrate a file that just lies in this folder, unless asked to.
        ledger = choose_store(settings, self.db, Use.LOOKUP if "database" in named else Use.SITE)
        work: dict[str, Callable[[], Iterator[str]]] = {
            "topics": self._topics,
            "schemas": self._schemas,
            "templates": self._templates,
            "dashboards": self._dashboards,
            "database": partial(self._database, ledger, is_named=bool(named)),
        }
        for part in chosen:
            for line in self._reporting_errors(work[part]()):
                print(printable(line), flush=True)
        if not self.status:
            if servers := name_of_servers(settings, topics="topics" in chosen, indices="templates" in chosen):
                say_store(settings, self.db, servers)
            if "database" in chosen and ledger:
                say_store(settings, self.db, ledger)
        return self.status

    def as_json(self, part: str) -> bytes:
        """Returns the dashboards or the templates, for a server's admin to install."""
        if part == "dashboards":
            return as_ndjson(saved_objects(self._deployment())).encode()
        with closing(open_elasticsearch(self._elasticsearch(), self.settings)) as store:
            return msgspec.json.format(msgspec.json.encode(store.templates().bodies())) + b"\n"

    def _choose(self, named: Collection[str]) -> list[str]:
        """Returns the parts to set up. It raises for a wrong call, before anything has changed."""
        kafka = self.settings.kafka
        required = {
            "topics": ("[kafka] bootstrap_servers", kafka),
            "schemas": ("[kafka] schema_registry_url", kafka and kafka.schema_registry_url),
            "templates": ("[elasticsearch] url", self.settings.elasticsearch),
            "dashboards": ("[kibana] url", self.settings.kibana),
        }
        missing = {part: setting for part, (setting, value) in required.items() if not value}
        for part in named:
            if part in missing:
                raise SettingsError(f"The settings do not say where to set up {part}", f"Set {missing[part]}.")
        chosen = [part for part in _PARTS if (part in named if named else part not in missing)]
        if "dashboards" in chosen or self.space is not None:
            self._kibana()
            self._elasticsearch()
        return chosen

    def _reporting_errors(self, lines: Iterator[str]) -> Iterator[str]:
        """Prints an error instead of raising it, so that what fails does not stop the rest."""
        try:
            yield from lines
        except JobledgerError as error:
            print(f"jobledger: {printable(str(error))}", file=sys.stderr)
            self.status = max(self.status, error.exit_status)

    def _done(self, what: str) -> str:
        return f"would be {what}" if self.dry_run else what

    def _topics(self) -> Iterator[str]:
        kafka = self.settings.required_kafka()
        topics = Topics(kafka)
        if not self.dry_run:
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
            # Someone who must ask a broker's admins for topics may well have no rights there yet.
            yield from (f"Topic {topic}: is needed, with {shape}" for topic, shape in wanted.items())
            raise
        for topic, shape in wanted.items():
            yield f"Topic {topic}: would be created with {shape}" if topic in missing else f"Topic {topic}: exists"

    def _schemas(self) -> Iterator[str]:
        for subject, was_missing in register_schemas(self.settings.required_kafka(), dry_run=self.dry_run).items():
            yield f"Schema {subject}: {self._done('registered') if was_missing else 'exists'}"

    def _templates(self) -> Iterator[str]:
        with closing(open_elasticsearch(self._elasticsearch(), self.settings)) as store:
            templates = store.templates()
            template_changes, index_changes = templates.plan()
            yield from self._install_templates(templates, template_changes)
            yield from self._create_indices(templates)
            yield from self._update_indices(templates, index_changes)

    def _install_templates(self, templates: Templates, changes: list[TemplateChange]) -> Iterator[str]:
        forbidden = 0
        for template in changes:
            if self.dry_run and template.exists is not None:
                how = f"for {template.body['index_patterns'][0]}, with priority {template.body['priority']}"
                yield f"Index template {template.name}: would be {'replaced' if template.exists else 'installed'} {how}"
            elif not self.dry_run and templates.install(template):
                yield f"Index template {template.name}: installed"
            else:
                forbidden += 1
        if forbidden:
            yield (
                f"Index templates: {forbidden} left out, because this user may not manage them. None is needed: "
                "consumers give each new index its mapping."
            )

    def _create_indices(self, templates: Templates) -> Iterator[str]:
        for index in templates.missing_permanent_indices():
            if self.dry_run or templates.create(index):
                yield f"Index {index}: {self._done('added')}, empty"
            else:
                yield f"Index {index}: left out, because this user may not create it. Only Kibana needs it."

    def _update_indices(self, templates: Templates, changes: list[IndexChange]) -> Iterator[str]:
        results = []
        for change in changes:
            result = templates.update(change) if change.is_needed and not self.dry_run else change
            results.append(result)
            if result.is_needed:
                yield f"Index {result.name}: {self._done('updated')} {_describe_update(result)}"
        if current := sum(not (result.is_needed or result.conflicts) for result in results):
            yield f"Indices: {current:,} up to date"
        refuse_conflicts(results)

    def _dashboards(self) -> Iterator[str]:
        kibana, deployment = self._kibana(), self._deployment()
        if not self.dry_run:
            import_objects(saved_objects(deployment), kibana, self._elasticsearch())
        for dashboard in DASHBOARDS:
            address = f"{address_of(kibana)}/app/dashboards#/view/{deployment.id_of(dashboard.title)}"
            yield f"Dashboard {dashboard.title}: {self._done('installed')} at {address}"

    def _database(self, ledger: Path | None, *, is_named: bool) -> Iterator[str]:
        settings = self.settings
        of_run, of_notify = outbox_path(settings, ledger), outbox_path(settings, None if settings.kafka else ledger)
        # Path.exists would raise where the folder is another account's.
        outboxes = sorted(filter(os.path.exists, {of_run, of_notify}))
        if ledger and os.path.exists(ledger):  # noqa: PTH110
            store = partial(SqliteStore, ledger)
            lines = self._migrate(f"Database {ledger}", partial(store, writable=False), partial(store, writable=True))
            yield from self._reporting_errors(lines)
        elif ledger and (self.db or is_named):
            yield f"Database {ledger}: there is none yet, and the first command that writes records makes it"
        elif not outboxes and is_named:
            yield "Database: there is none; name one with --db"
        elif not (outboxes or settings.kafka or settings.elasticsearch):
            yield "Nothing to set up: the settings have no [kafka] or [elasticsearch], and there is no database yet."
        for path in outboxes:
            outbox = partial(Outbox, path)
            lines = self._migrate(f"Outbox {path}", partial(outbox, create=False), partial(outbox, create=True))
            yield from self._reporting_errors(lines)

    def _migrate(self, name: str, open_to_read: _Opener, open_to_write: _Opener) -> Iterator[str]:
        """A file of an older format refuses a reader, and is migrated by a writer."""
        try:
            open_to_read().close()
        except OlderFormatError as older:
            if not self.dry_run:
                open_to_write().close()
            yield f"{name}: {self._done('migrated')} from format {older.found} to {older.wanted}"
        else:
            yield f"{name}: up to date"

    def _elasticsearch(self) -> ElasticsearchSettings:
        if self.settings.elasticsearch is None:
            has = "[kibana] but no" if self.settings.kibana else "no"
            raise SettingsError(
                f"The settings have {has} [elasticsearch]",
                "Set [elasticsearch] url: templates and dashboards are for its indices.",
            )
        return self.settings.elasticsearch

    def _kibana(self) -> KibanaSettings:
        kibana = self.settings.kibana
        if kibana is None:
            raise SettingsError("--space is for dashboards, and the settings have no [kibana]", "Set [kibana] url.")
        if self.space is not None and kibana.tenant is not None:
            raise SettingsError("--space is for Kibana, and [kibana] tenant for OpenSearch Dashboards", "Give one.")
        return kibana if self.space is None else msgspec.structs.replace(kibana, space=self.space)

    def _deployment(self) -> Deployment:
        settings, indices = self.settings, self._elasticsearch()
        space = self._kibana().space if settings.kibana else self.space
        types = indexed_types(settings.attributes.types)
        return Deployment(indices.prefix, types, settings.labels, indices.script_series, space)


def register_schemas(kafka: KafkaSettings, *, dry_run: bool) -> dict[str, bool]:
    """Registers this release's schemas, and returns for each subject whether its schema was missing.

    If none was, the right to read is the only one needed.
    """
    registry = SchemaRegistry(kafka)
    schemas = subjects(kafka.events_topic, samples=False) | subjects(kafka.samples_topic, samples=True)
    missing = {subject: registry.find(subject, schema) is None for subject, schema in schemas.items()}
    for subject, schema in schemas.items():
        if missing[subject] and not dry_run:
            registry.register(subject, schema)
    return missing


def _describe_update(change: IndexChange) -> str:
    gains = ["the new format"] if change.is_older else []
    if fields := change.new_fields:
        named = ", ".join(fields[:_MAX_FIELDS_NAMED]) + (", ..." if len(fields) > _MAX_FIELDS_NAMED else "")
        gains.append(f"{counted(len(fields), 'new field')} ({named})")
    return f"with {' and '.join(gains)}" if gains else "(it is closed)"
