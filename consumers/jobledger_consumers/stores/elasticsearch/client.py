"""Requests to the search server.

Only the client's transport is used, with plain JSON: its own methods send media types that OpenSearch, and servers of
another major version, refuse.
"""

import time
from base64 import b64encode
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from elasticsearch import Elasticsearch, SSLError, TransportError
from elasticsearch.serializer import Serializer

from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.tls import tls_context

JSON = "application/json"
NDJSON = "application/x-ndjson"
_TIMEOUT_SECONDS = 60
_READ_BLOCK = "FORBIDDEN/7/"
_STARTING = ("no_shard_available_action_exception", "illegal_index_shard_state_exception")
_STARTING_SECONDS = 30
_REMEDIES = {
    401: "Check [elasticsearch] username and password, or api_key.",
    403: "Check that this user has the rights in docs/search-privileges.md on the indices that begin with "
    "[elasticsearch] prefix, and that they are not read-only.",
    429: "The server is overloaded or out of disk.",
}


class Answer(NamedTuple):
    status: int
    body: bytes


class _Unparsed(Serializer):
    """Leaves bodies as bytes, which we decode straight into the few fields that we need."""

    mimetype = JSON

    def loads(self, data: bytes) -> bytes:
        return data

    def dumps(self, data: bytes) -> bytes:
        return data


class SearchClient:
    def __init__(self, settings: ElasticsearchSettings) -> None:
        self._url = settings.url
        self._headers = {"accept": JSON} | _authorization(settings)
        parts = urlsplit(settings.url)
        # The client insists on a port.
        netloc = parts.netloc if parts.port else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"
        self._client = Elasticsearch(
            parts._replace(netloc=netloc).geturl(),
            serializers={JSON: _Unparsed(), NDJSON: _Unparsed()},
            **({"ssl_context": tls_context(settings.ca_file)} if parts.scheme == "https" else {}),  # type: ignore[arg-type]
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, method: str, target: str, body: Any = None, media_type: str = JSON) -> Answer:
        """The server's answer, whatever its status. Raises UnavailableError if there is none."""
        if body is not None and not isinstance(body, bytes):
            body = msgspec.json.encode(body)
        headers = self._headers if body is None else self._headers | {"content-type": media_type}
        try:
            # No retries here: a repeated write would conflict with its own first attempt.
            meta, answer = self._client.transport.perform_request(
                method, target, body=body, headers=headers, max_retries=0, request_timeout=_TIMEOUT_SECONDS
            )
        except TransportError as error:
            remedy = (
                "Check [elasticsearch] ca_file, and whether the url should begin with https."
                if isinstance(error, SSLError)
                else "Check that it is running, and [elasticsearch] url."
            )
            raise UnavailableError(
                f"Cannot reach Elasticsearch at {self._url}: {_root_cause(error)}", remedy
            ) from error
        return Answer(meta.status, answer if isinstance(answer, bytes) else str(answer or "").encode())

    def ask_once_started(self, target: str) -> Answer:
        """A GET that needs a shard, which an index lacks for a moment after a consumer has made it."""
        deadline = time.monotonic() + _STARTING_SECONDS
        while True:
            answer = self.ask("GET", target)
            if answer.status < 300 or error_in(answer).get("type") not in _STARTING or time.monotonic() > deadline:
                return answer
            time.sleep(0.2)

    def read(self, answer: Answer, shape: Any = dict[str, Any]) -> Any:
        """A successful answer's body in that shape. Raises UnavailableError for any other answer."""
        if answer.status >= 300:
            raise self.refusal(answer.status, error_in(answer))
        try:
            return msgspec.json.decode(answer.body, type=shape)
        except msgspec.DecodeError as error:
            raise UnavailableError(
                f"The server at {self._url} does not answer as Elasticsearch does: {error}",
                "Check [elasticsearch] url.",
            ) from error

    def refusal(self, status: int, error: dict[str, Any]) -> UnavailableError:
        remedy = _REMEDIES.get(status, "Check [elasticsearch] url, and the state of the server and its indices.")
        if _READ_BLOCK in str(error.get("reason")):
            remedy = "`jobledger prune` does that for a few seconds; if it was killed, run it again."
        return UnavailableError(f"Elasticsearch at {self._url} answered {status}: {describe(error)}", remedy)


def error_in(answer: Answer) -> dict[str, Any]:
    try:
        error = msgspec.json.decode(answer.body)["error"]
    except (msgspec.DecodeError, KeyError, TypeError):
        error = answer.body[:100].decode(errors="replace")
    return error if isinstance(error, dict) else {"reason": error}


def describe(error: dict[str, Any]) -> str:
    words = (error.get("type"), error.get("index"), error.get("reason"))
    return ": ".join(str(word)[:300] for word in words if word) or "no reason given"


def _root_cause(error: TransportError) -> str:
    cause: BaseException = error.errors[-1] if error.errors else error
    while cause.__cause__:
        cause = cause.__cause__
    return (cause.strerror if isinstance(cause, OSError) else None) or str(cause)


def _authorization(settings: ElasticsearchSettings) -> dict[str, str]:
    if settings.username is not None:
        password = read_secret("password_file", settings.password_file) if settings.password_file else settings.password
        return {"authorization": "Basic " + b64encode(f"{settings.username}:{password}".encode()).decode()}
    api_key = read_secret("api_key_file", settings.api_key_file) if settings.api_key_file else settings.api_key
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise SettingsError("The api_key is not one line of ASCII", "Give the key's `encoded` form.")
    return {"authorization": f"ApiKey {api_key}"} if api_key else {}
