"""Checks the search server for `doctor`. It needs no right but those on the indices, and writes nothing."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import quote

from msgspec.structs import replace

from jobledger_consumers.stores.elasticsearch.client import SearchClient
from jobledger_consumers.stores.elasticsearch.indices import BILLING, Indices
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.protocols import KINDS
from jobledger_runtime.checks.findings import Finding, fine, problem, skipped, warning
from jobledger_runtime.errors import UnavailableError

_MAX_SKEW_SECONDS = 5
_HARMFUL_SKEW_SECONDS = 60


def check_search_server(settings: ElasticsearchSettings, *, writes: bool) -> Iterator[Finding]:
    """Checks the indices, our rights on them (with `writes`, those of a consumer), the templates and the clock."""
    with closing(SearchClient(settings)) as client, client.checking_shape():
        indices = Indices(client, settings, {})
        found = indices.matching(",".join(map(indices.pattern, (*KINDS.values(), BILLING))))
        yield fine(f"Elasticsearch at {settings.address} answers, and lets this client in; our indices: {len(found)}")
        if len(settings.urls) > 1:
            yield from (_check_node(replace(settings, url=url)) for url in settings.urls)
        if closed := [index.name for index in found if not index.is_open]:
            yield problem(
                f"Closed indices can be neither written nor added up: {', '.join(closed)}",
                "Open each with POST /INDEX/_open.",
            )
        yield _check_rights(client, settings.prefix, ["read", "write", "create_index"] if writes else ["read"])
        yield _check_templates(client, settings.prefix)
        yield _check_clock(client, settings.prefix)
        if found:
            indices.require_known_format()
            yield fine("The indices have a format that this release reads")


def _check_node(settings: ElasticsearchSettings) -> Finding:
    """Nothing else would show a mistake in an address before that node is needed."""
    with closing(SearchClient(settings)) as client:
        try:
            Indices(client, settings, {}).own("gaps")
        except UnavailableError as error:
            return warning(error.cause, "Start that node, or correct [elasticsearch] url.")
    return fine(f"The node at {settings.address} answers")


def _check_rights(client: SearchClient, prefix: str, privileges: list[str]) -> Finding:
    patterns = [f"{prefix}-{kind}-*" for kind in (*KINDS.values(), BILLING)]
    wanted = {"index": [{"names": patterns, "privileges": privileges}]}
    response = client.request("POST", "/_security/user/_has_privileges", wanted)
    if response.status != 200:
        # OpenSearch, or a server with no security. Only reading can be tried without a trace.
        client.request_json("GET", f"/{patterns[0]}/_search?size=0&terminate_after=1")
        return skipped(f"This account's rights on {prefix}-*, beyond searching", "the server does not tell them")
    granted = client.read(response)["index"]
    if lacking := [name for name in privileges if not all(each.get(name) for each in granted.values())]:
        barred = [pattern for pattern, rights in granted.items() if not all(map(rights.get, privileges))]
        where = f"{prefix}-*" if len(barred) == len(granted) else ", ".join(barred)
        return problem(
            f"This account lacks {', '.join(lacking)} on the indices {where}",
            "Ask the server's admin for that, or check [elasticsearch] prefix.",
        )
    return fine(f"This account has {', '.join(privileges)} on the indices {prefix}-*")


def _check_templates(client: SearchClient, prefix: str) -> Finding:
    response = client.request("GET", f"/_index_template/{prefix}-*?filter_path=index_templates.name")
    if response.status == 403:
        return skipped("The index templates", "this account may not see them, and everything works without them")
    templates = () if response.status == 404 else client.read(response).get("index_templates", ())
    if missing := sorted({f"{prefix}-{kind}" for kind in KINDS.values()} - {each["name"] for each in templates}):
        return warning(
            f"With no template {', '.join(missing)}, an index that another program makes gets no mapping",
            "Run `jobledger setup templates`.",
        )
    return fine("The index templates are installed")


def _check_clock(client: SearchClient, prefix: str) -> Finding:
    """The server puts its own time into the name of this index, and then says that it has none of that name."""
    name = quote(f"<{prefix}-clock-{{now{{yyyy.MM.dd.HH.mm.ss}}}}>", safe="")
    before = time.time()
    response = client.request("GET", f"/{name}/_search")
    after = time.time()
    stated = re.search(rb"-clock-([0-9]{4}(?:\.[0-9]{2}){5})", response.body)
    if not stated:
        return skipped("This host's clock against the server's", "the server does not tell its time")
    second = datetime.strptime(stated[1].decode(), "%Y.%m.%d.%H.%M.%S").replace(tzinfo=UTC).timestamp()
    ahead = before - (second + 1)
    skew = max(ahead, second - after)
    if skew <= _MAX_SKEW_SECONDS:
        return fine("This host's clock agrees with the server's")
    cause = f"This host's clock is {skew:,.0f} s {'ahead of' if ahead > 0 else 'behind'} the search server's"
    remedy = "Keep every host's clock with NTP: timedatectl set-ntp true"
    return problem(cause, remedy) if skew > _HARMFUL_SKEW_SECONDS else warning(cause, remedy)
