"""`show` and `wait`, as commands, on SQLite and on Elasticsearch."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from jobledger_consumers.show.dag_tree import dag_tree
from jobledger_consumers.stores.elasticsearch import store as search_store
from jobledger_schemas.events import Dag
from tests.support import paper
from tests.support.folding import events_of, fields
from tests.support.queue_logs import T0, job_id, text
from tests.support.samples import watch

DAGMAN = {"JobUniverse": 7, "Cmd": text("/usr/bin/condor_dagman")}
two_stores = pytest.mark.parametrize(
    "ledger", ["sqlite", pytest.param("elasticsearch8", marks=pytest.mark.slow)], indirect=True
)


@pytest.fixture
def index(ledger, jobledger, tmp_path):
    """Points the commands at the store, and puts events in it."""
    if ledger.server:
        jobledger.configure(elasticsearch={"url": ledger.server.url, "prefix": ledger.prefix})
    else:
        (tmp_path / "jobledger.db").symlink_to("ledger.db")

    def put(events):
        ledger.index(events)
        ledger.records()

    return put


def node(log, cluster, name, parent, at, codes=(0,), **attributes):
    log.submit(cluster, at, procs=len(codes), DAGManJobId=parent, DAGNodeName=text(name), **attributes)
    for proc, code in enumerate(codes):
        log.start(f"{cluster}.{proc}", at)
        if code is not None:
            log.complete(f"{cluster}.{proc}", at + 900, code)


@pytest.fixture
def nested_dag(log):
    log.start(log.submit(1, **DAGMAN), 0)
    node(log, 2, "fine", 1, 0)
    node(log, 3, "inner", 1, 0, [None], **DAGMAN)
    node(log, 4, "many", 1, 0, [0, 2, 0], RequestCpus=2)
    node(log, 9, "retried", 3, 0, [1])
    node(log, 10, "retried", 3, 1000)
    node(log, 11, "busy", 3, 1000, [None])
    log.set("1.0", DAG_NodesTotal=4, DAG_NodesDone=1, DAG_NodesFailed=2)
    return events_of(log.path)


@two_stores
def test_a_job_is_shown_with_its_history_and_usage(index, jobledger, log):
    job = log.submit(12, RequestCpus=2, RequestMemory=2048, JobBatchName=text("red\x1b[31m"))
    log.start(job, 60)
    log.use_cpu(job, 100)
    log.status(job, 5, 660, HoldReason=text("Over its limit"), HoldReasonCode=34, HoldReasonSubCode=102)
    log.end_shadow(job, 660)
    log.status(job, 1, 3600)
    log.start(job, 3600, host="node2")
    log.use_cpu(job, 4100)
    log.set(job, ResidentSetSize_RAW=512 * 1024)
    log.complete(job, 7200, code=3)
    index(events_of(log.path))
    assert jobledger("show", "12.0").stdout.splitlines() == [
        "Job 12.0 of alice: failed (exit code 3)",
        f"  Id             {job_id(job)}",
        r"  Name           red\x1b[31m",
        "  Command        /bin/work",
        "  Failure class  exit_code",
        "",
        "What happened (UTC)",
        "  2026-03-02 10:00:00  submitted",
        "  2026-03-02 10:01:00  run 1 started on node1",
        "  2026-03-02 10:11:00  run 1 stopped by a hold, after 10 min with 1 min 40 s of CPU",
        "  2026-03-02 10:11:00  held (code 34.102): Over its limit",
        "  2026-03-02 11:00:00  released",
        "  2026-03-02 11:00:00  run 2 started on node2",
        "  2026-03-02 12:00:00  run 2 exited, exit code 3, after 1 h with 1 h 8 min of CPU",
        "  2026-03-02 12:00:00  failed (exit code 3)",
        "",
        "Usage",
        "  Given      2 cores",
        "  Wall time  1 h 10 min in 2 runs",
        "  CPU        1 h 10 min, 50% of what its cores could do",
        "  Memory     512 MiB at its peak, 25% of the 2 GiB requested",
        "  Waited     1 min for its first start",
        "  Held       49 min in holds that have ended",
        "  Wasted     2.333 core hours",
        "  Charged    2.333 core hours",
    ]
    details = json.loads(jobledger("show", job_id(job), "--json").stdout)
    assert fields(details, "job", "runs") == (*jobledger.export("jobs"), jobledger.export("runs"))
    assert [fields(hold, "code", "release_time") for hold in details["holds"]] == [(34, "2026-03-02T11:00:00Z")]


@two_stores
def test_a_dag_is_a_tree_with_the_failed_nodes_first(index, jobledger, nested_dag):
    index(nested_dag)
    assert jobledger("show", "1").stdout.partition("\n\nNodes")[2].splitlines() == [
        ": 4 in all, 1 done, 2 failed",
        "  1 node failed with no failed job: by a PRE or POST script, or at submission.",
        "  Each node stands here as its jobs do; a POST script may have overruled them.",
        "  many       failed     3 jobs from 4.0, 2 succeeded, 4.1 exit code 2, 45 min",
        "  inner      running    DAG 3.0 running",
        "    busy     running    11.0 running",
        "    retried  succeeded  attempt 1: 9.0 exit code 1, 15 min; attempt 2: 10.0 exit code 0, 15 min",
        "  fine       succeeded  2.0 exit code 0, 15 min",
        "",
        "Usage over all levels: 7 jobs, 7 runs",
        "  Wall time  1 h 30 min",
        "  CPU        0 s",
        "  Charged    2.250 core hours",
        "  Left out   1 run not yet ended",
    ]
    inner = json.loads(jobledger("show", "3.0", "--json").stdout)["dag"]
    assert fields(inner["totals"], "jobs", "core_seconds") == (3, 1800)
    assert [[jobs[0]["job_id"] for jobs in each["attempts"]] for each in inner["nodes"]] == [["11.0"], ["9.0", "10.0"]]


def test_the_job_that_failed_is_named_and_a_retried_sub_dag_has_each_node_once(jobledger, log):
    log.start(log.submit(1, **DAGMAN), 0)
    node(log, 2, "many", 1, 0, [None, 7])
    log.status("2.0", 3, 900)
    log.end_shadow("2.0", 900)
    for dag, code in ((3, 1), (5, 0)):
        node(log, dag, "inner", 1, dag, [None], **DAGMAN)
        node(log, dag + 1, "leaf", dag, dag, [code])
        log.complete(f"{dag}.0", 1000, code)
    jobledger("ingest", log.path)
    many, inner, leaf = (
        line for line in jobledger("show", "1").stdout.splitlines() if " min" in line and "Wall" not in line
    )
    assert many == "  many    failed     2 jobs from 2.0, 0 succeeded, 2.1 exit code 7, 30 min"
    assert inner.startswith("  inner   succeeded  attempt 1: DAG 3.0 failed")
    assert leaf == "    leaf  succeeded  attempt 1: 4.0 exit code 1, 15 min; attempt 2: 6.0 exit code 0, 15 min"


def test_wait_gives_a_run_that_has_just_been_started_time_to_make_its_database(jobledger, log):
    assert "There is no database" in jobledger.error("wait", "1", "--timeout", "0", status=1)
    log.run_through(1)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(jobledger, "wait", "1")
        jobledger.start("run", log.path)
    assert waiting.result().stdout.startswith("Job 1.0 of alice: succeeded")


def test_no_node_is_lost_between_pages(ledger, nested_dag, monkeypatch):
    monkeypatch.setattr(search_store, "_LARGEST_PAGE", 2)
    ledger.index(nested_dag)
    ledger.records()
    totals = dag_tree(ledger.store, job_id("1.0")).totals
    assert (totals.jobs, totals.core_seconds) == (7, 8100)


@two_stores
def test_a_number_that_fits_several_jobs_lists_them(index, jobledger, log):
    log.run_through(12)
    log.submit(120, procs=2)
    log.set("120.0", GlobalJobId=text(job_id("120.0", 5)))
    index(events_of(log.path) + events_of(log.path, name="other")[:1])
    for command in ("show", "wait"):
        done = jobledger(command, "12.0", status=2)
        assert done.stdout.splitlines() == [f"{job_id('12.0')}  alice  succeeded", f"other#12.0#{T0}  alice  idle"]
        assert "12.0 fits 2 jobs" in done.stderr
    matches = json.loads(jobledger("show", "120", "--json", status=2).stdout)["matches"]
    assert [job["job_id"] for job in matches] == ["120.0", "120.1"]
    assert jobledger("show", "other#12").stdout.startswith("Job 12.0 of alice: last seen idle at 2026-03-02 10:00")
    assert job_id("120.0") in jobledger("show", job_id("120.0", 5)).stdout
    assert "has no job 1" in jobledger.error("show", "1", status=1)
    assert "names no job" in jobledger.error("show", "my.dag", status=2)


@two_stores
def test_wait_blocks_until_a_job_that_has_not_even_arrived_finishes(index, jobledger, log):
    log.submit(9)
    index(events_of(log.path))
    assert "Job 9.0 of alice: idle" in jobledger.error("wait", "9.0", "--timeout", "0.3", status=4)
    assert "No job 1.0" in jobledger.error("wait", "1.0", "--timeout", "0", status=4)
    with ThreadPoolExecutor() as threads:
        waits = [threads.submit(jobledger, "wait", job, "--timeout", "200", status=None) for job in ("1.0", "2", "3.0")]
        for cluster in (1, 2):
            log.start(log.submit(cluster), 0)
        log.start(log.submit(3, **DAGMAN), 0)
        index(events_of(log.path))
        jobledger("wait", "1.0", "--timeout", "1", status=4)
        assert not any(each.done() for each in waits)
        log.set("3.0", DAG_Status=3)
        for job, code in (("1.0", 0), ("2.0", 1), ("3.0", 0)):
            log.complete(job, 10, code)
        index(events_of(log.path))
    assert [each.result().returncode for each in waits] == [0, 3, 3]
    assert json.loads(jobledger("wait", "1.0", "--json").stdout) == jobledger.export("jobs")[0]


@two_stores
def test_cpu_and_memory_are_drawn_over_time(index, jobledger, log):
    log.run_through(1)
    samples = [
        replace(sample, values=sample.values | {"cpu_cores": float(number > 1)})
        for number, sample in enumerate(watch("1.0", 10, [2.0**20 * size for size in (1, 1, 2, 4)], script="rows"))
    ]
    index(events_of(log.path) + samples + watch("1.0", 10, [2.0**40], owner="bob"))
    lines = jobledger("show", "1.0", PYTHONIOENCODING="utf-8").stdout.splitlines()
    assert "  Sampled      4 times over 30 s, 30% of its wall time" in lines
    cpu, memory = lines.index("CPU of run 1"), lines.index("Memory of run 1")
    assert lines[cpu + 1] == "  1.00 cores |" + " " * 20 + "█" * 40
    assert lines[memory + 1 :] == [
        "       4 MiB |" + " " * 40 + "█" * 20,
        "             |" + " " * 40 + "█" * 20,
        "             |" + " " * 20 + "█" * 40,
        "           0 |" + "█" * 60,
        "              10:00:20" + "+30 s".rjust(52),
    ]
    assert "           0 |" + "#" * 60 in jobledger("show", "1.0", PYTHONIOENCODING="ascii").stdout


def test_a_routed_node_is_one_attempt_with_the_usage_of_its_copy(ledger):
    dag = paper.job(paper.run("10:00", "12:00"), chargeable=False, dag=Dag(manager=True, cluster_id=1))
    place = Dag("A", dag.job.id, dag.job.id)
    source = paper.job(submitted="10:00", chargeable=False, dag=place)
    ledger.index([dag, source, paper.job(paper.run("10:00", "11:00"), dag=place, routed_from=source.job.job_id)])
    ledger.records()
    tree = dag_tree(ledger.store, dag.job.id)
    assert ([len(each.attempts) for each in tree.nodes], tree.totals.jobs, tree.totals.core_seconds) == ([1], 1, 3600)


def test_an_arrays_subjobs_are_found_by_it(ledger):
    ledger.index(
        paper.job(paper.run("10:00", "11:00"), array_id=array) for array in ("8[].pbs1", "8[].pbs1", "80[].pbs1")
    )
    ledger.records()
    assert [len(list(ledger.store.jobs_numbered(name, None))) for name in ("8[]", "8[].pbs1", "80[]")] == [2, 2, 1]
