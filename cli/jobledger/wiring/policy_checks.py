"""Compares the store's policy with the settings, for `doctor`. Nothing is written, and no policy is adopted."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger.wiring.stores import open_for_policy
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.policies import check_policy, is_empty
from jobledger_consumers.stores.sqlite.checks import PeekedPolicy
from jobledger_runtime.checks.findings import Finding, Level, warning
from jobledger_runtime.errors import JobledgerError

_NO_PRICES = "Notifications will have null for cost and HS23"


def check_stored_policy(settings: Settings, file: Path | None) -> Iterator[Finding]:
    """Checks the policy in that SQLite file, or else in the search server."""
    if file:
        yield from check_policy(PeekedPolicy(file), settings.site_policy())
        return
    with closing(open_for_policy(settings, None)) as store:
        yield from check_policy(store, settings.site_policy())


def check_server_and_policy(settings: Settings, search: ElasticsearchSettings, *, writes: bool) -> Iterator[Finding]:
    """Checks the policy only if the server has no problem, which would otherwise be reported twice."""
    # Elasticsearch's client is slow to load, and most hosts do not use it.
    from jobledger_consumers.stores.elasticsearch.checks import check_search_server

    has_problem = False
    for finding in check_search_server(search, writes=writes):
        has_problem |= finding.level is Level.PROBLEM
        yield finding
    if not has_problem:
        yield from check_stored_policy(settings, None)


def check_notifier_policy(settings: Settings, file: Path | None) -> Iterator[Finding]:
    """A notifier works without the store, so a store that it cannot read is only a warning."""
    if file or settings.elasticsearch:
        try:
            yield from check_stored_policy(settings, file)
        except JobledgerError as error:
            yield warning(f"{_NO_PRICES}, as the store's policy cannot be read", str(error))
    elif not is_empty(settings.site_policy()):
        yield warning(f"{_NO_PRICES}, as the notifier has no store", "Set [elasticsearch], or give it --db FILE.")
