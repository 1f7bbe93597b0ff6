"""`doctor` checks here that Kibana or OpenSearch Dashboards answers and has the dashboards."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from jobledger_consumers.kibana.definitions import DASHBOARDS
from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.importing import address_of, post
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.checks.findings import Finding, fine, warning

_TIMEOUT_SECONDS = 20


class _BulkGetItem(Struct):
    """A requested dashboard, with an error if it does not exist."""

    id: str
    error: dict[str, object] | None = None


class _BulkGetResponse(Struct):
    """Kibana's response to a request for several saved objects."""

    saved_objects: list[_BulkGetItem]


def check_kibana(kibana: KibanaSettings, search: ElasticsearchSettings) -> Iterator[Finding]:
    deployment = Deployment(search.prefix, {}, space=kibana.space)
    titles = {deployment.id_of(dashboard.title): dashboard.title for dashboard in DASHBOARDS}
    wanted = msgspec.json.encode([{"type": "dashboard", "id": saved_id, "fields": ["title"]} for saved_id in titles])
    response = post(
        kibana, search, "/api/saved_objects/_bulk_get", (wanted, "application/json"), _BulkGetResponse, _TIMEOUT_SECONDS
    )
    found = {each.id for each in response.saved_objects if not each.error}
    yield fine(f"Kibana at {address_of(kibana)} answers, and lets this client in")
    if missing := [title for saved_id, title in titles.items() if saved_id not in found]:
        yield warning(f"It lacks the dashboards {', '.join(missing)}", "Run `jobledger setup dashboards`.")
    else:
        yield fine("The dashboards are installed")
