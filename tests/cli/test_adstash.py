"""`ingest --adstash`, on indices that the real condor_adstash wrote."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from jobledger.commands import ingest
from jobledger.settings.sections import load_settings
from jobledger.wiring import adstash as wiring
from jobledger_consumers.maintenance.moving_in import old_indices
from jobledger_runtime.errors import UnavailableError
from tests.servers import adstash
from tests.support import captures
from tests.support.folding import events_of, history_events, records_of
from tests.support.gateway import Gateway, RawServer
from tests.support.pipeline import configure_pipeline

CAPTURES = ("basic", "dags", "reruns")
FILES = [file for name in CAPTURES for file in captures.history(name)]
# It has an attribute named _id, so the server refuses what adstash makes of it.
REFUSED = "ap1@ap.example.org#12.0#1798174353"
JOBS, RUNS = records_of(event for event in history_events(*FILES) if event.job.id != REFUSED)
DAY = 86_400


def without_ads(jobs):
    return [job | {"ad": None} for job in jobs]


@pytest.fixture(scope="module")
def written(elasticsearch8, tmp_path_factory):
    """The index, which the tests only read."""
    folder = tmp_path_factory.mktemp("adstash")
    (folder / "history").write_bytes(b"".join(file.read_bytes() for file in FILES))
    adstash.create_index(elasticsearch8, "htcondor-000001")
    adstash.push(folder / "history", elasticsearch8, "htcondor-000001", folder)
    elasticsearch8.ask("POST", "/htcondor-000001/_refresh")
    yield "htcondor-000001"
    elasticsearch8.drop_indices("htcondor")


class Old:
    """An index with adstash's mapping, for a test to fill with changed copies of what adstash wrote."""

    def __init__(self, server, written, name):
        self.server, self.name = server, name
        self.documents = sorted(server.documents(written), key=lambda each: each["GlobalJobId"])
        self.plain = next(each for each in self.documents if each["RemoteWallClockTime"] and "DAGManJobId" not in each)
        server.ask("PUT", f"/{name}", server.ask("GET", f"/{written}/_mapping")[written])

    def add(self, document):
        """Under the id that adstash would give it."""
        name = f"{document.get('GlobalJobId')}#{document.get('RecordTime')}".replace("#", "%23")
        self.server.ask("PUT", f"/{self.name}/_doc/{name}?refresh=true", document)

    def job(self, cluster, days=0, schedd="ap9", **more):
        """A copy of a job as another job, so many days earlier."""
        times = {key: value - days * DAY for key, value in self.plain.items() if type(value) is int and value > 10**9}
        identity = {"ClusterId": cluster, "ProcId": 0, "GlobalJobId": f"{schedd}#{cluster}.0#{times['QDate']}"}
        return self.plain | times | identity | {"ScheddName": schedd} | more


@pytest.fixture
def old(elasticsearch8, written, prefix):
    yield Old(elasticsearch8, written, f"{prefix}-old")
    elasticsearch8.drop_indices(prefix)


@pytest.fixture
def move(jobledger, elasticsearch8):
    return lambda pattern, *more, **options: jobledger(
        "ingest", "--adstash", pattern, "--adstash-url", elasticsearch8.url, *more, **options
    )


def move_here(jobledger, pattern, url):
    """In this process, where a test can make pages small."""
    settings = load_settings(jobledger.config)
    return ingest._ingest_adstash(pattern, url, settings, jobledger.folder / "jobledger.db", again=False)


def test_the_index_gives_the_records_of_history_and_is_not_read_twice(jobledger, written, move):
    first = move("htcondor-*").stdout
    assert f"Read {len(JOBS)} jobs from the indices htcondor-*" in first
    assert first.endswith("Every job is accounted for.\n")
    assert next(line for line in first.splitlines() if line.startswith("2026-12")).split()[1:3] == [str(len(JOBS))] * 2
    jobs = jobledger.export("jobs")
    assert (without_ads(jobs), jobledger.export("runs")) == (without_ads(JOBS), RUNS)
    captures.assert_no_canary(json.dumps(jobs).encode())
    second = move("htcondor-*").stdout
    assert ("Read 0 jobs" in second, second.partition("\n\n")[2]) == (True, first.partition("\n\n")[2])


@pytest.mark.parametrize("adstash_first", [True, False])
def test_beside_a_queue_log_and_history_they_win(jobledger, written, move, adstash_first):
    better = (captures.queue_log("reruns"), *FILES)
    steps = [lambda: move(written), lambda: jobledger("ingest", *better)]
    for step in steps if adstash_first else reversed(steps):
        step()
    jobledger("ingest", *better, "--db", "alone.db")
    for kind in ("jobs", "runs"):
        assert jobledger.export(kind) == jobledger.export(kind, "--db", "alone.db")
    assert len(jobledger.export("jobs")) == len(records_of([*events_of(better[0]), *history_events(*FILES)])[0])
    assert "Every job is accounted for" in move(written).stdout


def test_into_the_same_server_with_other_kinds_of_document_and_our_own_indices(
    jobledger, elasticsearch8, written, old, prefix
):
    jobledger.configure(elasticsearch={"url": elasticsearch8.url, "prefix": prefix})
    old.add(old.plain)
    old.add(old.job(900, JobStatus=2, metadata={"condor_adstash_source": "startd_history"}))
    old.add(old.job(901, metadata={"condor_history_source": "startd"}))
    old.add({"RecordTime": 1798174222, "metadata": {"condor_adstash_source": "schedd_transfer_epoch_history"}})
    old.add({"note": "no time"})
    for _ in range(2):
        done = jobledger("ingest", "--adstash", f"{written},{prefix}-*", "--again")
        assert f"Read {len(JOBS) + 1} jobs" in done.stdout
        assert f" {len(JOBS)}   {len(JOBS)} " in done.stdout
    assert "2 documents of startd history" in done.stderr
    assert "1 document of file transfers" in done.stderr
    assert "1 document of no finished job" in done.stderr
    assert f"Passed over the indices that have no RecordTime: {prefix}-" in done.stderr
    assert without_ads(jobledger.export("jobs")) == without_ads(JOBS)
    assert "Read 0 jobs" in jobledger("ingest", "--adstash", written).stdout


def test_through_kafka(jobledger, written, prefix, kafka, elasticsearch8, monkeypatch, capsys):
    configure_pipeline(jobledger, prefix, kafka, elasticsearch8, "unused")
    jobledger("setup")
    monkeypatch.setattr(ingest, "_CONSUMER_SECONDS", 0.1)
    # The lock on the checkpoint would last as long as this process.
    monkeypatch.setattr("jobledger_runtime.storage.state_files.claim", lambda lock, _: lock.parent.mkdir())
    assert not ingest._ingest_adstash(written, None, load_settings(jobledger.config), None, again=False)
    assert f"{len(JOBS)} jobs wrong" in capsys.readouterr().out
    jobledger.start("consume")
    done = jobledger("ingest", "--adstash", written)
    assert ("Read 0 jobs" in done.stdout, "Every job is accounted for" in done.stdout) == (True, True)


def test_the_comparison_fails_on_a_lost_job_and_a_wrong_figure_until_they_are_read_again(jobledger, old, move):
    for cluster, days in ((1, 0), (2, 40), (3, 80)):
        old.add(old.job(cluster, days))
    move(old.name)
    with closing(sqlite3.connect(jobledger.folder / "jobledger.db")) as database, database:
        database.execute("DELETE FROM jobs WHERE job_id = '1.0'")
        database.execute("UPDATE jobs SET wall_seconds = 7200 WHERE job_id = '2.0'")
    lines = move(old.name, status=1).stdout.splitlines()
    verdicts = {line[:7]: line.rpartition("  ")[2] for line in lines if line.startswith("2026-")}
    assert verdicts == {"2026-10": "ok", "2026-11": "1 job wrong", "2026-12": "1 job wrong"}
    assert [line.partition(": ")[2][:20] for line in lines if line.startswith("ap9#")] == [
        "wall_seconds is 7200",
        "it is missing",
    ]
    move(old.name, "--again")


def test_a_later_run_finds_old_documents_that_came_late_or_were_replaced(jobledger, old, move):
    old.add(old.job(1))
    old.add(old.job(2, 30, JobStatus=2, metadata={"condor_adstash_source": "startd_history"}))
    move(old.name)
    old.add(old.job(2, 30))
    old.add(old.job(3, 400))
    assert "Read 2 jobs" in move(old.name).stdout
    assert [job["job_id"] for job in jobledger.export("jobs")] == ["1.0", "2.0", "3.0"]


def test_a_job_that_arrives_during_the_move_is_no_fault(jobledger, old, monkeypatch, capsys):
    old.add(old.job(1))
    compare = wiring.AdstashMove.compare
    monkeypatch.setattr(wiring.AdstashMove, "compare", lambda *arguments: (old.add(old.job(2)), compare(*arguments)))
    assert move_here(jobledger, old.name, old.server.url)
    assert "1 job differs for a reason: not read yet" in capsys.readouterr().out


def test_an_edited_schedd_name_is_not_believed_but_a_former_one_is(jobledger, old, move):
    asked = {"condor_adstash_source": "schedd_history", "condor_history_host_name": "ap9"}
    old.add(old.job(1, 0, "invented", metadata=asked))
    old.add(old.job(2, 1, "former", metadata=asked, Owner="alice"))
    old.add(old.job(3, 2, "former", metadata=asked, Owner="bob"))
    move(old.name)
    assert [job["scheduler"] for job in jobledger.export("jobs")] == ["ap9", "former", "former"]
    jobledger.configure(schedd={"name": "one"})
    assert "would give the jobs of" in move(old.name, status=2).stderr


def test_small_pages_and_an_expired_scroll_lose_no_job_and_no_link(jobledger, elasticsearch8, written, monkeypatch):
    monkeypatch.setattr(old_indices, "_PAGE_SIZE", 9)
    pages = []

    def expire(target, answer):
        if target == "/_search/scroll":
            pages.append(answer)
            if len(pages) == 3:
                elasticsearch8.ask("DELETE", "/_search/scroll", {"scroll_id": json.loads(answer)["_scroll_id"]})
        return answer

    with closing(Gateway(elasticsearch8)) as gateway:
        gateway.change = expire
        assert move_here(jobledger, written, gateway.url)
    assert b"search_context_missing" in pages[3]
    assert without_ads(jobledger.export("jobs")) == without_ads(JOBS)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda found: found | {"timed_out": True},
        lambda found: found | {"_shards": found["_shards"] | {"failed": 1}},
        lambda found: found | {"hits": found["hits"] | {"hits": []}},
    ],
)
def test_a_partial_answer_stops_it_and_the_next_run_goes_on(jobledger, old, move, monkeypatch, spoil):
    monkeypatch.setattr(old_indices, "_PAGE_SIZE", 1)
    for cluster, days in ((1, 5), (2, 0), (3, 0)):
        old.add(old.job(cluster, days))
    with closing(Gateway(old.server)) as gateway:
        gateway.change = lambda target, answer: (
            json.dumps(spoil(json.loads(answer))).encode()
            if target == "/_search/scroll" and b"hits" in answer
            else answer
        )
        with pytest.raises(UnavailableError, match=r"only a part|1 documents early"):
            move_here(jobledger, old.name, gateway.url)
        gateway.change = lambda _target, answer: answer
        assert "Read 2 jobs" in jobledger("ingest", "--adstash", old.name, "--adstash-url", gateway.url).stdout
    assert len(jobledger.export("jobs")) == 3


def test_a_closed_index_and_a_wrong_pattern_are_errors(jobledger, old, move):
    assert "No index that matches nothing-*" in move("nothing-*", status=1).stderr
    old.server.ask("POST", f"/{old.name}/_close")
    assert f"{old.name} at {old.server.url} is closed" in move(f"{old.name}*", status=1).stderr
    assert not (jobledger.folder / "jobledger.db").exists()


@pytest.mark.parametrize(
    ("section", "sent"),
    [({}, None), ({"api_key": "old"}, "ApiKey old"), ({"api_key": "old", "url": "http://127.0.0.1:1"}, None)],
)
def test_another_address_gets_only_the_login_that_is_meant_for_it(jobledger, section, sent):
    logins = []
    with closing(RawServer(None)) as server:
        server.answer = lambda request: (logins.append(request.headers["authorization"]), request.send_error(401))
        jobledger.configure(elasticsearch={"url": server.url, "api_key": "ours"}, adstash=section)
        error = jobledger.error("ingest", "--adstash", "htcondor-*", "--adstash-url", server.url, status=1)
    assert (logins, "Check [adstash] username" in error) == ([sent], True)


def test_the_right_to_read_is_enough(jobledger, secure_elasticsearch, prefix):
    server, dump = secure_elasticsearch, captures.DATA / "adstash/dags.json.gz"
    hits = [json.loads(line) for line in gzip.decompress(dump.read_bytes()).splitlines()]
    # Without adstash's mapping, as after a copy by another tool.
    for number, hit in enumerate(hits[:3]):
        server.ask("PUT", f"/{prefix}-old/_doc/{number}?refresh=true", hit["_source"])
    login = {"username": "jobledger_reader", "password": "jobledger_reader-secret"}
    jobledger.configure(adstash={"url": server.url, "ca_file": server.ca_file, **login})
    assert "Read 3 jobs" in jobledger("ingest", "--adstash", f"{prefix}-*").stdout
    server.drop_indices(prefix)
