"""`doctor` on Elasticsearch with TLS and passwords. The file's name puts it in the process that has that server."""

import time
from types import SimpleNamespace

import pytest

from jobledger_consumers.stores.elasticsearch import checks
from jobledger_consumers.stores.elasticsearch.checks import check_search_server
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from tests.support.doctor import doctor, found


@pytest.fixture
def login(secure_elasticsearch, prefix):
    server = {"url": secure_elasticsearch.url, "prefix": prefix, "ca_file": secure_elasticsearch.ca_file}
    return lambda user, **more: server | {"username": user, "password": f"{user}-secret"} | more


def test_index_rights_are_enough_and_nothing_is_made(login, secure_elasticsearch, prefix):
    report = found(check_search_server, ElasticsearchSettings(**login("tenant")), writes=True)
    assert report.is_content
    assert "has read, write, create_index" in report.ok
    assert "clock agrees" in report.ok
    assert "everything works without them" in report.skipped
    assert secure_elasticsearch.ask("GET", f"/_resolve/index/{prefix}*")["indices"] == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"password": "guess-17"}, "Check [elasticsearch] username and password"),
        ({"ca_file": None}, "ca_file"),
        ({"prefix": "theirs"}, "lacks read, write, create_index on the indices theirs-*"),
    ],
)
def test_wrong_credentials_and_missing_rights(login, change, words):
    report = found(check_search_server, ElasticsearchSettings(**login("tenant", **change)), writes=True)
    assert words in report.problem
    assert "guess-17" not in report.text
    assert "tenant-secret" not in report.text


def test_missing_templates_and_a_closed_index(jobledger, login, secure_elasticsearch, prefix):
    jobledger.configure(elasticsearch=login("admin"))
    secure_elasticsearch.ask("PUT", f"/{prefix}-jobs-2026.01")
    secure_elasticsearch.ask("POST", f"/{prefix}-jobs-2026.01/_close")
    report = doctor(jobledger, status=1)
    assert report.parts == ["elasticsearch"]
    assert f"{prefix}-jobs, {prefix}-readings, {prefix}-runs" in report.warning
    assert f"{prefix}-jobs-2026.01. Open each" in report.problem
    secure_elasticsearch.ask("POST", f"/{prefix}-jobs-2026.01/_open")
    jobledger("setup")
    assert doctor(jobledger).is_content


@pytest.mark.parametrize("version", [1, 99])
def test_an_index_of_a_newer_release(login, secure_elasticsearch, prefix, version):
    stamped = {"id": {"type": "keyword", "meta": {"jobledger_format": str(version)}}}
    secure_elasticsearch.ask("PUT", f"/{prefix}-jobs-2026.01", {"mappings": {"properties": stamped}})
    report = found(check_search_server, ElasticsearchSettings(**login("tenant")), writes=True)
    assert ("has format 99" in report.problem, "format that this release reads" in report.ok) == (
        version > 1,
        version == 1,
    )


@pytest.mark.parametrize(("seconds", "level", "words"), [(3600, "problem", "ahead of"), (-55, "warning", "behind")])
def test_a_wrong_clock(login, monkeypatch, seconds, level, words):
    monkeypatch.setattr(checks, "time", SimpleNamespace(time=lambda: time.time() + seconds))
    report = found(check_search_server, ElasticsearchSettings(**login("tenant")), writes=True)
    assert f"s {words} the search server's" in getattr(report, level)
