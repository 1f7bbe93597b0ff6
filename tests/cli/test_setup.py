"""`jobledger setup`, part by part."""

import json
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from tests.servers.machine import free_port
from tests.support.kibana import ImportServer


@pytest.fixture
def kibana():
    with closing(ImportServer()) as server:
        yield server


def test_the_dry_run_tells_what_each_part_then_does(jobledger, kafka, elasticsearch8, kibana, prefix):
    def templates():
        everything = elasticsearch8.ask("GET", "/_index_template")["index_templates"]
        return {each["name"]: each["index_template"] for each in everything if each["name"].startswith(prefix)}

    def topics():
        return {name: each for name, each in admin.list_topics(timeout=60).topics.items() if name.startswith(prefix)}

    admin = AdminClient({"bootstrap.servers": kafka.address})
    jobledger.configure(
        kafka={"bootstrap_servers": kafka.address, "prefix": prefix, "partitions": 2},
        elasticsearch={"url": elasticsearch8.url, "prefix": prefix},
        kibana={"url": kibana.url, "space": "physics"},
    )
    planned = jobledger("setup", "--dry-run").stdout.splitlines()
    assert [line.split()[0] for line in planned] == ["Topic"] * 3 + ["Index"] * 12 + ["Dashboard"] * 6
    assert all(": would be " in line for line in planned)
    assert (topics(), templates(), kibana.imports) == ({}, {}, [])

    jobledger("setup", "dashboards", "topics", "--space", "chemistry")
    assert (len(topics()), templates()) == (3, {})
    assert [path.partition("/api/")[0] for path, _, _ in kibana.imports] == ["/s/chemistry"]
    for name, topic in topics().items():
        (described,) = admin.describe_configs([ConfigResource("topic", name)]).values()
        settings = ", ".join(f"{key}={described.result()[key].value}" for key in ("cleanup.policy", "retention.ms"))
        (line,) = (line for line in planned if line.startswith(f"Topic {name}: "))
        assert f"with {len(topic.partitions)} partition" in line
        assert line.endswith(settings)

    # As the server's admin would, with what we hand over.
    for name, body in json.loads(jobledger("setup", "templates", "--json").stdout).items():
        elasticsearch8.ask("PUT", f"/_index_template/{name}", body)
    theirs = templates()
    assert jobledger("setup", "templates").stdout.count(": installed") == len(theirs) == 6
    assert templates() == theirs


def test_after_setup_every_data_view_finds_an_index_with_its_fields(jobledger, elasticsearch8, kibana, prefix):
    jobledger.configure(elasticsearch={"url": elasticsearch8.url, "prefix": prefix}, kibana={"url": kibana.url})
    assert jobledger("setup").stdout.count(": added, empty") == 6
    ((_, _, objects),) = kibana.imports
    for view in objects.of_type("index-pattern"):
        assert elasticsearch8.ask("GET", f"/{view['attributes']['title']}/_field_caps?fields=@timestamp")["fields"]
    assert jobledger("setup", "templates").stdout.endswith("installed\nIndices: 6 up to date\n")
    elasticsearch8.drop_indices(prefix)


def test_a_part_that_fails_does_not_stop_the_others(jobledger, kibana, tmp_path):
    (tmp_path / "notes.txt").write_text("some notes " * 100)
    jobledger.configure(elasticsearch={"url": f"http://127.0.0.1:{free_port()}"}, kibana={"url": kibana.url})
    done = jobledger("setup", "--db", "notes.txt", status=1)
    search, database = done.stderr.splitlines()
    assert ("Cannot reach Elasticsearch" in search, "not a database" in database) == (True, True)
    assert done.stdout.count(": installed at ") == 6
    printed = jobledger("setup", "dashboards", "--json").stdout.splitlines()
    assert list(map(json.loads, printed)) == kibana.imports[0][2].all


@pytest.mark.slow
def test_the_topics_to_ask_for_are_printed_without_a_broker(jobledger):
    jobledger.configure(kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}", "replication_factor": 3})
    done = jobledger("setup", "topics", "--dry-run", status=1)
    assert done.stdout.splitlines()[2] == (
        "Topic jobledger.dead: is needed, with 1 partition, 3 replicas, cleanup.policy=delete, retention.ms=-1"
    )
    assert "Connection refused" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["dashboards", "schemas"], "Set [kafka] schema_registry_url"),
        (["--json"], "--json needs one part"),
        (["--space", "../other"], "space must be its id"),
        (["templates", "--space", "physics"], "--space is for dashboards"),
    ],
)
def test_a_wrong_call_changes_nothing(jobledger, kibana, arguments, words):
    jobledger.configure(elasticsearch={"url": f"http://127.0.0.1:{free_port()}"}, kibana={"url": kibana.url})
    assert words in jobledger.error("setup", *arguments, status=2)
    assert kibana.imports == []


def test_it_makes_no_database(jobledger, tmp_path):
    assert "Nothing to set up" in jobledger("setup").stdout
    assert "there is none yet" in jobledger("setup", "database", "--db", "mistyped.db").stdout
    assert list(tmp_path.glob("*.db*")) == []
