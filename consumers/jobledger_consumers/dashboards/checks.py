"""What `doctor` checks of Kibana or OpenSearch Dashboards."""

from collections.abc import Iterator

import msgspec
import urllib3
from msgspec import Struct

from jobledger_consumers.dashboards.definitions import DASHBOARDS
from jobledger_consumers.dashboards.importing import CHECK_URL, REMEDIES, address_of, authorization_of, reason_in
from jobledger_consumers.dashboards.settings import KibanaSettings
from jobledger_consumers.dashboards.site import Site
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.findings import Finding, fine, warning
from jobledger_runtime.tls import tls_context

_TIMEOUT_SECONDS = 20


class _Saved(Struct):
    id: str
    error: dict[str, object] | None = None


class _Found(Struct):
    saved_objects: list[_Saved]


def check_kibana(kibana: KibanaSettings, search: ElasticsearchSettings) -> Iterator[Finding]:
    site = Site(search.prefix, {}, space=kibana.space)
    titles = {site.id_of(dashboard.title): dashboard.title for dashboard in DASHBOARDS}
    answer = _fetch_dashboards(list(titles), kibana, search)
    if answer.status != 200:
        cause = f"Kibana at {address_of(kibana)} answered {answer.status}: {reason_in(answer)}"
        raise UnavailableError(cause, REMEDIES.get(answer.status, CHECK_URL))
    try:
        found = {each.id for each in msgspec.json.decode(answer.data, type=_Found).saved_objects if not each.error}
    except msgspec.DecodeError as error:
        raise UnavailableError(f"The server at {kibana.url} does not answer as Kibana does", CHECK_URL) from error
    yield fine(f"Kibana at {address_of(kibana)} answers, and lets this client in")
    if missing := [title for saved_id, title in titles.items() if saved_id not in found]:
        yield warning(f"It lacks the dashboards {', '.join(missing)}", "Run `jobledger setup dashboards`.")
    else:
        yield fine("The dashboards are installed")


def _fetch_dashboards(
    ids: list[str], kibana: KibanaSettings, search: ElasticsearchSettings
) -> urllib3.BaseHTTPResponse:
    headers = {"kbn-xsrf": "true", "osd-xsrf": "true"} | authorization_of(
        kibana if kibana.has_credentials() else search
    )
    if kibana.tenant:
        headers["securitytenant"] = kibana.tenant
    wanted = [{"type": "dashboard", "id": saved_id, "fields": ["title"]} for saved_id in ids]
    try:
        # With no retries it follows no redirect either, which could take the password elsewhere.
        with urllib3.PoolManager(ssl_context=tls_context(kibana.ca_file), retries=False) as pool:
            url = f"{address_of(kibana)}/api/saved_objects/_bulk_get"
            return pool.request("POST", url, json=wanted, headers=headers, timeout=_TIMEOUT_SECONDS)
    except urllib3.exceptions.HTTPError as error:
        cause = getattr(error.__cause__, "strerror", None) or error
        remedy = "Check that it is running, and [kibana] url and ca_file."
        raise UnavailableError(f"Cannot reach Kibana at {kibana.url}: {cause}", remedy) from error
