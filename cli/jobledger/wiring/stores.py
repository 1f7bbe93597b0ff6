"""Chooses the store that a command uses, opens it, and names it on standard error."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from enum import Enum, auto
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from jobledger.settings.sections import Settings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.sqlite.damage_watch import DamageWatch
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_runtime.accounts import account_name
from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.service.logs import printable

if TYPE_CHECKING:
    from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore

_DEFAULT_DB = Path("jobledger.db")


class Use(Enum):
    """What a command wants a store for, which decides between a file in this folder and the site's servers."""

    # To write one's own records: `run`, and `ingest` of event logs and DAGs.
    OWN = auto()
    # To look at records: `show`, `wait`, `report`, `export`, `serve` and `webhooks`.
    LOOKUP = auto()
    # To fill or maintain the site's records: all other commands.
    SITE = auto()


def choose_store(settings: Settings, db: Path | None, use: Use) -> Path | None:
    """Returns the SQLite file that a command uses, or None for the servers in the settings."""
    if db:
        return db
    if use is Use.OWN or not (settings.kafka or settings.elasticsearch):
        return _DEFAULT_DB
    if use is Use.SITE or not os.access(_DEFAULT_DB, os.F_OK):
        return None
    # Whoever can write in a shared folder must not get to write the bill.
    if (owner := _DEFAULT_DB.lstat().st_uid) != os.geteuid():
        raise SettingsError(
            f"The settings name servers, but this folder has a {_DEFAULT_DB} of the account {account_name(owner)}",
            f"To read that file, give --db {_DEFAULT_DB}; for the servers, run this in another folder.",
        )
    return _DEFAULT_DB


def own_database(settings: Settings, db: Path | None) -> Path:
    """Returns the file that `run` writes."""
    return db or _DEFAULT_DB


def say_store(settings: Settings, db: Path | None, used: Path | str) -> None:
    """Prints on standard error which file or server a command has used, and the other if there were two."""
    line = f"Used {used.absolute() if isinstance(used, Path) else used}"
    if not isinstance(used, Path):
        line += f", not the {_DEFAULT_DB} in this folder" if os.access(_DEFAULT_DB, os.F_OK) else ""
    elif db is None and choose_store(settings, db, Use.SITE) is None:
        line += ", not the servers in the settings"
    if sys.stderr:
        print(printable(f"jobledger: {line}."), file=sys.stderr)


@contextmanager
def saying_store(settings: Settings, db: Path | None, used: Path | str) -> Iterator[None]:
    """Names the store after the command's output, so that a command that fails prints only its error."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        say_store(settings, db, used)
        raise
    say_store(settings, db, used)


@contextmanager
def used_store(settings: Settings, db: Path | None, use: Use) -> Iterator[Store]:
    """Opens the chosen store, for a command that ends. It creates and migrates no file, but can be written."""
    file = choose_store(settings, db, use)
    used = file or name_of_search(settings)
    with closing(open_store(settings, file, writable=False)) as store, saying_store(settings, db, used):
        yield store


def open_store(settings: Settings, file: Path | None, *, writable: bool) -> Store:
    """Opens what `choose_store` gave."""
    if file:
        return SqliteStore(file, settings.site_policy(), writable=writable)
    if not settings.elasticsearch:
        raise SettingsError("The settings have [kafka] but no store", "Set [elasticsearch] url, or give --db FILE.")
    store = open_elasticsearch(settings.elasticsearch, settings)
    if not writable:
        store.expect_indices()
    return store


def open_read_only(settings: Settings, file: Path | None) -> Store:
    """Opens what `choose_store` gave. A file is opened so that SQLite itself refuses every write."""
    if file:
        return SqliteStore(file, settings.site_policy(), writable=False, read_only=True)
    return open_store(settings, None, writable=False)


@contextmanager
def store_for_requests(settings: Settings, file: Path | None) -> Iterator[Callable[[], AbstractContextManager[Store]]]:
    """Gives a way to open the store for reading, from any thread. A wrong file or setting is refused at once."""
    if file:
        open_read_only(settings, file).close()
        watch = DamageWatch(partial(_search_for_damage, settings, file))
        watch.begin("runs")
        watch.begin("jobs")
        # For each request, so that a file that is restored or migrated is read as it is now.
        yield lambda: closing(
            SqliteStore(file, settings.site_policy(), writable=False, read_only=True, damage_watch=watch)
        )
        return
    with ExitStack() as cleanup:
        # All requests share the connections. While the server is away, each request tries to open them.
        shared = cache(lambda: cleanup.enter_context(closing(open_read_only(settings, None))))
        with suppress(UnavailableError):
            shared()
        yield lambda: nullcontext(shared())


def _search_for_damage(settings: Settings, file: Path, kind: str) -> None:
    with closing(open_read_only(settings, file)) as store:
        store.require_undamaged([kind])


def open_for_policy(settings: Settings, file: Path | None) -> Store:
    """Opens a store to read its policy, which takes no right on the records, and need not find any."""
    return open_store(settings, file, writable=file is None)


def name_of_search(settings: Settings) -> str:
    """Names the search server's indices for a person. It is empty if the settings have no such server."""
    search = settings.elasticsearch
    return f"the indices {search.prefix}-* at {search.address}" if search else ""


def name_of_servers(settings: Settings, *, topics: bool, indices: bool) -> str:
    """Names the topics, the indices or both, as far as the settings have them."""
    kafka = settings.kafka
    names = [f"the topics {kafka.prefix}.* at {kafka.bootstrap_servers}"] if topics and kafka else []
    return " and ".join(filter(None, [*names, name_of_search(settings) if indices else ""]))


def outbox_path(settings: Settings, file: Path | None) -> Path:
    """Returns the webhooks' outbox. That of `run` is beside its database, so that two databases do not share one."""
    if file is None and settings.kafka:
        return settings.state_folder() / "outbox.db"
    return Path(f"{own_database(settings, file)}.outbox")


def open_elasticsearch(server: ElasticsearchSettings, settings: Settings) -> "ElasticsearchStore":
    # Here, so that a command that uses no search server does not load its client.
    from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore

    return ElasticsearchStore(server, indexed_types(settings.attributes.types), settings.site_policy())
