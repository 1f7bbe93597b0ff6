"""What `prune` drops and what it keeps. Times are days after T0, which is 2 March 2026."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from jobledger.commands.prune import prune_store
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.maintenance.retention import pruning
from jobledger_consumers.maintenance.retention.settings import RetentionSettings
from jobledger_consumers.stores.elasticsearch import markers
from jobledger_consumers.stores.elasticsearch import pruning as search_pruning
from jobledger_consumers.stores.elasticsearch.client import SearchClient
from jobledger_consumers.stores.elasticsearch.indices import FORMAT_VERSION
from jobledger_consumers.stores.sqlite.pruning import SqlitePruner
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_schemas.events import Gap, Heartbeat, Position
from jobledger_schemas.records import GapRecord, JobRecord, RunRecord, SampleRecord, SchedulerRecord
from tests.contract.conftest import Ledger
from tests.support.folding import events_of, history_events, records_of
from tests.support.gateway import Gateway
from tests.support.queue_logs import T0, job_id, text
from tests.support.samples import watch

DAY = 86_400
DAGMAN = {"JobUniverse": 7, "Cmd": text("/usr/bin/condor_dagman")}
STAMP = {"jobledger_format": FORMAT_VERSION}
EVERYTHING = {"jobs": 100, "runs": 100, "samples": 100}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(markers, "GRACE_SECONDS", 0)
    monkeypatch.setattr(pruning, "_BATCH_SIZE", 3)
    monkeypatch.setattr(search_pruning, "_PAGE_SIZE", 3)


@pytest.fixture
def prune(capsys):
    def run(ledger, *, dry_run=False, **days):
        prune_store(ledger.store, {kind: T0 + day * DAY for kind, day in days.items()}, dry_run=dry_run)
        return capsys.readouterr().out.replace(f"{ledger.prefix}-", "").splitlines()

    return run


def job(log, cluster, submitted, ended, **attributes):
    """With two runs, of which the second is under way if it has not ended. Returns samples of the first."""
    at = submitted * DAY
    key = log.submit(cluster, at, **attributes)
    log.start(key, at + 10)
    log.evict(key, at + 110)
    log.start(key, at + 200)
    if ended is not None:
        log.complete(key, ended * DAY + 300)
    return watch(key, at + 10, [1, 2], at=at)


def left(ledger, record_class):
    """How many records each cluster has."""
    ledger.store.refresh()
    return Counter(int(float(record.id.split("#")[1])) for record in ledger.store.records(record_class))


def indices(ledger):
    found = ledger.server.ask("GET", f"/_resolve/index/{ledger.prefix}-*")["indices"]
    return {index["name"].removeprefix(f"{ledger.prefix}-") for index in found}


def test_only_jobs_that_ended_long_ago_go_and_the_dry_run_says_the_same(any_ledger, log, prune):
    ledger = any_ledger
    samples = [
        *job(log, 1, 0, 1),
        *job(log, 2, 0, None),
        *job(log, 3, 0, 101),
        *(sample for cluster in (4, 5, 6, 7) for sample in job(log, cluster, 35, 99)),
    ]
    log.submit(8, JobStatus=5)
    # An epoch that cannot be true puts a job in the undated index.
    log.submit(9, at=1 - T0)
    log.status(log.submit(10, at=1 - T0), 3, DAY)
    log.destroy("10.0")
    ledger.index([*events_of(log.path), *samples])
    before = ledger.records()

    planned = prune(ledger, dry_run=True, **EVERYTHING)
    assert ledger.records() == before
    assert list(ledger.store.records(GapRecord)) == []
    since, kept = "from before 2026-06-10 10:00 UTC", "more kept for a job or DAG that is open or ended later"
    emptied = [f"Index {kind}-2026.04: would be deleted" for kind in EVERYTHING] if ledger.server else []
    assert planned == [
        f"Would drop 6 jobs {since}.",
        f"Would drop 10 runs {since}; 2 {kept}.",
        f"Would drop 10 samples {since}; 4 {kept}.",
        *emptied,
    ]

    done = prune(ledger, **EVERYTHING)
    assert done == [line.replace("Would drop", "Dropped").replace("would be ", "") for line in planned]
    jobs, runs = before
    assert ledger.records() == (
        [each for each in jobs if each["job_id"] in ("2.0", "3.0", "8.0", "9.0")],
        [each for each in runs if each["job_id"] in ("2.0", "3.0")],
    )
    assert left(ledger, SampleRecord) == {2: 2, 3: 2}
    assert len(list(ledger.store.states())) == 4
    if ledger.server:
        assert indices(ledger) == {"jobs-2026.03", "jobs-undated", "runs-2026.03", "samples-2026.03", "gaps-all"}
    assert [line.split()[1] for line in prune(ledger, **EVERYTHING)] == ["0"] * 3


def test_a_dag_is_kept_whole_until_its_last_job_is_due(ledger, log, prune):
    def node(cluster, parent, submitted, ended, **attributes):
        job(log, cluster, submitted, ended, DAGManJobId=parent, DAGNodeName=text(f"n{cluster}"), **attributes)

    for dag in (1, 11, 21):
        log.start(log.submit(dag, **DAGMAN), 0)
        node(dag + 1, dag, 0, 1)
        node(dag + 2, dag, 0, None, **DAGMAN)
        node(dag + 3, dag + 2, 0, 1)
    # The first is still running. The second left a node behind, which ended later. The third is over.
    node(15, 13, 35, 120)
    for dag in (3, 13, 11, 23, 21):
        log.complete(f"{dag}.0", 40 * DAY)
    ledger.ingest(log)
    prune(ledger, jobs=100, runs=100)
    assert set(left(ledger, JobRecord)) == set(left(ledger, RunRecord)) == {1, 2, 3, 4, 11, 12, 13, 14, 15}
    prune(ledger, jobs=121, runs=121)
    assert set(left(ledger, JobRecord)) == set(left(ledger, RunRecord)) == {1, 2, 3, 4}


def test_runs_that_outlast_their_job_are_never_counted_twice(ledger, log, prune):
    job(log, 1, 0, 50, Notes=text("bulky"))
    ledger.ingest(log)
    _, runs = ledger.records()
    for days in ({"jobs": 100}, {"jobs": 100, "runs": 20}):
        prune(ledger, **days)
        assert ledger.records() == ([], runs)
        assert [state.ad for state in ledger.store.states()] == [{}]
        # History knows only the last run, and would add one for the first if the store had forgotten it.
        ledger.index(history_events(log.history))
        jobs, again = ledger.records()
        assert [each["id"] for each in again] == [each["id"] for each in runs]
        assert jobs[0]["core_seconds"] == sum(run["core_seconds"] for run in again)
    prune(ledger, jobs=100)
    prune(ledger, jobs=100, runs=60)
    assert (ledger.records(), list(ledger.store.states())) == (([], []), [])


def test_each_kind_goes_only_by_its_own_setting(ledger, log, prune):
    heard = [
        Heartbeat(position=Position("queue_log"), system="htcondor", scheduler=name, time=T0 + day * DAY)
        for name, day in (("retired", 1), ("busy", 101))
    ]
    gaps = [Gap(f"gap{day}", "log_rotated", T0 + day * DAY) for day in (1, 101)]
    # Only a worker node has told of the other jobs, and one of them is still being watched.
    samples = [*job(log, 1, 0, 1), *watch("2.0", 0, [1]), *watch("2.0", 101 * DAY, [1]), watch("3.0", 0, [1, 2])[0]]
    ledger.index([*events_of(log.path), *samples, *heard, *gaps])
    jobs, runs = ledger.records()
    prune(ledger, samples=100, schedulers=100)
    assert (ledger.records(), left(ledger, SampleRecord)) == ((jobs, runs), {2: 2})
    assert [each.scheduler for each in ledger.store.records(SchedulerRecord)] == ["busy"]
    prune(ledger, runs=100)
    assert ledger.records() == (jobs, [])
    assert [gap.id for gap in ledger.store.records(GapRecord)] == ["gap1", "gap101", "pruned/runs"]
    prune(ledger, jobs=100, runs=100, gaps=100)
    prune(ledger, jobs=101, runs=101, gaps=101)
    assert [gap.id for gap in ledger.store.records(GapRecord)] == ["gap101", "pruned/jobs", "pruned/runs"]


def test_an_edited_id_stays_known_while_its_job_is_open(ledger, log, prune):
    key = log.submit(1)
    log.set(key, GlobalJobId=text(job_id(key, 77)))
    log.start(key, 10)
    ledger.index([*events_of(log.path), *watch(key, 10, [1, 2], at=77)])
    prune(ledger, **EVERYTHING)
    assert left(ledger, SampleRecord) == {1: 2}
    log.complete(key, DAY)
    ledger.index(history_events(log.history))
    assert left(ledger, JobRecord) == {1: 1}
    prune(ledger, **EVERYTHING)
    prune(ledger, **EVERYTHING)
    assert (list(ledger.store.states()), left(ledger, SampleRecord)) == ([], {})


def before_first(monkeypatch, owner, method, fits, action):
    """Have something happen just before the first call that fits. Returns a list that says whether it has."""
    original, happened = getattr(owner, method), []

    def interposed(self, *arguments):
        if not happened and fits(*arguments):
            happened.append(True)
            action()
        return original(self, *arguments)

    monkeypatch.setattr(owner, method, interposed)
    return happened


@pytest.mark.parametrize(
    ("days", "moment"),
    [
        ({"jobs": 100, "runs": 100}, "runs"),
        ({"jobs": 100, "runs": 100}, "jobs"),
        ({"jobs": 100}, "jobs"),
        ({"runs": 100}, "runs"),
        ({"samples": 100}, "samples"),
    ],
    ids=str,
)
def test_a_job_that_reopens_between_the_check_and_the_deletion_loses_nothing(
    ledger, log, prune, monkeypatch, days, moment
):
    samples = job(log, 1, 0, None)
    log.complete("1.0", DAY, leave=False)
    ledger.index([*(earlier := events_of(log.path)), *samples])
    log.status("1.0", 1, 2 * DAY)
    log.start("1.0", 200 * DAY)
    events = [*events_of(log.path), *samples]

    def reopen():
        consumer = ledger.open()
        index_events(consumer, events[len(earlier) : -len(samples)])
        consumer.close()

    if ledger.server:

        def is_deletion(_method, target, body=b"", *_):
            return target.startswith("/_bulk") and f"-{moment}-2026".encode() in body.partition(b"\n")[0]

        happened = before_first(monkeypatch, SearchClient, "request", is_deletion, reopen)
    else:
        method = "drop_jobs" if "jobs" in days else "drop_details"
        happened = before_first(monkeypatch, SqlitePruner, method, lambda *_: True, reopen)
    said = prune(ledger, **days)
    assert happened
    assert all(line.startswith("Dropped 0 ") for line in said)
    jobs, runs = ledger.records()
    assert [(each["state"], each["run_count"]) for each in jobs] == [("running", 3)]
    assert [run["id"] for run in runs] == [run["id"] for run in records_of(events)[1]]
    assert left(ledger, SampleRecord) == {1: 2}


@pytest.mark.parametrize("days", [{"jobs": 100, "runs": 100}, {"runs": 100}], ids=str)
@pytest.mark.parametrize("moment", ["_search", "_bulk"])
def test_a_job_that_reopens_under_a_prune_that_is_killed_keeps_its_runs(
    one_server, log, prune, monkeypatch, days, moment
):
    ledger = one_server
    job(log, 1, 0, None)
    log.complete("1.0", DAY, leave=False)
    ledger.index(earlier := events_of(log.path))
    log.status("1.0", 1, 2 * DAY)
    log.start("1.0", 200 * DAY)
    events = events_of(log.path)

    def is_about_its_runs(_method, target, body=b"", *_):
        return moment in target and (b'"delete"' in body if isinstance(body, bytes) else body.get("version"))

    def reopen():
        ledger.index(events[len(earlier) :])
        ledger.store.refresh()

    def kill(*_):
        raise KeyboardInterrupt

    happened = before_first(monkeypatch, SearchClient, "request", is_about_its_runs, reopen)
    monkeypatch.setattr(search_pruning.ElasticsearchPruner, "_put_back", kill)
    with pytest.raises(KeyboardInterrupt):
        prune(ledger, **days)
    assert happened
    assert ledger.records() == records_of(earlier + events[len(earlier) :])
    assert left(ledger, RunRecord) == {1: 3}


@pytest.fixture
def late(log):
    """The events of a job that is old, and those of one that comes later to the same indices."""
    job(log, 1, 0, 1)
    earlier = events_of(log.path)
    samples = job(log, 2, 0, None)
    return earlier, [*(event for event in events_of(log.path) if event.job.id == job_id("2.0")), samples[0]]


def deletes_an_index(method, *_):
    return method == "DELETE"


def is_bulk(_method, target, *_):
    return target.startswith("/_bulk")


def marked(ledger):
    ledger.store.refresh()
    hits = ledger.server.search(f"{ledger.prefix}-*", query={"ids": {"values": [markers.MARKER_ID]}})["hits"]["hits"]
    return {hit["_index"].removeprefix(f"{ledger.prefix}-") for hit in hits}


def blocks(ledger):
    return ledger.server.ask("GET", f"/{ledger.prefix}-*/_settings?filter_path=*.settings.index.blocks")


def assert_stored(ledger, events):
    """Whole, and in indices that have our mapping."""
    assert ledger.records() == records_of(events)
    assert (left(ledger, SampleRecord), marked(ledger), blocks(ledger)) == ({2: 1}, set(), {})
    for index in ledger.server.ask("GET", f"/{ledger.prefix}-*/_mapping").values():
        assert index["mappings"]["_meta"] == STAMP


def test_a_write_before_the_marker_keeps_its_index(any_server, late, prune, monkeypatch):
    ledger, (earlier, events) = any_server, late
    ledger.index(earlier)
    before_first(monkeypatch, markers.Markers, "place", lambda *_: True, lambda: ledger.index(events))
    assert prune(ledger, jobs=100, runs=100)[2:] == []
    assert_stored(ledger, events)


@pytest.mark.parametrize("moment", ["before its look", "before its write", "after its write"])
def test_a_write_between_the_count_and_the_deletion_is_kept(any_server, late, prune, monkeypatch, moment):
    """The writer is held until the count is done, and the deletion until the writer is at that moment."""
    ledger, (earlier, events) = any_server, late
    ledger.index(earlier)
    writer, send = ledger.open(), SearchClient.request
    is_held, is_counted, may_delete, is_deleted = (threading.Event() for _ in range(4))

    def interposed(client, *request):
        if threading.current_thread() is threading.main_thread():
            if deletes_an_index(*request):
                is_counted.set()
                assert may_delete.wait(60)
            return send(client, *request)
        is_first_write = is_bulk(*request) and b"-jobs-" in request[2] and not is_held.is_set()
        if is_first_write or (moment == "before its look" and not is_held.is_set()):
            is_held.set()
            assert is_counted.wait(60)
        answer = send(client, *request)
        if is_first_write and moment == "after its write":
            may_delete.set()
            assert is_deleted.wait(60)
        elif b'{"prune":' in answer.body:
            may_delete.set()
        return answer

    with monkeypatch.context() as patch, closing(writer), ThreadPoolExecutor() as thread:
        patch.setattr(SearchClient, "request", interposed)
        writing = thread.submit(index_events, writer, events)
        assert is_held.wait(60)
        said = prune(ledger, jobs=100, runs=100)
        is_deleted.set()
        writing.result()
    assert said[2:] == ["Index jobs-2026.03: deleted", "Index runs-2026.03: deleted"]
    assert_stored(ledger, events)


class DeletionHeld(Gateway):
    """It passes no request to delete on, and gives no answer to one."""

    def __init__(self, server):
        self.has_one, self.may_close = threading.Event(), threading.Event()
        super().__init__(server)

    def answer(self, request):
        if request.command != "DELETE":
            return super().answer(request)
        self.has_one.set()
        return self.may_close.wait(60)


def test_a_killed_prune_blocks_nothing_and_its_markers_expire(one_server, late, prune, jobledger, monkeypatch, caplog):
    ledger, (earlier, events) = one_server, late
    ledger.index([*earlier, *watch("1.0", 10, [1])])
    with closing(DeletionHeld(ledger.server)) as gateway:
        days = {f"{kind}_days": 1 for kind in EVERYTHING}
        jobledger.configure(elasticsearch={"url": gateway.url, "prefix": ledger.prefix}, retention=days)
        command = Path(sys.executable).with_name("jobledger")
        with subprocess.Popen([command, "prune"], env=jobledger.environment, cwd=jobledger.folder) as process:
            was_held = gateway.has_one.wait(60)
            process.kill()
        gateway.may_close.set()
    assert (was_held, blocks(ledger)) == (True, {})
    assert marked(ledger) == {f"{kind}-2026.03" for kind in EVERYTHING}
    assert (ledger.records(), list(ledger.store.states()), left(ledger, SampleRecord)) == (([], []), [], {})
    assert prune(ledger, dry_run=True, samples=100) == [
        "Would drop 0 samples from before 2026-06-10 10:00 UTC.",
        "Index samples-2026.03: would be deleted",
    ]

    monkeypatch.setattr(markers, "EXPIRY_SECONDS", 0.5)
    assert prune(ledger, samples=100)[1:] == ["Index samples-2026.03: deleted"]
    ledger.index(events)
    assert_stored(ledger, events)
    assert caplog.text.count("Waiting up to") == 1


def test_an_interrupted_prune_leaves_a_marker_only_where_its_deletion_may_land(one_server, log, prune, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    job(log, 1, 0, 1)
    one_server.ingest(log)
    for fits, expected in ((lambda *request: "_count" in request[1], set()), (deletes_an_index, {"runs-2026.03"})):
        with monkeypatch.context() as patch:
            before_first(patch, SearchClient, "request", fits, interrupt)
            with pytest.raises(KeyboardInterrupt):
                prune(one_server, runs=100)
        assert marked(one_server) == expected


def test_an_index_stays_if_its_marker_may_expire_or_cannot_be_written(one_server, log, prune, monkeypatch, caplog):
    job(log, 1, 0, 1)
    one_server.ingest(log)
    with monkeypatch.context() as patch:
        patch.setattr(markers, "DELETE_WITHIN_SECONDS", 0)
        assert (prune(one_server, jobs=100, runs=100)[2:], marked(one_server)) == ([], set())
    assert "too slow to delete" in caplog.text
    one_server.server.ask("PUT", f"/{one_server.prefix}-jobs-2026.03/_block/write")
    assert prune(one_server, jobs=100, runs=100)[2:] == ["Index runs-2026.03: deleted"]
    assert "jobs-2026.03 is not deleted, as it cannot be marked" in caplog.text


def test_removing_the_marker_of_a_deleted_index_does_not_make_it_again(any_server, log, prune, monkeypatch):
    ledger = any_server
    job(log, 1, 0, 1)
    ledger.ingest(log)
    delete = partial(ledger.server.ask, "DELETE", f"/{ledger.prefix}-runs-2026.03")
    before_first(monkeypatch, markers.Markers, "remove", lambda *_: True, delete)
    monkeypatch.setattr(markers, "DELETE_WITHIN_SECONDS", 0)
    prune(ledger, runs=100)
    assert indices(ledger) == {"jobs-2026.03", "gaps-all"}


def test_the_blocks_of_an_earlier_release_s_killed_prune_are_lifted(one_server, log, prune):
    job(log, 1, 0, None)
    one_server.ingest(log)
    index, ask = f"/{one_server.prefix}-runs-2026.03", one_server.server.ask
    ask("PUT", f"{index}/_mapping", {"_meta": STAMP | {"jobledger_removal": {"was_blocked": False}}})
    ask("PUT", f"{index}/_settings", {"index.blocks.write": True, "index.blocks.read": True})
    with pytest.raises(UnavailableError, match="run `prune` again"):
        one_server.ingest(log)
    prune(one_server, runs=100)
    one_server.ingest(log)
    assert (one_server.records(), blocks(one_server)) == (log.records(), {})


def test_other_prefixes_copies_and_closed_indices_are_left_alone(one_server, log, prune):
    ledger, server = one_server, one_server.server
    job(log, 1, 0, 1)
    covered = Ledger(server, f"{ledger.prefix}-jobs", None)
    for each in (ledger, covered):
        each.ingest(log)
    theirs = covered.records()
    assert ledger.records() == theirs
    server.ask("PUT", f"/{ledger.prefix}-runs-2026.03-copy")

    server.ask("POST", f"/{ledger.prefix}-jobs-2026.03/_close")
    with pytest.raises(JobledgerError, match=r"jobs-2026\.03 is closed"):
        prune(ledger, runs=100)
    server.ask("POST", f"/{ledger.prefix}-jobs-2026.03/_open")
    assert ledger.records() == theirs

    server.ask("DELETE", f"/{ledger.prefix}-runs-2026.03-copy")
    server.ask("PUT", f"/{ledger.prefix}-runs-2026.03-copy", {"mappings": {"properties": {"id": {"type": "keyword"}}}})
    prune(ledger, **EVERYTHING)
    assert indices(ledger) == {"gaps-all", "runs-2026.03-copy", "jobs-jobs-2026.03", "jobs-runs-2026.03"}
    assert covered.records() == theirs
    covered.store.close()


def test_reports_and_audits_of_a_pruned_period_do_not_pass_for_complete(jobledger, log):
    today = int(time.time() - T0) // DAY
    job(log, 1, today - 400, today - 399)
    job(log, 2, today - 20, today - 19)
    jobledger("ingest", log.path)
    assert "Nothing to prune" in jobledger("prune").stdout
    jobledger.configure(retention={"jobs_days": 365, "runs_days": 365})
    assert jobledger("prune").stdout.startswith("Dropped 1 job from before ")

    def warnings(*period):
        said = json.loads(jobledger("report", "--format", "json", *period).stdout)["warnings"]
        return [each.partition(" are pruned, ")[2] for each in said if "pruned" in each or "gap" in each]

    assert warnings() == ["so failures and holds are missing before then.", "so usage is missing before then."]
    assert warnings("--from", time.strftime("%Y-%m-%d", time.gmtime(time.time() - 300 * DAY))) == []
    audit = jobledger("audit", log.history, status=1).stdout.splitlines()
    assert audit[0].endswith("missing (it ended in a period that is pruned)")
    assert audit[1:] == ["Jobs checked: 2. Missing or different: 1."]


@pytest.mark.parametrize(
    ("days", "words"),
    [
        ({"jobs_days": 0}, "leave it out to keep them"),
        ({"samples_days": -1}, "from 1 to"),
        ({"gaps_days": 10}, "would hide the gaps"),
        ({"gaps_days": 10, "jobs_days": 5, "runs_days": 20}, "would hide the gaps"),
    ],
)
def test_wrong_settings_are_refused(days, words):
    with pytest.raises(ValueError, match=words):
        RetentionSettings(**days)
