"""The rule on every route in Flask's map, through a real nginx that is set up as the guide says."""

import base64
import re
import time
import tomllib
from contextlib import closing, nullcontext
from datetime import UTC
from functools import partial
from itertools import product
from urllib.parse import quote

import pytest

from jobledger_consumers.reports.kinds import REPORT_KINDS
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_consumers.web.app import create_app
from jobledger_consumers.web.login import ProxyLogin
from jobledger_consumers.web.settings import WebSettings
from tests.support.command import Jobledger
from tests.support.shared_pool import NOW, PEOPLE, PERSONS, SEEN_BY, fill, guide_block
from tests.support.visitor import Visitor

WEB = tomllib.loads(guide_block("toml"))["web"]
PREFIX = WEB["prefix"]
# For what never reaches a store.
on_sqlite = pytest.mark.parametrize("shared_pool", ["sqlite"], indirect=True)
STRANGER = PERSONS["zebra"]
YEAR = "from=2026-01-01&to=2026-05-01"
# What to put in each variable of a route, and what to ask of each route, with or without /api.
VALUES = {
    "name": [
        *(STRANGER.dag.id, STRANGER.running.job_id, STRANGER.alias, PERSONS["orchid"].failed.id),
        *(PERSONS["apple"].dag.id, PERSONS["apple"].running.id, PERSONS["muon"].failed.id),
    ],
    "kind": list(REPORT_KINDS),
    "month": ["2026-03", "2026-04"],
}
QUERIES = {
    "/": [""],
    "/search": ["q=zebra", "q=zebra-host", f"q={STRANGER.dag.job_id.partition('.')[0]}"],
    "/jobs": ["", "owner=zebra", "owner=zebr", "group=physics.*", "host=zebra-host", "name=zebra-nam", "limit=1"],
    "/jobs/<path:name>": [""],
    "/usage": [f"{YEAR}&{each}" for each in ("by=host", "owner=zebr", "group=physicszebr", "by=project&format=csv")]
    + ["to=2026-03-10&by=day"],
    "/usage/<kind>": [f"{YEAR}&by=group"],
    "/budgets": ["", "group=physicszebr", "project=zebra-projec", "format=csv"],
    "/statements": [""],
    "/statements/<month>": ["by=project", "group=physicszebra&format=csv"],
}


def app_on(store):
    login = ProxyLogin(WebSettings(**{key: WEB[key] for key in ("domains", "admins", "leaders")}))
    return create_app(login, lambda: nullcontext(store), zone=UTC, labels=["Portal"])


def addresses_by_route():
    """A route that is missing from QUERIES, or a variable from VALUES, is an error here. So none escapes the rule."""
    addresses = {}
    for rule in app_on(None).url_map.iter_rules():
        if rule.endpoint != "static":
            variables = re.findall(r"<(?:\w+:)?(\w+)>", rule.rule)
            template = re.sub("<.*?>", "{}", rule.rule)
            paths = [template.format(*map(quote, each)) for each in product(*map(VALUES.__getitem__, variables))]
            queries = QUERIES[rule.rule.removeprefix("/api")]
            addresses[rule.rule] = [f"{path}?{query}" for path, query in product(paths, queries)]
    return addresses


def words_in(text):
    return {word for word in PEOPLE if word in text}


@pytest.mark.parametrize("login", ["alice", "ana"])
def test_every_answer_is_the_same_as_if_nobody_else_had_jobs(sqlite_pool, tmp_path, monkeypatch, login):
    """This also finds a leak that has no name in it: a count, a total, a date, or a 403 in place of a 404."""
    monkeypatch.setattr(time, "time", lambda: NOW)
    open_own = partial(SqliteStore, tmp_path / "own.db", writable=True)
    fill(open_own, [word for word in PEOPLE if word in SEEN_BY[login]])
    with closing(sqlite_pool.open()) as shared, closing(open_own()) as own:
        clients = [app_on(store).test_client() for store in (shared, own)]
        for address in (each for addresses in addresses_by_route().values() for each in addresses):
            among_others, alone = (client.get(address, headers={"X-Remote-User": login}) for client in clients)
            assert among_others.status_code in (200, 303, 308, 404), address
            assert (among_others.status, among_others.text) == (alone.status, alone.text), address
            # Both stores have the whole policy, with everyone's budgets.
            assert words_in(alone.text) - words_in(address) <= SEEN_BY[login], address


class Site:
    def __init__(self, nginx, pool):
        self.nginx, self.socket = nginx, nginx.home / "site.sock"
        self.command = Jobledger(nginx.home)
        web = WEB | {"socket": self.socket, "socket_group": nginx.group}
        self.command.configure(web=web, labels=["Portal"], **pool.settings)
        self.server = self.command.start("serve", *pool.arguments)

    def visitor(self, login=None, password="secret"):
        basic = base64.b64encode(f"{login}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {basic}"} if login else {}
        return Visitor(self.nginx.url, self.nginx.authority.ca_file, **headers)


@pytest.fixture(scope="module")
def site(proxy, shared_pool):
    site = Site(proxy, shared_pool)
    with closing(site.command):
        yield site
        site.server.stop()


@pytest.fixture(scope="module")
def proxy(nginx):
    passwords = nginx.home / "passwords"
    passwords.write_text("".join(f"{login}:{{PLAIN}}secret\n" for login in SEEN_BY))
    passwords.chmod(0o644)
    locations = guide_block("nginx").replace(WEB["socket"], str(nginx.home / "site.sock"))
    nginx.start(locations.replace("/etc/nginx/jobledger.passwords", str(passwords)))
    return nginx


def test_no_route_shows_a_leader_more_than_her_own_and_her_groups_jobs(site):
    login, seen = "ana", set()
    for address in (each for addresses in addresses_by_route().values() for each in addresses):
        # nginx must put the name that it has checked in place of this one.
        answer = site.visitor(login).get(PREFIX + address, X_Remote_User="olga")
        assert answer.status in (200, 303, 308, 404), address
        shown = words_in(f"{answer.headers}{answer.text}") - words_in(address)
        assert shown <= SEEN_BY[login], address
        seen |= shown
        links = re.findall(r'(?:href=|src=|action=|"next": ?)"(/[^"]*)', answer.text)
        assert all(link.startswith(f"{PREFIX}/") for link in (*links, *answer.headers.get_all("Location", ()))), address
    assert seen == SEEN_BY[login]


def test_each_login_has_its_own_jobs_and_only_an_admin_the_status(site):
    for login, words in SEEN_BY.items():
        visitor = site.visitor(login)
        assert words_in(visitor.get(f"{PREFIX}/api/jobs?limit=100").text) == words, login
        for word in ("apple", "orchid", "muon"):
            answer = visitor.get(f"{PREFIX}/api/jobs/{quote(PERSONS[word].failed.id)}")
            assert answer.status == (200 if word in words else 404), (login, word)
        assert ("dead_letters" in visitor.get(f"{PREFIX}/api/").text) == (login == "olga")


@on_sqlite
def test_no_route_answers_without_a_login_or_takes_a_write(site):
    for address, *_ in addresses_by_route().values():
        assert site.visitor().get(PREFIX + address, X_Remote_User="olga").status == 401
        assert site.visitor("olga").get(PREFIX + address, "POST").status == 405
        # As from a proxy that lacks the header, or adds it to the browser's own.
        assert Visitor(site.socket).get(PREFIX + address).status == 403
        twice = [("X-Remote-User", "olga"), ("X-Remote-User", "alice")]
        assert Visitor(site.socket).send("GET", PREFIX + address, twice).status == 403
    assert site.visitor("olga", "wrong").get(f"{PREFIX}/").status == 401
    alike = [*site.visitor("alice").headers.items(), ("X_Remote_User", "olga"), ("x-remote-user", "olga")]
    assert words_in(site.visitor().send("GET", f"{PREFIX}/api/jobs", alike).text) == SEEN_BY["alice"]


@on_sqlite
def test_the_style_sheets_and_redirects_work_under_the_prefix(site):
    visitor = site.visitor("alice")
    files = re.findall(r'href="([^"]*/static/[^"]*)"', visitor.get(f"{PREFIX}/").text)
    assert {visitor.get(file).status for file in files} == {200}
    assert visitor.get(f"{PREFIX}/api").headers["Location"] == f"{PREFIX}/api/"
