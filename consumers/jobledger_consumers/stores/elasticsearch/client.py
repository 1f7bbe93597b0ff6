"""Requests to the search server.

Only the client's transport is used, with plain JSON: its own methods send media types that OpenSearch, and servers of
another major version, refuse.
"""

import gzip
import logging
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import elastic_transport
import msgspec
from elastic_transport import ApiResponseMeta, BaseNode, HttpHeaders, NodeConfig, Serializer
from elastic_transport.client_utils import url_to_node_config
from elasticsearch import Elasticsearch

from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.http_client import (
    ClosedError,
    HttpClient,
    RequestError,
    Response,
    ResponseTooLongError,
    TlsError,
)
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.tls import tls_context
from jobledger_runtime.urls import secrets_in, without_secrets

JSON = "application/json"
NDJSON = "application/x-ndjson"
TOO_LARGE = 413
_TIMEOUT_SECONDS = 60
# One request of a report may add up years of runs.
_AGGREGATION_SECONDS = 300
_LONGEST_ANSWER = 128 * 1024 * 1024
# A connection that is closed on a smaller request is not put down to its size.
_LEAST_LIMIT_BYTES = 32 * 1024
_ATTEMPTS = 3
_GZIP_MAGIC = b"\x1f\x8b"
_READ_BLOCK = "FORBIDDEN/7/"
SHARD_NOT_READY = ("no_shard_available_action_exception", "illegal_index_shard_state_exception")
_STARTING_SECONDS = 30
_REMEDIES = {
    401: "Check [elasticsearch] username and password, or api_key.",
    403: "Check that this user has the rights in docs/reference/search-privileges.md on the indices that begin with "
    "[elasticsearch] prefix, and that they are not read-only.",
    TOO_LARGE: "Raise the limit on a request's size in the proxy, such as nginx's client_max_body_size.",
    429: "The server is overloaded or out of disk.",
}

Member = TypeVar("Member")
Found = TypeVar("Found")

# The transport warns of each failed request; our own line says what matters.
logging.getLogger("elastic_transport").setLevel(logging.CRITICAL)


class TooLargeError(UnavailableError):
    """The request or its answer is too large. A smaller one may pass."""


class AnswerLimitError(TooLargeError):
    """It is the answer that is too large."""


class WrongAnswerError(UnavailableError):
    """The answer claims success, but is not what a search server would give."""


class _Unparsed(Serializer):
    """Leaves bodies as bytes, which we decode straight into the few fields that we need."""

    mimetype = JSON

    def loads(self, data: bytes) -> bytes:
        return data

    def dumps(self, data: bytes) -> bytes:
        return data


class _NodeResponse(NamedTuple):
    meta: ApiResponseMeta
    body: bytes


class _Node(BaseNode):
    """A server, for the transport, whose own nodes have no deadline for a whole request."""

    def __init__(self, config: NodeConfig) -> None:
        super().__init__(config)
        self._http = HttpClient(self.base_url, config.ssl_context, _LONGEST_ANSWER)

    def close(self) -> None:
        self._http.close()

    def perform_request(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: HttpHeaders | None = None,
        request_timeout: Any = _TIMEOUT_SECONDS,
    ) -> Any:
        started = time.monotonic()
        try:
            answer = self._http.request(method, target, dict(headers or {}), body, seconds=request_timeout)
        except ResponseTooLongError:
            raise
        except RequestError as error:
            # By this class the transport knows that the node has failed.
            raise elastic_transport.ConnectionError(str(error)) from error
        # Without the headers, or the transport would parse a proxy's error page by its media type.
        meta = ApiResponseMeta(answer.status, "1.1", HttpHeaders(), time.monotonic() - started, self.config)
        return _NodeResponse(meta, answer.body)


class SearchClient:
    def __init__(self, settings: ElasticsearchSettings) -> None:
        self._url = settings.url
        self._small_target = f"/_resolve/index/{settings.prefix}-gaps-*"
        login = _authorization(settings)
        self._headers = {"accept": JSON, "user-agent": "jobledger"} | login
        self._secrets = secrets_in("", login.values())
        node = url_to_node_config(settings.url, use_default_ports_for_scheme=True)
        self._transport = Elasticsearch(
            [node.replace(ssl_context=tls_context(settings.ca_file)) if node.scheme == "https" else node],
            node_class=_Node,
            serializers={JSON: _Unparsed(), NDJSON: _Unparsed()},
            meta_header=False,
        ).transport

    def close(self) -> None:
        self._transport.close()

    def ask(self, method: str, target: str, body: Any = None, media_type: str = JSON) -> Response:
        """The server's answer, whatever its status. Raises TooLargeError, or UnavailableError if there is none."""
        seconds = _AGGREGATION_SECONDS if isinstance(body, dict) and "aggs" in body else _TIMEOUT_SECONDS
        headers = self._headers
        if body is not None:
            body = _encoded(body)
            encoding = {"content-encoding": "gzip"} if body.startswith(_GZIP_MAGIC) else {}
            headers = headers | {"content-type": media_type} | encoding
        try:
            answer = self._request(method, target, headers, body, seconds)
        except RequestError as error:
            remedy = (
                "Check [elasticsearch] ca_file, and whether the url should begin with https."
                if isinstance(error, TlsError)
                else "Check that it is running, and [elasticsearch] url."
            )
            kind = AnswerLimitError if isinstance(error, ResponseTooLongError) else UnavailableError
            raise kind(f"Cannot reach Elasticsearch at {self._url}: {error}", remedy) from error
        if answer.status == TOO_LARGE:
            cause = f"Elasticsearch at {self._url}, or a proxy, refuses a request of {len(body or b''):,} bytes"
            raise TooLargeError(cause, _REMEDIES[TOO_LARGE])
        if answer.status >= 300:
            # A proxy's error page may repeat the request.
            said = without_secrets(answer.body.decode(errors="replace"), self._secrets)
            return answer._replace(body=said.encode())
        return answer

    def ask_once_started(self, target: str) -> Response:
        """A GET that needs a shard, which an index lacks for a moment after a consumer has made it."""
        deadline = time.monotonic() + _STARTING_SECONDS
        while True:
            answer = self.ask("GET", target)
            is_ready = answer.status < 300 or error_in(answer).get("type") not in SHARD_NOT_READY
            if is_ready or time.monotonic() > deadline:
                return answer
            time.sleep(0.2)

    def read(self, answer: Response, shape: Any = dict[str, Any]) -> Any:
        """A successful answer's body in that shape. Raises UnavailableError for any other answer."""
        if answer.status >= 300:
            raise self.refusal(answer.status, error_in(answer))
        with self.checking_shape():
            return msgspec.json.decode(answer.body, type=shape)

    @contextmanager
    def checking_shape(self) -> Iterator[None]:
        """Around code that picks an answer apart: what it does not find there raises WrongAnswerError."""
        try:
            yield
        except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self.wrong_answer(f"it lacks {error}" if isinstance(error, KeyError) else str(error)) from error

    def wrong_answer(self, cause: str) -> WrongAnswerError:
        return WrongAnswerError(
            f"The server at {self._url} does not answer as Elasticsearch does: {cause[:300]}",
            "Check [elasticsearch] url, and any proxy before the server.",
        )

    def refusal(self, status: int, error: dict[str, Any]) -> UnavailableError:
        remedy = _REMEDIES.get(status, "Check [elasticsearch] url, and the state of the server and its indices.")
        if _READ_BLOCK in str(error.get("reason")):
            remedy = "If an earlier release's `jobledger prune` was killed and left this block, run `prune` again."
        return UnavailableError(f"Elasticsearch at {self._url} answered {status}: {describe(error)}", remedy)

    def _request(
        self, method: str, target: str, headers: dict[str, str], body: bytes | None, seconds: float
    ) -> Response:
        """Some proxies refuse a large request by closing the connection, which is given here as the status 413.

        A server that stops closes it too. So it must happen several times, while small requests are answered.
        """
        if len(body or b"") < _LEAST_LIMIT_BYTES:
            return self._send(method, target, headers, body, seconds)
        for _ in range(_ATTEMPTS):
            with suppress(ClosedError):
                return self._send(method, target, headers, body, seconds)
            self.read(self.ask("GET", self._small_target))
        return Response(TOO_LARGE, b"", {})

    def _send(self, method: str, target: str, headers: dict[str, str], body: bytes | None, seconds: float) -> Response:
        """One request. Raises RequestError."""
        try:
            # No retries here: each would have a deadline of its own, and only the caller knows what may be repeated.
            meta, answer = self._transport.perform_request(
                method, target, body=body, headers=headers, max_retries=0, request_timeout=seconds
            )
        except elastic_transport.ConnectionError as error:
            raise error.__cause__ or error from None
        return Response(meta.status, answer, {})


def compressed(body: Any) -> bytes:
    """A body for `ask`, as the last resort for one that is too large and cannot be divided."""
    return gzip.compress(_encoded(body))


def in_parts(
    members: Sequence[Member], ask: Callable[[Sequence[Member]], Iterable[Found]], most: int | None = None
) -> Iterator[Found]:
    """What `ask` gives for all of them, in parts of at most that many, which are halved while they are too large."""
    start, size = 0, most or len(members)
    while part := members[start : start + size]:
        try:
            yield from ask(part)
            start += len(part)
        except TooLargeError:
            if len(part) == 1:
                raise
            size = len(part) // 2


def retried(ask: Callable[[], Found]) -> Found:
    """What `ask` gives, trying again a few times after a wrong answer, which a command that runs once would not."""
    for attempt in range(1, _ATTEMPTS):
        with suppress(WrongAnswerError):
            return ask()
        time.sleep(attempt / 5)
    return ask()


def error_in(answer: Response) -> dict[str, Any]:
    try:
        error = msgspec.json.decode(answer.body)["error"]
    except (msgspec.DecodeError, UnicodeError, KeyError, TypeError, RecursionError):
        error = answer.body[:100].decode(errors="replace")
    return error if isinstance(error, dict) else {"reason": error}


def describe(error: dict[str, Any]) -> str:
    words = (error.get("type"), error.get("index"), error.get("reason"))
    return ": ".join(str(word)[:300] for word in words if word) or "no reason given"


def _encoded(body: Any) -> bytes:
    return body if isinstance(body, bytes) else msgspec.json.encode(body)


def _authorization(settings: ElasticsearchSettings) -> dict[str, str]:
    if settings.username is not None:
        password = read_secret("password_file", settings.password_file) if settings.password_file else settings.password
        return {"authorization": "Basic " + b64encode(f"{settings.username}:{password}".encode()).decode()}
    api_key = read_secret("api_key_file", settings.api_key_file) if settings.api_key_file else settings.api_key
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise SettingsError("The api_key is not one line of ASCII", "Give the key's `encoded` form.")
    return {"authorization": f"ApiKey {api_key}"} if api_key else {}
