"""Sending the saved objects to Kibana or OpenSearch Dashboards."""

from collections.abc import Sequence
from typing import Any

import msgspec
import urllib3
from msgspec import Struct, field

from jobledger_consumers.dashboards.saved_objects import SavedObject, as_ndjson
from jobledger_consumers.dashboards.settings import KibanaSettings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import JobledgerError, SettingsError, UnavailableError
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.tls import tls_context

_TIMEOUT = urllib3.Timeout(connect=20, read=120)
CHECK_URL = "Check [kibana] url: it is the address up to /app/, with any base path."
REMEDIES = {
    401: "Check [kibana] username and password, or api_key; without them, those of [elasticsearch] are used.",
    403: "Let this user manage saved objects and data views there, or give [kibana] another.",
    404: "Check [kibana] url, which is the address up to /app/, and that the space exists.",
    503: "It may still be starting; try again.",
}


class _Refused(Struct):
    id: str = ""
    error: dict[str, Any] = field(default_factory=dict)


class _Imported(Struct, rename="camel"):
    success: bool
    success_count: int = 0
    errors: list[_Refused] = field(default_factory=list)


def address_of(kibana: KibanaSettings) -> str:
    return kibana.url.rstrip("/") + ("" if kibana.space in (None, "default") else f"/s/{kibana.space}")


def import_objects(objects: Sequence[SavedObject], kibana: KibanaSettings, search: ElasticsearchSettings) -> None:
    """It replaces earlier copies, and raises unless every object was taken."""
    headers = {"kbn-xsrf": "true", "osd-xsrf": "true"} | authorization_of(
        kibana if kibana.has_credentials() else search
    )
    if kibana.tenant:
        headers["securitytenant"] = kibana.tenant
    answer, server = _post(as_ndjson(objects), headers, kibana), f"Kibana at {address_of(kibana)}"
    if answer.status != 200:
        raise UnavailableError(
            f"{server} answered {answer.status}: {reason_in(answer)}", REMEDIES.get(answer.status, CHECK_URL)
        )
    try:
        imported = msgspec.json.decode(answer.data, type=_Imported)
    except msgspec.DecodeError as error:
        raise UnavailableError(f"The server at {kibana.url} does not answer as Kibana does", CHECK_URL) from error
    if not imported.success or imported.success_count != len(objects):
        first = "".join(
            f"; {each.id}: {str(each.error.get('message') or each.error.get('type'))[:300]}"
            for each in imported.errors[:1]
        )
        raise JobledgerError(
            f"{server} took {imported.success_count} of {len(objects)} saved objects{first}",
            "Its log may say more; docs/kibana.md names the versions that they are meant for.",
        )


def _post(ndjson: str, headers: dict[str, str], kibana: KibanaSettings) -> urllib3.BaseHTTPResponse:
    try:
        # With no retries it follows no redirect either, which could take the password elsewhere.
        with urllib3.PoolManager(ssl_context=tls_context(kibana.ca_file), timeout=_TIMEOUT, retries=False) as pool:
            return pool.request(
                "POST",
                f"{address_of(kibana)}/api/saved_objects/_import?overwrite=true",
                fields={"file": ("jobledger.ndjson", ndjson, "application/ndjson")},
                headers=headers,
            )
    except urllib3.exceptions.HTTPError as error:
        cause = getattr(error.__cause__, "strerror", None) or error
        remedy = (
            "Check [kibana] ca_file, and whether the url should begin with https."
            if isinstance(error, urllib3.exceptions.SSLError)
            else "Check that it is running, and [kibana] url."
        )
        raise UnavailableError(f"Cannot reach Kibana at {kibana.url}: {cause}", remedy) from error


def reason_in(answer: urllib3.BaseHTTPResponse) -> str:
    if elsewhere := answer.get_redirect_location():
        return f"a redirect to {elsewhere.partition('?')[0][:300]}"
    try:
        return str(msgspec.json.decode(answer.data)["message"])[:300]
    except (msgspec.DecodeError, UnicodeError, KeyError, TypeError):
        return answer.reason or "no reason given"


def authorization_of(given: KibanaSettings | ElasticsearchSettings) -> dict[str, str]:
    secret_file = given.password_file or given.api_key_file
    key = "api_key" if given.username is None else "password"
    secret = read_secret(f"{key}_file", secret_file) if secret_file else given.password or given.api_key or ""
    if given.username is not None:
        return urllib3.make_headers(basic_auth=f"{given.username}:{secret}", basic_auth_encoding="utf-8")
    if not (secret.isascii() and secret.isprintable()):
        raise SettingsError("The api_key for Kibana is not one line of ASCII", "Give the key's `encoded` form.")
    return {"authorization": f"ApiKey {secret}"} if secret else {}
