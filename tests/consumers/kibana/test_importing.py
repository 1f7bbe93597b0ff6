"""`setup` and the import, against a stand-in for Kibana."""

import json
from base64 import b64encode
from contextlib import closing

import pytest

from jobledger_consumers.kibana.importing import import_objects
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import JobledgerError
from tests.support.certificates import self_signed
from tests.support.kibana import ImportServer

OBJECTS = [{"type": "search", "id": "one"}, {"type": "search", "id": "two"}]
# Only its credentials are read.
SEARCH = ElasticsearchSettings("https://es.example.org", username="ledger", password="pässword")


@pytest.fixture
def kibana():
    with closing(ImportServer()) as server:
        yield server


def basic(credentials):
    return "Basic " + b64encode(credentials.encode()).decode()


def test_setup_installs_dashboards_for_the_sites_own_indices(jobledger, elasticsearch8, prefix, kibana):
    jobledger.configure(
        labels=["PortalId"],
        attributes={"types": {"Energy": "double"}},
        elasticsearch={"url": elasticsearch8.url, "prefix": prefix},
        kibana={"url": f"{kibana.url}/base/", "space": "physics"},
    )
    said = [line for line in jobledger("setup").stdout.splitlines() if line.startswith("Dashboard ")]
    ((path, headers, objects),) = kibana.imports
    assert path == "/base/s/physics/api/saved_objects/_import?overwrite=true"
    assert (headers["kbn-xsrf"], headers["osd-xsrf"], headers["authorization"]) == ("true", "true", None)
    addresses = [
        f"{kibana.url}/base/s/physics/app/dashboards#/view/{each['id']}" for each in objects.of_type("dashboard")
    ]
    assert [line.split()[-1] for line in said] == addresses
    view = objects.panels()["All jobs"].view
    assert view["title"] == f"{prefix}-jobs-*"
    assert {"labels.PortalId", "ad_typed.Energy"} <= {field["name"] for field in json.loads(view["fields"])}

    kibana.answer = 403, {"message": "Unable to\nbulk_create \x1b[2Jdashboard"}
    assert "answered 403: Unable to" in jobledger.error("setup", status=1)


def test_kibana_alone_is_a_mistake_in_the_settings(jobledger, kibana):
    jobledger.configure(kibana={"url": kibana.url})
    assert "no [elasticsearch]" in jobledger.error("setup", status=2)
    assert kibana.imports == []


def test_credentials_are_those_of_elasticsearch_unless_it_has_its_own(kibana, tmp_path):
    (secret := tmp_path / "secret").write_text("hush\n")
    for own in ({}, {"username": "admin", "password_file": secret, "tenant": "global"}, {"api_key_file": secret}):
        import_objects(OBJECTS, KibanaSettings(kibana.url, **own), SEARCH)
    assert [(headers["authorization"], headers["securitytenant"]) for _, headers, _ in kibana.imports] == [
        (basic("ledger:pässword"), None),
        (basic("admin:hush"), "global"),
        ("ApiKey hush", None),
    ]
    assert kibana.imports[0][2].all == OBJECTS


@pytest.mark.parametrize(
    ("status", "answer", "words"),
    [
        (
            200,
            {"success": False, "successCount": 1, "errors": [{"id": "two", "error": {"type": "missing_references"}}]},
            "took 1 of 2 saved objects; two: missing_references",
        ),
        (200, {"success": False, "successCount": 2}, "took 2 of 2"),
        (200, {"success": True, "successCount": 0}, "took 0 of 2"),
        (200, "<html>Log in</html>", "does not answer as Kibana does"),
        (401, {"message": "Unauthorized"}, r"answered 401: Unauthorized\. Check \[kibana\] username"),
        (404, {"message": "Not Found"}, "that the space exists"),
        (503, "Kibana server is not ready yet", "may still be starting"),
        (307, "", r"answered 307: a redirect to /login\."),
    ],
)
def test_anything_short_of_success_is_an_error(kibana, status, answer, words):
    kibana.answer = status, answer
    with pytest.raises(JobledgerError, match=words):
        import_objects(OBJECTS, KibanaSettings(kibana.url), SEARCH)
    assert len(kibana.imports) == 1


def test_the_certificate_is_checked_and_a_stopped_server_is_named(tmp_path):
    certificate, key = self_signed(tmp_path)
    with closing(ImportServer((certificate, key))) as kibana:
        with pytest.raises(JobledgerError, match=r"certificate verify failed.*Check \[kibana\] ca_file"):
            import_objects(OBJECTS, KibanaSettings(kibana.url), SEARCH)
        import_objects(OBJECTS, KibanaSettings(kibana.url, ca_file=certificate), SEARCH)
    assert len(kibana.imports) == 1
    with pytest.raises(JobledgerError, match=f"Cannot reach Kibana at {kibana.url}: Connection refused"):
        import_objects(OBJECTS, KibanaSettings(kibana.url, ca_file=certificate), SEARCH)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"url": "kibana:5601"}, "must look like"),
        ({"url": "https://kibana.example.org/app/home#/"}, "must end before /app/"),
        ({"username": "admin"}, "go together"),
        ({"space": "../other"}, "space must be its id"),
        ({"tenant": "a\nb"}, "tenant must be"),
        ({"space": "a", "tenant": "b"}, "not both"),
    ],
)
def test_wrong_settings_are_refused(given, words):
    with pytest.raises(ValueError, match=words):
        KibanaSettings(**{"url": "https://kibana.example.org"} | given)
