"""What every request must pass, on an app with one route of the test's own."""

import logging
from contextlib import closing

import pytest
from flask import Flask

from jobledger_consumers.web.login import (
    ProxyLogin,
    TokenLogin,
    current_store,
    current_viewer,
    protect,
    started,
    token_of,
)
from jobledger_consumers.web.settings import WebSettings
from jobledger_runtime.errors import SettingsError, UnavailableError

TOKEN = "t0ken" * 8
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PROXY = ProxyLogin(WebSettings(domains=("example.org",), admins=("olga",)))


def client_of(login, open_store=None):
    app = Flask(__name__)
    protect(app, login, open_store)

    @app.route("/who/", methods=["GET", "POST"])
    def who():
        return current_viewer().name

    @app.get("/data")
    def data():
        return str(current_store().first_time())

    @app.get("/in-threads")
    def in_threads():
        answers = [started(lambda store: store.first_time()) for _ in range(2)]
        return str([current_store().first_time(), *(each.result() for each in answers)])

    @app.get("/bug")
    def bug():
        raise KeyError

    return app.test_client()


@pytest.fixture
def client():
    return client_of(TokenLogin(TOKEN, "ledger.example.org"))


def test_the_link_sets_a_cookie_and_leads_to_the_same_page_without_the_token(client):
    answer = client.get(f"/who/?a=1&token={TOKEN}&a=%26")
    assert (answer.status_code, answer.location) == (303, "/who/?a=1&a=%26")
    assert answer.headers["Set-Cookie"] == f"jobledger-80={TOKEN}; HttpOnly; Path=/; SameSite=Lax"
    assert TOKEN not in answer.text
    assert client.get("/who/").status_code == 200
    assert client.get("/who/?token=older").location == "/who/"


@pytest.mark.parametrize(
    "path", ["//elsewhere.example/", "/\\elsewhere.example", "/%2F/elsewhere.example", "/%0d%0aA:b"]
)
def test_the_link_never_leads_to_another_site(client, path):
    location = client.get("/", query_string={"token": TOKEN}, environ_overrides={"PATH_INFO": path}).location
    assert location[0] == "/"
    assert location[1] not in "/\\"


@pytest.mark.parametrize("wrong", ["", "x", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "é" * 40])
def test_a_wrong_token_gets_nothing_however_it_is_sent(client, wrong):
    client.set_cookie("jobledger-80", wrong)
    for options in ({}, {"query_string": {"token": wrong}}, {"headers": {"Authorization": f"Bearer {wrong}"}}):
        answer = client.get("/who/", **options)
        assert (answer.status_code, answer.headers["WWW-Authenticate"].strip()) == (401, "Bearer")
        assert "Set-Cookie" not in answer.headers


def test_the_proxys_header_counts_for_nothing_beside_a_token_and_a_token_for_nothing_behind_a_proxy(client):
    assert client.get("/who/", headers={"X-Remote-User": "olga"}).status_code == 401
    assert client_of(PROXY).get(f"/who/?token={TOKEN}", headers=BEARER).status_code == 403


@pytest.mark.parametrize("host", ["localhost:1234", "127.0.0.1:9710", "[::1]:9710", "LEDGER.example.org"])
def test_it_answers_under_its_own_names(client, host):
    assert client.get("/who/", headers=BEARER | {"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example", "127.0.0.1.example", "localhost:x", "[", ""])
def test_another_name_gets_neither_a_page_nor_a_cookie(client, host):
    answer = client.get(f"/who/?token={TOKEN}", headers=BEARER | {"Host": host})
    assert (answer.status_code, answer.headers.get("Set-Cookie")) == (400, None)


@pytest.mark.parametrize(
    "name", ["", " ", "alice, olga", "alice olga", "(null)", "@example.org", "a@b@c", "a\x7f", "\xff"]
)
def test_the_proxy_must_name_exactly_one_user(name):
    assert client_of(PROXY).get("/who/", headers={"X-Remote-User": name}).status_code == 403


def test_a_name_is_read_as_utf8():
    assert client_of(PROXY).get("/who/", headers={"X-Remote-User": "zoë".encode().decode("latin-1")}).text == "zoë"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"])
def test_only_get_and_head_are_allowed_even_where_a_route_asks_for_more(client, method):
    answer = client.open("/who/", method=method, headers=BEARER)
    assert (answer.status_code, answer.headers["Allow"]) == (405, "GET, HEAD")


def test_every_kind_of_answer_has_the_security_headers_and_a_crash_logs_no_token(client, caplog):
    caplog.set_level(logging.DEBUG)
    answers = [client.get(path) for path in ("/who/", f"/bug?token={TOKEN}", "/bug", "/who/", "/who", "/none")]
    assert [each.status_code for each in answers] == [401, 303, 500, 200, 308, 404]
    for answer in answers:
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert "unsafe" not in answer.headers["Content-Security-Policy"]
        assert (answer.headers["Referrer-Policy"], answer.headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert answers[4].location == "/who/"
    assert "KeyError" in caplog.text
    assert TOKEN not in caplog.text


def test_only_an_admin_is_told_why_the_store_is_away():
    def open_store():
        raise UnavailableError("Cannot reach es.internal", "Start it.")

    for name in ("alice", "olga"):
        answer = client_of(PROXY, open_store).get("/data", headers={"X-Remote-User": name})
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "10")
        assert "The records cannot be read just now" in answer.text
        assert ("es.internal" in answer.text) == (name == "olga")


@pytest.mark.parametrize(("path", "answer", "stores"), [("/data", "None", 1), ("/in-threads", "[None, None, None]", 3)])
def test_each_request_sees_only_its_viewers_jobs_and_closes_its_stores(sqlite_pool, path, answer, stores):
    opened = []

    def open_store():
        opened.append(sqlite_pool.open())
        return closing(opened[-1])

    client = client_of(PROXY, open_store)
    assert client.get(path, headers={"X-Remote-User": "bob"}).text == answer
    assert len(opened) == stores
    for store in opened:
        with pytest.raises(Exception, match="closed database"):
            store.first_time()
    assert "None" not in client.get(path, headers={"X-Remote-User": "olga"}).text


def test_a_token_file_is_made_once_and_private_and_a_weak_token_is_refused(tmp_path):
    file = tmp_path / "token"
    assert token_of(file) == token_of(file) != token_of(None) != token_of(None)
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text("hunter2")
    with pytest.raises(SettingsError, match="is not 32 to 512"):
        token_of(file)
    with pytest.raises(SettingsError, match=r"Cannot make .*No such file"):
        token_of(tmp_path / "missing/token")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"socket": "site.sock"}, "socket needs domains"),
        ({"listen": "9710"}, "HOST:PORT"),
        ({"user_header": "X_User"}, "hyphens"),
        ({"prefix": "ledger"}, "must be a path"),
        ({"prefix": "//ledger"}, "must be a path"),
        ({"domains": ("@example.org",)}, "in domains"),
        ({"admins": ("olga, ana",)}, "is no login"),
        ({"leaders": {"ana": ("*",)}}, "is no group"),
    ],
)
def test_wrong_settings_are_refused(keys, complaint):
    with pytest.raises(ValueError, match=complaint):
        WebSettings(**keys)
