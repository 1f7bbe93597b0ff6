"""No server can hold a request past its deadline, or have a URL's secrets printed."""

import socket
import threading
from contextlib import closing
from itertools import chain, repeat

import pytest

from jobledger_consumers.kibana import checks as kibana_checks
from jobledger_consumers.kibana import importing
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.notify.checks import send_test_message
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.elasticsearch import client
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_runtime import http_client
from jobledger_runtime.checks import metrics_address
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.http_client import HttpClient, RequestError
from jobledger_runtime.kafka import registry
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.service.health import HEALTH
from tests.servers.machine import wait_for
from tests.support.gateway import OK, RawServer, slowly
from tests.support.receiver import SECRET

ENDLESS = {
    "status line": lambda _: slowly(b"HTTP/1.1"),
    "headers": lambda _: slowly(OK + b"x-slow:"),
    "body": lambda _: slowly(OK + b"content-length: 100000\r\n\r\n"),
    "body of no length": lambda _: slowly(OK + b"\r\n{}"),
    "fast body": lambda _: chain([OK + b"\r\n"], repeat(b" " * 65536)),
    "100": lambda _: repeat(b"HTTP/1.1 100 Continue\r\n\r\n"),
    "102": lambda _: repeat(b"HTTP/1.1 102 Processing\r\n\r\n"),
}


def webhook(url, **more):
    return WebhookSettings("portal", url, secret=SECRET, **more)


@pytest.mark.parametrize("part", ENDLESS)
def test_an_answer_that_never_ends_is_given_up_and_leaves_no_thread(part):
    with closing(RawServer(ENDLESS[part])) as server:
        before = set(threading.enumerate())
        with pytest.raises(RequestError, match=r"answer in 0\.3 s|longer than 16 MiB|not HTTP"):
            HttpClient(server.url, None).request("GET", "/", {}, seconds=0.3)
        wait_for(lambda: set(threading.enumerate()) <= before, "the end of both sides' threads")


def test_the_deadline_covers_the_lookup_and_nothing_is_sent_after_it(monkeypatch):
    answered, look_up = threading.Event(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *query: answered.wait() and look_up(*query))
    with closing(RawServer(lambda _: [OK + b"\r\n"])) as server:
        before = set(threading.enumerate())
        with pytest.raises(RequestError, match=r"no answer in 0\.1 s"):
            HttpClient(server.url, None).request("POST", "/", {}, b"late", seconds=0.1)
        answered.set()
        wait_for(lambda: set(threading.enumerate()) <= before, "the end of the request's thread")
        assert server.asked == []


def test_a_service_that_is_stopping_does_not_wait_for_the_deadline(monkeypatch):
    monkeypatch.setattr(http_client, "_STOP_SECONDS", 0)
    stop = lambda _: monkeypatch.setattr(HEALTH, "is_stopping", True) or slowly(OK)  # noqa: E731
    with closing(RawServer(stop)) as server, pytest.raises(RequestError, match="before the service stopped"):
        HttpClient(server.url, None).request("GET", "/", {}, seconds=3600)


def test_every_kind_of_request_has_a_deadline(monkeypatch):
    for module in (client, registry, importing, kibana_checks, metrics_address):
        monkeypatch.setattr(module, "_TIMEOUT_SECONDS", 0.1)
    with closing(RawServer(ENDLESS["headers"])) as server:
        search, kibana = ElasticsearchSettings(server.url), KibanaSettings(server.url)
        for ask in (
            ElasticsearchStore(search, {}).require_reachable,
            lambda: registry.SchemaRegistry(KafkaSettings("unused", schema_registry_url=server.url)).schema(1),
            lambda: importing.import_objects([], kibana, search),
            lambda: list(kibana_checks.check_kibana(kibana, search)),
        ):
            with pytest.raises(UnavailableError, match=r"Cannot reach .*: no answer in 0\.1 s"):
                ask()
        assert send_test_message(webhook(server.url, timeout_seconds=0.1)).problem == "no answer in 0.1 s"
        (finding,) = metrics_address.check_address(server.url.removeprefix("http://"), "consume")
        assert "held by another program" in finding.text


def test_adding_up_may_take_longer_than_other_requests(monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 0.05)
    with closing(RawServer(lambda _: [threading.Event().wait(0.2) or OK + b"\r\n{}"])) as server:
        assert client.SearchClient(ElasticsearchSettings(server.url)).request("POST", "/", {"aggs": {}}).body == b"{}"


def test_interim_answers_before_a_200_are_success():
    interim = b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Wait\r\n\r\n"
    with closing(RawServer(lambda _: [interim, OK + b"content-length: 2\r\n\r\n{}"])) as server:
        assert send_test_message(webhook(server.url)) is None
        assert HttpClient(server.url, None).request("GET", "/", {}, seconds=30)[:2] == (200, b"{}")


def test_a_webhook_s_status_counts_though_the_rest_of_its_answer_is_given_up(caplog):
    with closing(RawServer(lambda target: slowly(b"HTTP/1.1 %b -\r\n\r\n" % target[1:].encode()))) as server:
        assert send_test_message(webhook(f"{server.url}/200", timeout_seconds=0.5)) is None
        assert "answered 200, and the rest is given up: no whole answer in 0.5 s" in caplog.text
        failure = send_test_message(webhook(f"{server.url}/500", timeout_seconds=0.5))
        assert failure.problem == "it answered 500: no whole answer in 0.5 s"


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 404 -\r\n\r\n", OK + b"transfer-encoding: chunked\r\n\r\n"])
def test_no_command_prints_a_query_though_the_server_repeats_it(jobledger, start):
    with closing(RawServer(lambda target: [start, target.encode() + b"\r\n"])) as server:
        url = f"{server.url}/hook?key=hush&token=hush-hush"
        jobledger.configure(elasticsearch={"url": url}, webhooks=[{"name": "portal", "url": url, "secret": SECRET}])
        for command in (["doctor"], ["webhooks", "test"], ["report"]):
            done = jobledger(*command, status=None)
            assert "hush" not in done.stdout + done.stderr
            assert ("portal" if "test" in command else f"{server.url}/hook") in done.stdout + done.stderr
        assert [target for target in server.asked if "hush" in target] == [url.removeprefix(server.url)]


@pytest.mark.parametrize("url", ["http://ann:hush@es", "http://ann:/hush@es", "http://ann:17?hush@es"])
def test_credentials_in_a_url_are_refused_without_being_quoted(url):
    for settings in (
        ElasticsearchSettings,
        KibanaSettings,
        KafkaSettings,
        lambda url: KafkaSettings("unused", schema_registry_url=url),
    ):
        with pytest.raises(ValueError, match="credentials") as refusal:
            settings(url)
        assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("start", [b"", *(b"HTTP/1.1 %d -\r\n" % status for status in (429, 502, 503, 504))])
def test_the_search_client_repeats_no_request_and_parses_no_error_page(start, caplog):
    page = start and start + b"content-type: image/png\r\n\r\n\x89PNG"
    with closing(RawServer(lambda _: [page])) as server:
        search = client.SearchClient(ElasticsearchSettings(f"{server.url}/behind/"))
        with pytest.raises(UnavailableError, match=r"answered \d+: .PNG" if start else "closed the connection"):
            search.read(search.request("POST", "/_bulk", b"{}\n", client.NDJSON))
        assert (server.asked, caplog.text) == (["/behind/_bulk"], "")
