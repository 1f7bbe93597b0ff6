"""From settings to a store."""

from pathlib import Path
from typing import TYPE_CHECKING

from jobledger.settings import Settings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.vocabulary import indexed_types
from jobledger_runtime.errors import SettingsError

if TYPE_CHECKING:
    from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore

DEFAULT_DB = Path("jobledger.db")


def open_store(settings: Settings, db: Path | None, *, writable: bool) -> "SqliteStore | ElasticsearchStore":
    if db is None and settings.elasticsearch:
        store = open_elasticsearch(settings.elasticsearch, settings)
        if not writable:
            store.warn_if_empty()
        return store
    if db is None and settings.kafka:
        raise SettingsError("The settings have [kafka] but no store", "Set [elasticsearch] url, or give --db FILE.")
    return SqliteStore(db or DEFAULT_DB, settings.site_policy(), writable=writable)


def outbox_path(settings: Settings, db: Path | None) -> Path:
    """That of `run` is beside its database, so that runs with different databases do not share one."""
    if db is None and settings.kafka:
        return settings.state_folder() / "outbox.db"
    return Path(f"{db or DEFAULT_DB}.outbox")


def open_elasticsearch(server: ElasticsearchSettings, settings: Settings) -> "ElasticsearchStore":
    from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore

    return ElasticsearchStore(server, indexed_types(settings.attributes.types), settings.site_policy())
