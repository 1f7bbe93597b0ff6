"""Looks up and registers schemas in a schema registry that speaks Confluent's API."""

import base64
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.http_client import HttpClient, RequestError, UntrustedError, tls_context
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.urls import without_secrets

# Well within the time that a consumer may go without polling, and that a service may take to stop.
_TIMEOUT_SECONDS = 10
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
# A bare 404 could as well come from a wrong path, or from a proxy whose registry is down.
_NO_SUCH_SUBJECT = 40401
_NO_SUCH_SCHEMA = 40403
_QUOTED_LENGTH = 200
_CHECK_THE_URL = "Check that it is running, and [kafka] schema_registry_url."


class _Body(Struct):
    """The members that we use of any response's JSON."""

    id: int | None = None
    schema: str | None = None
    error_code: int | None = None
    message: str | None = None


class _RegistryResponse(NamedTuple):
    """A response with its body decoded."""

    status: int
    body: _Body

    @property
    def is_not_found(self) -> bool:
        return self.status == 404 and self.body.error_code in (_NO_SUCH_SUBJECT, _NO_SUCH_SCHEMA)


class SchemaRegistry:
    """A client of the registry. Each call raises UnavailableError unless the result is definite."""

    def __init__(self, settings: KafkaSettings) -> None:
        assert settings.schema_registry_url
        self._url = settings.schema_registry_url.rstrip("/")
        self._headers = {"accept": f"{_MEDIA_TYPE}, application/json", "content-type": _MEDIA_TYPE}
        self._secrets: list[str] = []
        if (username := settings.schema_registry_username) is not None:
            password = settings.schema_registry_password or ""
            if settings.schema_registry_password_file:
                password = read_secret("schema_registry_password_file", settings.schema_registry_password_file)
            token = base64.b64encode(f"{username}:{password}".encode(errors="surrogateescape")).decode()
            self._headers["authorization"] = f"Basic {token}"
            self._secrets = [token, password]
        is_tls = self._url.lower().startswith("https")
        tls = tls_context(settings.schema_registry_ca_file, "schema_registry_ca_file") if is_tls else None
        self._client = HttpClient(self._url, tls)

    def schema(self, schema_id: int) -> str | None:
        """Return the text of the schema with that id, or None if there is none."""
        response = self._request(f"/schemas/ids/{schema_id}")
        if response.is_not_found:
            return None
        if response.status != 200 or response.body.schema is None:
            raise self._refusal(response, f"read the schema with the id {schema_id}")
        return response.body.schema

    def find(self, subject: str, schema: str) -> int | None:
        """Return the id of that schema under the subject, if it is there. This needs only the right to read."""
        response = self._request(f"/subjects/{quote(subject, safe='')}", schema)
        return None if response.is_not_found else self._id_in(response, f"read the subject {subject}")

    def register(self, subject: str, schema: str) -> int:
        response = self._request(f"/subjects/{quote(subject, safe='')}/versions", schema)
        if response.status in (401, 403):
            raise UnavailableError(
                f"The schema registry at {self._url} lacks our schema for {subject}, and will not let us register it",
                "Run `jobledger setup schemas` with an account that may write that subject.",
            )
        return self._id_in(response, f"register the subject {subject}")

    def _id_in(self, response: _RegistryResponse, action: str) -> int:
        if response.status != 200 or not response.body.id or not 0 < response.body.id < 2**31:
            raise self._refusal(response, action)
        return response.body.id

    def _request(self, path: str, schema: str | None = None) -> _RegistryResponse:
        method, body = ("GET", None) if schema is None else ("POST", msgspec.json.encode({"schema": schema}))
        try:
            response = self._client.request(method, path, self._headers, body, seconds=_TIMEOUT_SECONDS)
        except RequestError as error:
            raise self._unreachable(error) from error
        try:
            return _RegistryResponse(response.status, msgspec.json.decode(response.body, type=_Body))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return _RegistryResponse(response.status, _Body())

    def _refusal(self, response: _RegistryResponse, action: str) -> UnavailableError:
        message = without_secrets(response.body.message or "", self._secrets)
        remedies = {
            401: "Check [kafka] schema_registry_username and schema_registry_password.",
            403: f"Ask its admin to let this account {action}.",
            409: "Ask its admin to set that subject's compatibility to BACKWARD or NONE.",
            422: "Ask its admin whether it is read-only, or has rules of its own for schemas.",
        }
        quoted = f" ({message[:_QUOTED_LENGTH]})" if message else ""
        return UnavailableError(
            f"Cannot {action} in the schema registry at {self._url}: it answered {response.status}{quoted}",
            remedies.get(response.status, _CHECK_THE_URL),
        )

    def _unreachable(self, error: RequestError) -> UnavailableError:
        remedy = _CHECK_THE_URL
        if isinstance(error, UntrustedError):
            remedy = (
                "Name the host in [kafka] schema_registry_url as its certificate does."
                if "mismatch" in str(error)
                else "Set [kafka] schema_registry_ca_file to the authority that signed it."
            )
        return UnavailableError(f"Cannot reach the schema registry at {self._url}: {error}", remedy)
