"""Which node the search client asks, when `url` lists several."""

from contextlib import ExitStack, closing

import pytest

from jobledger_consumers.stores.elasticsearch import client
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import UnavailableError
from tests.servers.machine import free_port
from tests.support.gateway import OK, RawServer, slowly

FAULTS = {"closes": lambda: [b""], "has no master": lambda: [b"HTTP/1.1 503 -\r\n\r\n"], "hangs": lambda: slowly(OK)}


class Node(RawServer):
    def __init__(self):
        self.fault = None
        super().__init__(lambda _: FAULTS[self.fault]() if self.fault else [OK + b"connection: close\r\n\r\n{}"])


@pytest.fixture
def nodes():
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Node())) for _ in range(2)]


def client_of(*urls):
    return client.SearchClient(ElasticsearchSettings(urls))


@pytest.mark.parametrize("fault", ["closes", "has no master"])
def test_a_node_is_used_until_it_fails_and_then_left_alone(nodes, fault, caplog):
    first, second = nodes
    lost = f"http://127.0.0.1:{free_port()}"
    search = client_of(lost, first.url, second.url)
    search.request_json("GET", "/1")
    first.fault = fault
    search.request_json("POST", "/2", {})
    search.request_json("GET", "/3")
    first.fault, second.fault = None, fault
    search.request_json("GET", "/4")
    asked = [[target for target in node.asked if "_resolve" not in target] for node in nodes]
    assert asked == [["/1", "/2", "/4"], ["/2", "/3", "/4"]]
    assert f"Using Elasticsearch at {first.url}, in place of {lost}: Connection refused" in caplog.text


def test_a_search_waits_for_its_shards_though_the_other_node_is_lost():
    not_ready = b'HTTP/1.1 503 -\r\n\r\n{"error": {"type": "search_phase_execution_exception"}}'
    answers = iter([OK + b"\r\n{}", not_ready, OK + b"\r\n{}"])
    with closing(RawServer(lambda _: [next(answers)])) as node:
        assert client_of(node.url, f"http://127.0.0.1:{free_port()}").request_json("POST", "/jobs/_search", {}) == {}


def test_a_node_that_hangs_from_the_start_gets_only_a_short_probe(nodes, monkeypatch):
    monkeypatch.setattr(client, "_PROBE_SECONDS", 0.05)
    nodes[0].fault = "hangs"
    assert client_of(*(node.url for node in nodes)).request_json("POST", "/_bulk", {}) == {}
    assert ("/_bulk" in nodes[0].asked, nodes[1].asked) == (False, ["/_bulk"])


@pytest.mark.parametrize(("method", "target"), [("DELETE", "/index"), ("POST", "/_search/scroll")])
def test_a_request_that_must_not_be_repeated_goes_to_one_node(nodes, method, target):
    search = client_of(*(node.url for node in nodes))
    search.request_json("GET", "/1")
    nodes[0].fault = "closes"
    with pytest.raises(UnavailableError, match="closed the connection"):
        search.request(method, target)
    assert nodes[1].asked == []
    assert search.request_json(method, target) == {}


def test_with_no_node_left_the_error_names_all():
    urls = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    with pytest.raises(UnavailableError, match=f"Cannot reach Elasticsearch at {', '.join(urls)}: Connection refused"):
        client_of(*urls).request("GET", "/")
