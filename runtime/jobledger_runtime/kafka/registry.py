"""A schema registry that speaks Confluent's API."""

import base64
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.http_client import HttpClient, RequestError, UntrustedError
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.tls import tls_context
from jobledger_runtime.urls import without_secrets

# Well within the time that a consumer may go without polling, and that a service may take to stop.
_TIMEOUT_SECONDS = 10
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
# A bare 404 could as well come from a wrong path, or from a proxy whose registry is away.
_NO_SUCH_SUBJECT, _NO_SUCH_SCHEMA = 40401, 40403
_QUOTED_LENGTH = 200
_CHECK_THE_URL = "Check that it is running, and [kafka] schema_registry_url."


class _Body(Struct):
    id: int | None = None
    schema: str | None = None
    error_code: int | None = None
    message: str | None = None


class _Answer(NamedTuple):
    status: int
    body: _Body

    @property
    def is_not_found(self) -> bool:
        return self.status == 404 and self.body.error_code in (_NO_SUCH_SUBJECT, _NO_SUCH_SCHEMA)


class SchemaRegistry:
    """Each call raises UnavailableError unless the registry gives a definite answer."""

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
        """None if it has no schema with that id."""
        answer = self._ask(f"/schemas/ids/{schema_id}")
        if answer.is_not_found:
            return None
        if answer.status != 200 or answer.body.schema is None:
            raise self._refusal(answer, f"read the schema with the id {schema_id}")
        return answer.body.schema

    def find(self, subject: str, schema: str) -> int | None:
        """The id of that schema under the subject, if it is there. Takes only the right to read."""
        answer = self._ask(f"/subjects/{quote(subject, safe='')}", schema)
        return None if answer.is_not_found else self._id_in(answer, f"read the subject {subject}")

    def register(self, subject: str, schema: str) -> int:
        answer = self._ask(f"/subjects/{quote(subject, safe='')}/versions", schema)
        if answer.status in (401, 403):
            raise UnavailableError(
                f"The schema registry at {self._url} lacks our schema for {subject}, and will not let us register it",
                "Run `jobledger setup schemas` with an account that may write that subject.",
            )
        return self._id_in(answer, f"register the subject {subject}")

    def _id_in(self, answer: _Answer, deed: str) -> int:
        if answer.status != 200 or not answer.body.id or not 0 < answer.body.id < 2**31:
            raise self._refusal(answer, deed)
        return answer.body.id

    def _ask(self, path: str, schema: str | None = None) -> _Answer:
        method, body = ("GET", None) if schema is None else ("POST", msgspec.json.encode({"schema": schema}))
        try:
            answer = self._client.request(method, path, self._headers, body, seconds=_TIMEOUT_SECONDS)
        except RequestError as error:
            raise self._unreachable(error) from error
        try:
            return _Answer(answer.status, msgspec.json.decode(answer.body, type=_Body))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return _Answer(answer.status, _Body())

    def _refusal(self, answer: _Answer, deed: str) -> UnavailableError:
        said = without_secrets(answer.body.message or "", self._secrets)
        remedies = {
            401: "Check [kafka] schema_registry_username and schema_registry_password.",
            403: f"Ask its admin to let this account {deed}.",
            409: "Ask its admin to set that subject's compatibility to BACKWARD or NONE.",
            422: "Ask its admin whether it is read-only, or has rules of its own for schemas.",
        }
        quoted = f" ({said[:_QUOTED_LENGTH]})" if said else ""
        return UnavailableError(
            f"Cannot {deed} in the schema registry at {self._url}: it answered {answer.status}{quoted}",
            remedies.get(answer.status, _CHECK_THE_URL),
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
