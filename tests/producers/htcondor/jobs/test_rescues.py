"""What a DAGMan job's ad says of its file and of the run that it continues, from made-up queue logs and history."""

import itertools

import msgspec
import pytest

from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas.events import Finished
from tests.support import captures
from tests.support.folding import events_of, history_events, read_all, records_of, source_of
from tests.support.queue_logs import T0, job_id, text

USUAL = "-p 0 -f -l . -Lockfile my.dag.lock -Dag my.dag -AutoRescue 1 -DoRescueFrom 0"


def submit_dag(log, cluster, arguments=USUAL, **attributes):
    ad = {"JobUniverse": 7, "Cmd": text("/usr/bin/condor_dagman"), "Iwd": text("/home/alice")}
    ad |= {"Arguments": text(arguments)} if arguments else {}
    return log.submit(cluster, at=cluster * 100, **ad | attributes)


def report(log, job, status, done, submitted, completed):
    counts = {"DAG_NodesTotal": 9, "DAG_NodesDone": done, "DAG_NodesFailed": int(status == 2), "DAG_Status": status}
    log.set(job, DAG_JobsSubmitted=submitted, DAG_JobsCompleted=completed, **counts)


def start_dag(log, cluster, carried=0, options="", **attributes):
    job = submit_dag(log, cluster, f"{options} {USUAL}", **attributes)
    log.start(job, cluster * 100 + 1)
    report(log, job, 0, carried, 0, 0)
    return job


def run_dag(log, cluster, carried=0, good=2, forgiven=0, *, fails=True, **details):
    job = start_dag(log, cluster, carried, **details)
    report(log, job, 2 * fails, carried + good + forgiven, good + forgiven + fails, good)
    log.complete(job, cluster * 100 + 50, code=int(fails))


def links(events):
    dags = (job["dag"] for job in records_of(events)[0])
    return {dag["cluster_id"]: int(dag["rescue_of"].split("#")[1][:-2]) for dag in dags if dag and dag["rescue_of"]}


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        pytest.param([{}, {"carried": 2}, {"carried": 4, "fails": False}], {2: 1, 3: 2}, id="a chain"),
        pytest.param([{}, {}], {}, id="rescue file deleted"),
        pytest.param([{}, {}, {"carried": 2}], {3: 2}, id="a new chain"),
        pytest.param([{"good": 0}, {}], {2: 1}, id="nothing was done"),
        pytest.param([{"good": 0}, {"options": "-force"}], {}, id="forced"),
        pytest.param([{"good": 0}, {"options": "-AutoRescue 0"}], {}, id="told not to"),
        pytest.param([{"good": 0}, {"owner": "bob"}], {}, id="another owner"),
        pytest.param([{"good": 0}, {"Iwd": text("/elsewhere")}], {}, id="another folder"),
        pytest.param([{"good": 0, "fails": False}, {}], {}, id="after a success"),
        pytest.param([{"good": 0}, {"fails": False}, {}], {2: 1}, id="from scratch after a rescue"),
        pytest.param([{}, {"carried": 2, "fails": False}, {"carried": 2}], {2: 1, 3: 1}, id="the same file again"),
        pytest.param([{}, {"carried": 2}, {"carried": 2, "options": "-DoRescueFrom 1"}], {2: 1, 3: 1}, id="older file"),
        pytest.param([{}, {"carried": 6, "good": 0, "fails": False}], {}, id="a run between is missing"),
        pytest.param([{"carried": 1}, {"carried": 1}], {}, id="a node marked DONE"),
        pytest.param([{"good": 0, "forgiven": 2}, {"good": 0, "forgiven": 2}], {}, id="forgiven nodes"),
    ],
)
def test_links_from_the_log_and_from_history(log, runs, expected):
    for cluster, details in enumerate(runs, 1):
        run_dag(log, cluster, **details)
    assert links(events_of(log.path)) == expected
    assert links(history_events(log.history)) == expected


def test_the_log_tells_even_where_nodes_have_many_jobs(log):
    for cluster, carried in ((1, 1), (2, 1), (3, 3)):
        job = start_dag(log, cluster, carried)
        report(log, job, 2, done=carried + 2, submitted=21, completed=20)
        log.complete(job, cluster * 100 + 50, code=1)
    assert (links(events_of(log.path)), links(history_events(log.history))) == ({3: 2}, {})


def test_the_captured_rescue_run_is_the_only_one():
    assert links(events_of(captures.queue_log("dags"))) == links(history_events(*captures.history("dags"))) == {54: 2}


def test_a_run_that_fails_to_parse_is_passed_over(log):
    run_dag(log, 1)
    log.start(job := submit_dag(log, 2), 201)
    log.complete(job, 202, code=1)
    run_dag(log, 3, carried=2)
    assert links(events_of(log.path)) == links(history_events(log.history)) == {3: 1}


def test_a_dag_that_is_removed_while_held_leaves_nothing_to_continue(log):
    job = start_dag(log, 1)
    log.status(job, 5, 110)
    log.set(job, ExitCode=3)
    log.end_shadow(job, 110)
    log.status(job, 3, 120)
    log.destroy(job)
    run_dag(log, 2)
    assert links(events_of(log.path)) == links(history_events(log.history)) == {}


def test_history_in_any_order_of_files(log, tmp_path):
    for cluster in (1, 2, 3):
        run_dag(log, cluster, carried=2 * cluster - 2)
        log.history.rename(tmp_path / f"history.{cluster}")
    for files in itertools.permutations(tmp_path.glob("history.*")):
        assert links(history_events(*files)) == {2: 1, 3: 2}


def test_the_link_outlives_a_restart_and_a_compaction(log):
    run_dag(log, 1)
    read_all(source := source_of(log.path))
    log.compact()
    start_dag(log, 2, carried=2)
    assert links(read_all(source_of(log.path, source.checkpoint()))) == {2: 1}


@pytest.mark.parametrize("has_run_before", [False, True], ids=["a first start", "a gap"])
def test_a_run_that_only_history_has_is_continued_in_the_log(log, has_run_before):
    log.run_through(9)
    read_all(source := source_of(log.path))
    run_dag(log, 1)
    log.compact(keep=False)
    start_dag(log, 2, carried=2)
    checkpoint = source.checkpoint() if has_run_before else None
    assert links(read_all(source_of(log.path, checkpoint, history=log.history))) == {2: 1}


def test_a_run_that_only_the_log_has_is_continued_in_history(log):
    run_dag(log, 1)
    read_all(source := source_of(log.path))
    log.history.unlink()
    run_dag(log, 2, carried=2)
    assert links(read_all(HistorySource([log.history], None, (), AttributeSettings(), (), source.rescues))) == {2: 1}


def test_only_the_latest_failures_are_remembered(log, monkeypatch):
    monkeypatch.setattr("jobledger_producers.htcondor.jobs.rescues._RUNS_KEPT", 5)
    for cluster in range(1, 21):
        run_dag(log, cluster, Iwd=text(f"/home/{cluster}"))
    read_all(source := source_of(log.path))
    remembered = msgspec.json.decode(source.checkpoint())["rescues"]["runs"].values()
    assert sorted(order[1] for runs in remembered for order, _ in runs) == [16, 17, 18, 19, 20]


def test_a_sub_dag_whose_parent_is_not_there_does_not_pass_for_the_top(log):
    inner = submit_dag(log, 2, DAGManJobId=1, DAGNodeName=text("S"))
    log.submit(3, at=300, DAGManJobId=2, DAGNodeName=text("A"))
    node = log.records()[0][1]["dag"]
    assert (node["parent"], node["root"]) == (job_id(inner, 200), None)


def test_history_links_a_job_whose_dag_left_before_the_log_begins(log):
    run_dag(log, 1)
    node = log.submit(2, at=120, DAGManJobId=1, DAGNodeName=text("A"))
    log.compact(keep=False)
    read_all(source := source_of(log.path))
    log.start(node, 130)
    log.complete(node, 140)
    events = read_all(HistorySource([log.history], None, (), AttributeSettings(), source.known_jobs()))
    assert records_of(events)[0][1]["dag"]["root"] == job_id("1.0", 100)


@pytest.mark.parametrize(
    ("attributes", "file"),
    [
        ({"Arguments": text("-Lockfile x -Dag a/../b/./my.dag -Dag two.dag")}, "/home/alice/b/my.dag"),
        ({"Arguments": text("-Lockfile x -dag '/data/it''s \"a\" run.dag'")}, '/data/it\'s "a" run.dag'),
        ({"Args": text("-Lockfile x -Dag it's.dag")}, "/home/alice/it's.dag"),
        ({"Args": text(USUAL), "SUBMIT_Iwd": text("/laptop")}, "/laptop/my.dag"),
        ({"Arguments": text("-Lockfile x -Dag 'unclosed")}, None),
        ({"Arguments": text("-Lockfile x -Dag")}, None),
        ({"Arguments": f"strcat({text(USUAL)})"}, None),
        ({}, None),
    ],
)
def test_the_file_of_a_dag(log, attributes, file):
    submit_dag(log, 7, None, **attributes)
    dag = log.only_job()[0]["dag"]
    assert (dag["cluster_id"], dag["file"]) == (7, file)


@pytest.mark.parametrize("dropped", ["Arguments", "args", "Iwd"])
def test_a_site_can_withhold_the_file_and_keep_the_link(log, dropped):
    run_dag(log, 1)
    start_dag(log, 2, carried=2)
    events = read_all(source := source_of(log.path, drop=(dropped,)))
    assert links(events) == {2: 1}
    assert b"my.dag" not in msgspec.json.encode(events) + source.checkpoint()


def test_no_more_of_the_arguments_is_kept_or_can_be_reached(log):
    job = start_dag(log, 1, options="-insert_env T=CANARYTOKEN", Seen="isUndefined(Arguments)", Copy="Arguments")
    source = source_of(log.path, labels=("Seen", "Copy", "Arguments"))
    events = read_all(source)
    kept = repr([ad.merged() for ad in source._mirrored()]) + repr(source._attributes.remembered)
    captures.assert_no_canary(kept.encode() + source.checkpoint())
    log.complete(job, 150)
    (end,) = (event for event in read_all(source) if isinstance(event, Finished))
    captures.assert_no_canary(msgspec.json.encode([*events, end]))
    assert (end.job.labels, end.job.dag.file) == ({"Seen": "true"}, "/home/alice/my.dag")
    assert "Arguments" not in end.ad.attributes


def test_arguments_that_a_site_keeps_still_give_the_file(log):
    submit_dag(log, 1)
    job, _ = log.only_job(keep=("Arguments",))
    assert (job["ad"]["Arguments"], job["dag"]["file"]) == (USUAL, "/home/alice/my.dag")


def test_counts_that_dagman_could_not_bring_up_to_date_do_not_make_it_aborted(log):
    for cluster, updated in ((1, 100), (2, 399)):
        log.start(dag := log.submit(cluster, JobUniverse=7, Cmd=text("/usr/bin/condor_dagman")), 0)
        log.set(dag, DAG_Status=0, DAG_NodesTotal=2, DAG_NodesDone=1, DAG_AdUpdateTime=T0 + updated)
        log.complete(dag, 400)
    assert [job["dag"]["result"] for job in log.records()[0]] == ["succeeded", "aborted"]
