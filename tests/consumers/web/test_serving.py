"""The command and its sockets."""

import http.cookiejar
import os
import shutil
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from flask import Flask

from jobledger.settings.sections import Settings
from jobledger.wiring.stores import store_for_requests
from jobledger_consumers.web import serving
from jobledger_consumers.web.checks import check_site
from jobledger_consumers.web.serving import is_answering, serve_until_stopped, tcp_listener, unix_listener
from jobledger_consumers.web.settings import WebSettings
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.health import Health
from jobledger_runtime.service.shutdown import StopRequest
from tests.servers import machine
from tests.support.doctor import doctor, found
from tests.support.visitor import Visitor


def test_two_servers_share_a_browser_and_one_outlives_the_loss_of_its_store(jobledger, sqlite_pool, tmp_path):
    file = shutil.copy(sqlite_pool.file, tmp_path / "jobledger.db")
    before = file.read_bytes()
    servers = [jobledger.start("serve", "--listen", "127.0.0.1:0") for _ in range(2)]
    links = [server.wait_for_log(r"Open ((http://127\.0\.0\.1:\d+)/\?token=(\S{43}))\n") for server in servers]
    jar = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), jar)
    for address, link in [(link[part], link) for part in (1, 2) for link in links]:
        with browser.open(address) as page:
            assert page.url.rstrip("/") == link[2]
    (_, address, token), other_token = links[0].groups(), links[1][3]
    assert Visitor(address, Authorization=f"Bearer {other_token}").get("/").status == 401

    visitor = Visitor(address, Authorization=f"Bearer {token}")
    file.rename(tmp_path / "away.db")
    answer = visitor.get("/")
    assert (answer.status, "There is no database" in answer.text) == (503, True)
    (tmp_path / "away.db").rename(file)
    assert visitor.get("/", "HEAD")[::2] == (200, "")
    assert servers[0].metric("jobledger_web_requests_total", route="/", status="503") == 1
    servers[1].wait_for_metric("jobledger_service_ready", bool)
    for server, link in zip(servers, links, strict=True):
        server.stop()
        # The log here has standard output too, and so the link.
        assert server.log.count(link[3]) == 1
    assert file.read_bytes() == before


def test_a_search_server_that_is_away_gives_503_and_is_not_ready(jobledger):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        jobledger.configure(elasticsearch={"url": url}, web={"socket": "site.sock", "domains": ["*"]})
        server = jobledger.start("serve")
        server.wait_for_log("Waiting for an answer from the store")
        answer = Visitor(jobledger.folder / "site.sock", X_Remote_User="alice").get("/")
    assert (answer.status, url in answer.text) == (503, False)
    assert server.metric("jobledger_store_up") == server.metric("jobledger_service_ready") == 0
    server.stop()
    assert not (jobledger.folder / "site.sock").exists()


def test_it_does_not_start_without_its_database_and_doctor_says_so(jobledger):
    done = jobledger("serve", "--listen", "127.0.0.1:0", status=1)
    assert (done.stdout, "There is no database jobledger.db" in done.stderr) == ("", True)
    jobledger.configure(web={"socket": "site.sock", "domains": ["*"]})
    report = doctor(jobledger, status=1)
    assert (report.parts, "There is no database" in report.problem) == (["serve"], True)


def test_sqlite_itself_refuses_a_write_and_new_records_are_seen_beside_a_writer(sqlite_pool, tmp_path):
    file = shutil.copy(sqlite_pool.file, tmp_path / "ledger.db")
    with store_for_requests(Settings(), file) as open_store, open_store() as store:
        with pytest.raises(JobledgerError, match="readonly database"):
            store.add_document("note", b"{}")
        with closing(type(store)(file, writable=True)) as writer:
            writer.add_document("note", b"{}")
            assert store.document("note") == b"{}"


def test_a_stop_finishes_the_request_under_way_and_takes_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "HEALTH", Health())
    app, stop, path = Flask(__name__), StopRequest(), tmp_path / "s"
    has_begun, may_end = threading.Event(), threading.Event()

    @app.get("/")
    def slow():
        has_begun.set()
        may_end.wait(60)
        return "x" * 3_000_000

    with unix_listener(path, None) as listener, ThreadPoolExecutor() as threads:
        server = threads.submit(serve_until_stopped, app, listener, "", stop)
        answer = threads.submit(Visitor(path).get, "/")
        has_begun.wait(60)
        stop.set()
        machine.wait_for(lambda: not is_answering(path), "the socket to close")
        may_end.set()
        assert len(answer.result().text) == 3_000_000
        server.result()


def test_the_default_port_gives_way_and_a_named_one_does_not(monkeypatch):
    with tcp_listener("127.0.0.1:0") as first:
        taken = f"127.0.0.1:{first.getsockname()[1]}"
        monkeypatch.setattr(serving, "DEFAULT_LISTEN", taken)
        with tcp_listener(None) as second:
            assert second.getsockname()[0] == "127.0.0.1"
        with pytest.raises(JobledgerError, match=f"Cannot listen on {taken}: Address already in use"):
            tcp_listener(taken)
        assert "ss -ltnp" in found(check_site, WebSettings(listen=taken)).skipped
    report = found(check_site, WebSettings(listen=taken, admins=("olga",)))
    assert ("is free" in report.ok, "have no effect" in report.warning) == (True, True)


@pytest.mark.parametrize(("group", "mode"), [(None, 0o600), (str(os.getegid()), 0o660)])
def test_the_socket_is_closed_to_others_and_replaces_only_a_dead_one(tmp_path, group, mode):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(path))
    with unix_listener(path, group):
        assert path.stat().st_mode & 0o777 == mode
        with pytest.raises(JobledgerError, match="Another server has"), unix_listener(path, group):
            pass
        settings = WebSettings(socket=path, socket_group=group, domains=("*",), admins=("olga",))
        assert found(check_site, settings).is_content == bool(group)
        path.chmod(0o666)
        assert "claim to be anyone" in found(check_site, settings).problem
    assert not path.exists()


@pytest.mark.parametrize(
    ("name", "group", "complaint"),
    [
        ("file", None, "exists, and is no socket"),
        ("open/s", None, "anyone may write its folder"),
        ("missing/s", None, "No such file"),
        ("s" * 120, None, "too long"),
        ("s", "no-such-group", "There is no Unix group"),
    ],
)
def test_a_wrong_place_for_the_socket_is_refused_and_left_as_it_was(tmp_path, name, group, complaint):
    (tmp_path / "file").touch()
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o1777)
    with pytest.raises(JobledgerError, match=complaint), unix_listener(tmp_path / name, group):
        pass
    assert {each.name for each in tmp_path.rglob("*")} == {"file", "open"}
