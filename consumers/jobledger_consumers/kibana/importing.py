"""This module sends requests, such as the import of saved objects, to Kibana or OpenSearch Dashboards."""

from collections.abc import Sequence
from contextlib import closing
from http.client import responses
from typing import Any, TypeVar

import msgspec
import urllib3
from msgspec import Struct, field

from jobledger_consumers.kibana.saved_objects import SavedObject, as_ndjson
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import JobledgerError, SettingsError, UnavailableError
from jobledger_runtime.http_client import HttpClient, RequestError, Response, tls_context
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.urls import bare_url, secrets_in, without_secrets

_TIMEOUT_SECONDS = 120
_CHECK_URL = "Check [kibana] url: it is the address up to /app/, with any base path."
_REMEDIES = {
    401: "Check [kibana] username and password, or api_key; without them, those of [elasticsearch] are used.",
    403: "Let this user manage saved objects and data views there, or give [kibana] another.",
    404: "Check [kibana] url, which is the address up to /app/, and that the space exists.",
    503: "It may still be starting; try again.",
}

Decoded = TypeVar("Decoded")


class _ImportFailure(Struct):
    """A saved object that Kibana did not import."""

    id: str = ""
    error: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.id}: {str(self.error.get('message') or self.error.get('type'))[:300]}"


class _ImportResponse(Struct, rename="camel"):
    """Kibana's response to an import."""

    success: bool
    success_count: int = 0
    errors: list[_ImportFailure] = field(default_factory=list)


def address_of(kibana: KibanaSettings) -> str:
    return kibana.url.rstrip("/") + ("" if kibana.space in (None, "default") else f"/s/{kibana.space}")


def import_objects(objects: Sequence[SavedObject], kibana: KibanaSettings, search: ElasticsearchSettings) -> None:
    """Imports the objects over any earlier copies, and raises unless Kibana accepted them all."""
    form = urllib3.encode_multipart_formdata({"file": ("jobledger.ndjson", as_ndjson(objects), "application/ndjson")})
    path = "/api/saved_objects/_import?overwrite=true"
    imported = post(kibana, search, path, form, _ImportResponse, _TIMEOUT_SECONDS)
    if not imported.success or imported.success_count != len(objects):
        first = f"; {imported.errors[0]}" if imported.errors else ""
        raise JobledgerError(
            f"Kibana at {address_of(kibana)} took {imported.success_count} of {len(objects)} saved objects{first}",
            "Its log may say more; docs/guides/kibana.md names the versions that they are meant for.",
        )


def post(
    kibana: KibanaSettings,
    search: ElasticsearchSettings,
    path: str,
    content: tuple[bytes, str],
    response_type: type[Decoded],
    seconds: float,
) -> Decoded:
    """Sends a body with its media type, and decodes the response. Raises UnavailableError if that fails."""
    login = _authorization_of(kibana if kibana.has_credentials() else search)
    body, media_type = content
    headers = {"kbn-xsrf": "true", "osd-xsrf": "true", "content-type": media_type} | login
    if kibana.tenant:
        headers["securitytenant"] = kibana.tenant
    try:
        with closing(HttpClient(address_of(kibana), tls_context(kibana.ca_file))) as client:
            response = client.request("POST", path, headers, body, seconds=seconds)
    except RequestError as error:
        raise UnavailableError(f"Cannot reach Kibana at {kibana.url}: {error}", error.remedy("kibana")) from error
    if response.status != 200:
        reason = without_secrets(_error_message(response), secrets_in("", login.values()))[:300]
        raise UnavailableError(
            f"Kibana at {address_of(kibana)} answered {response.status}: {reason}",
            _REMEDIES.get(response.status, _CHECK_URL),
        )
    try:
        return msgspec.json.decode(response.body, type=response_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UnavailableError(f"The server at {kibana.url} does not answer as Kibana does", _CHECK_URL) from error


def _error_message(response: Response) -> str:
    if elsewhere := response.headers.get("location"):
        return f"a redirect to {bare_url(elsewhere)}"
    try:
        return str(msgspec.json.decode(response.body)["message"])
    except (msgspec.DecodeError, UnicodeError, RecursionError, KeyError, TypeError):
        return responses.get(response.status, "no reason given")


def _authorization_of(given: KibanaSettings | ElasticsearchSettings) -> dict[str, str]:
    secret_file = given.password_file or given.api_key_file
    key = "api_key" if given.username is None else "password"
    secret = read_secret(f"{key}_file", secret_file) if secret_file else given.password or given.api_key or ""
    if given.username is not None:
        return urllib3.make_headers(basic_auth=f"{given.username}:{secret}", basic_auth_encoding="utf-8")
    if not (secret.isascii() and secret.isprintable()):
        raise SettingsError("The api_key for Kibana is not one line of ASCII", "Give the key's `encoded` form.")
    return {"authorization": f"ApiKey {secret}"} if secret else {}
