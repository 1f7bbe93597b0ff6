"""The client that sends requests to the search server, and turns its failures into our errors.

Only the transport of the `elasticsearch` package is used, with plain JSON: the package's own methods send media types
that OpenSearch, and servers of another major version, refuse.
"""

import gzip
import logging
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from elastic_transport import (
    ApiResponseMeta,
    BaseNode,
    HttpHeaders,
    NodeConfig,
    Serializer,
    Transport,
    TransportApiResponse,
)
from elastic_transport.client_utils import url_to_node_config
from elasticsearch import Elasticsearch

from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime import http_client
from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.http_client import ClosedError, RequestError, Response, ResponseTooLongError
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.urls import secrets_in, without_secrets

_log = logging.getLogger(__name__)

JSON = "application/json"
NDJSON = "application/x-ndjson"
TOO_LARGE = 413
_TIMEOUT_SECONDS = 60
# One request of a report may add up years of runs.
_AGGREGATION_SECONDS = 300
_MERGE_SECONDS = 4 * 3600
# For a node to show that it is there, while another is left to try.
_PROBE_SECONDS = 5
# From a node that has lost its cluster, or from a proxy that has lost its node.
_NODE_FAILURES = (502, 503, 504)
_MAX_RESPONSE_BYTES = 128 * 1024 * 1024
# A connection that is closed on a smaller request is not put down to its size.
_MIN_PROXY_LIMIT_BYTES = 32 * 1024
_ATTEMPTS = 3
# How long an index may lack a shard: because it is being made or deleted, or until a replica has taken over.
SHARD_SECONDS = 10
_GZIP_MAGIC = b"\x1f\x8b"
_READ_BLOCK = "FORBIDDEN/7/"
_SHARD_NOT_READY = (
    "no_shard_available_action_exception",
    "illegal_index_shard_state_exception",
    # That of a search, which often names no cause.
    "search_phase_execution_exception",
)
_REMEDIES = {
    401: "Check [elasticsearch] username and password, or api_key.",
    403: "Check that this user has the rights in docs/reference/search-privileges.md on the indices that begin with "
    "[elasticsearch] prefix, and that they are not read-only.",
    TOO_LARGE: "Raise the limit on a request's size in the proxy, such as nginx's client_max_body_size.",
    429: "The server is overloaded or out of disk.",
}

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# The transport warns of each failed request; our own line says what matters.
logging.getLogger("elastic_transport").setLevel(logging.CRITICAL)


class TooLargeError(UnavailableError):
    """The request or its response is too large. A smaller one may pass."""


class ResponseLimitError(TooLargeError):
    """It is the response that is too large."""


class BadResponseError(UnavailableError):
    """The response claims success, but is not what a search server would give."""


class _BytesSerializer(Serializer):
    """Leaves bodies as bytes, which we decode straight into the few fields that we need."""

    mimetype = JSON

    def loads(self, data: bytes) -> bytes:
        return data

    def dumps(self, data: bytes) -> bytes:
        return data


class _Node(BaseNode):
    """Makes the transport use our HTTP client. Its own nodes have no deadline for a whole request."""

    def __init__(self, config: NodeConfig) -> None:
        super().__init__(config)
        self._http = http_client.HttpClient(self.base_url, config.ssl_context, _MAX_RESPONSE_BYTES)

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
        response = self._http.request(method, target, dict(headers or {}), body, seconds=request_timeout)
        # Without the headers, or the transport would parse a proxy's error page by its media type.
        meta = ApiResponseMeta(response.status, "1.1", HttpHeaders(), time.monotonic() - started, self.config)
        return TransportApiResponse(meta, response.body)


class _Request(NamedTuple):
    """A request that is ready to be sent to any node."""

    method: str
    target: str
    headers: dict[str, str]
    body: bytes | None
    seconds: float


class SearchClient:
    """Sends requests to one node of a cluster, and turns to another when that fails. Several threads may share it.

    The transport's own pool would keep coming back to a node that hangs, and wait out a whole timeout each time.
    """

    def __init__(self, settings: ElasticsearchSettings, section: str = "elasticsearch") -> None:
        """Errors send people to that section of the settings."""
        self._url = settings.address
        self._section = section
        login = _authorization(settings)
        self._headers = {"accept": JSON, "user-agent": "jobledger"} | login
        self._secrets = secrets_in("", login.values())
        self._probe = _Request(
            "GET", f"/_resolve/index/{settings.prefix}-gaps-*", self._headers, None, _TIMEOUT_SECONDS
        )
        self._transports = {url: _transport_to(url, settings.ca_file) for url in settings.urls}
        # The node that gave the last answer.
        self._in_use: str | None = None

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def request(self, method: str, target: str, body: Any = None, media_type: str = JSON) -> Response:
        """Returns the response, whatever its status. Raises TooLargeError, or UnavailableError if there is none."""
        seconds = _AGGREGATION_SECONDS if isinstance(body, dict) and "aggs" in body else _TIMEOUT_SECONDS
        seconds = _MERGE_SECONDS if "/_forcemerge" in target else seconds
        headers = self._headers
        if body is not None:
            body = _encoded(body)
            encoding = {"content-encoding": "gzip"} if body.startswith(_GZIP_MAGIC) else {}
            headers = headers | {"content-type": media_type} | encoding
        send = partial(self._send_to_any, _Request(method, target, headers, body, seconds))
        is_search = target.partition("?")[0].endswith(("/_search", "/_count"))
        try:
            response = when_shards_ready(send, _server_errors, SHARD_SECONDS) if is_search else send()
        except RequestError as error:
            kind = ResponseLimitError if isinstance(error, ResponseTooLongError) else UnavailableError
            raise kind(f"Cannot reach Elasticsearch at {self._url}: {error}", error.remedy(self._section)) from error
        if response.status == TOO_LARGE:
            cause = f"Elasticsearch at {self._url}, or a proxy, refuses a request of {len(body or b''):,} bytes"
            raise TooLargeError(cause, _REMEDIES[TOO_LARGE])
        if response.status >= 300:
            # A proxy's error page may repeat the request.
            text = without_secrets(response.body.decode(errors="replace"), self._secrets)
            return response._replace(body=text.encode())
        return response

    def request_json(self, method: str, target: str, body: Any = None) -> Any:
        """Sends a request that must succeed, and returns the decoded body of its response."""
        return self.read(self.request(method, target, body))

    def read(self, response: Response, shape: Any = dict[str, Any], member: str | None = None) -> Any:
        """Decodes a successful response, or that member of it, into that type. Raises UnavailableError otherwise."""
        if response.status >= 300:
            raise self.refusal(response.status, error_in(response))
        with self.checking_shape():
            text = msgspec.json.decode(response.body, type=dict[str, msgspec.Raw])[member] if member else response.body
            return msgspec.json.decode(text, type=shape)

    @contextmanager
    def checking_shape(self) -> Iterator[None]:
        """Wraps code that picks a response apart, so that a missing or mistyped part raises BadResponseError."""
        try:
            yield
        except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self.bad_response(f"it lacks {error}" if isinstance(error, KeyError) else str(error)) from error

    def bad_response(self, cause: str) -> BadResponseError:
        return BadResponseError(
            f"The server at {self._url} does not answer as Elasticsearch does: {cause[:300]}",
            f"Check [{self._section}] url, and any proxy before the server.",
        )

    def refusal(self, status: int, error: dict[str, Any]) -> UnavailableError:
        """Returns the error to raise for a status and error object that the server gave."""
        remedy = _REMEDIES.get(status, "Check [elasticsearch] url, and the state of the server and its indices.")
        if status == 403 and self._section != "elasticsearch":
            remedy = "Check that the user in [elasticsearch] may read these indices."
        remedy = remedy.replace("[elasticsearch]", f"[{self._section}]")
        if _READ_BLOCK in str(error.get("reason")):
            remedy = "If an earlier release's `jobledger prune` was killed and left this block, run `prune` again."
        return UnavailableError(f"Elasticsearch at {self._url} answered {status}: {describe(error)}", remedy)

    def _send_to_any(self, request: _Request) -> Response:
        """Tries each node once. If all fail, a response says more than an error: its shards may be about to start."""
        in_use = self._in_use
        urls = sorted(self._transports, key=lambda url: url != in_use)
        # A late deletion of an index could take new writes with it, and a scroll that is asked again skips a page.
        may_repeat = request.method != "DELETE" and not request.target.startswith("/_search/scroll")
        errors: dict[str, RequestError] = {}
        response = None
        for url in urls:
            is_sent = False
            try:
                if url != in_use and (url != urls[-1] or response):
                    self._perform(url, self._probe._replace(seconds=_PROBE_SECONDS))
                is_sent = True
                response = self._send(url, request)
            except ResponseTooLongError:
                raise
            except RequestError as error:
                errors[url] = error
            else:
                self._in_use = url
                if response.status not in _NODE_FAILURES:
                    for lost, cause in errors.items():
                        _log.warning("Using Elasticsearch at %s, in place of %s: %s", url, lost, cause)
                    return response
            if is_sent and not may_repeat:
                break
        if response:
            return response
        self._in_use = None
        raise errors.popitem()[1]

    def _send(self, url: str, request: _Request) -> Response:
        """Sends a request, and gives the status 413 if a proxy refuses its size by closing the connection.

        A server that stops closes it too. So it must happen several times, while small requests are answered.
        """
        for _ in range(_ATTEMPTS):
            try:
                return self._perform(url, request)
            except ClosedError:
                if len(request.body or b"") < _MIN_PROXY_LIMIT_BYTES:
                    raise
            if (probed := self._perform(url, self._probe)).status >= 300:
                return probed
        return Response(TOO_LARGE, b"", {})

    def _perform(self, url: str, request: _Request) -> Response:
        method, target, headers, body, seconds = request
        # No retries there: each would have a deadline of its own, and only we know what may be repeated.
        meta, content = self._transports[url].perform_request(
            method, target, body=body, headers=headers, max_retries=0, request_timeout=seconds
        )
        return Response(meta.status, content, {})


def compressed(body: Any) -> bytes:
    """Compresses a request's body, as the last resort for one that is too large and cannot be divided."""
    return gzip.compress(_encoded(body))


def in_accepted_parts(
    items: Sequence[_Item], request: Callable[[Sequence[_Item]], Iterable[_Result]], max_size: int | None = None
) -> Iterator[_Result]:
    """Yields what `request` gives for all the items, in parts that are halved for as long as they are too large."""
    start = 0
    size = max_size or len(items)
    while part := items[start : start + size]:
        try:
            yield from request(part)
            start += len(part)
        except TooLargeError:
            if len(part) == 1:
                raise
            size = len(part) // 2


def with_retries(request: Callable[[], _Result]) -> _Result:
    """Tries a request a few times while its response is bad. A command that runs once has no other retry."""
    for attempt in range(1, _ATTEMPTS):
        with suppress(BadResponseError):
            return request()
        time.sleep(attempt / 5)
    return request()


def when_shards_ready(
    request: Callable[[], _Result], errors_in: Callable[[_Result], Iterable[dict[str, Any]]], seconds: float
) -> _Result:
    """Repeats a request for at most that long, while an index lacks its shards because it is being made or deleted."""
    deadline = time.monotonic() + seconds
    while True:
        result = request()
        if time.monotonic() > deadline or not any(error.get("type") in _SHARD_NOT_READY for error in errors_in(result)):
            return result
        time.sleep(0.2)


def error_in(response: Response) -> dict[str, Any]:
    """Returns the error object of a failed response. Any other body becomes the `reason` of one."""
    try:
        error = msgspec.json.decode(response.body)["error"]
    except (msgspec.DecodeError, UnicodeError, KeyError, TypeError, RecursionError):
        error = response.body[:100].decode(errors="replace")
    return error if isinstance(error, dict) else {"reason": error}


def describe(error: dict[str, Any]) -> str:
    """Puts the server's error object into one short line."""
    parts = (error.get("type"), error.get("index"), error.get("reason"))
    return ": ".join(str(part)[:300] for part in parts if part) or "no reason given"


def _transport_to(url: str, ca_file: Path | None) -> Transport:
    node = url_to_node_config(url, use_default_ports_for_scheme=True)
    if node.scheme == "https":
        node = node.replace(ssl_context=http_client.tls_context(ca_file))
    serializers = dict.fromkeys((JSON, NDJSON), _BytesSerializer())
    return Elasticsearch([node], node_class=_Node, serializers=serializers, meta_header=False).transport


def _server_errors(response: Response) -> list[dict[str, Any]]:
    return [error_in(response)] if response.status >= 500 else []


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
