"""A DAG from the files beside it, however they lag each other."""

import json
import os
import random
import re
import shutil
import time

import pytest

from jobledger_producers.htcondor.dagman import declarations
from jobledger_producers.htcondor.dagman.declarations import SubDags
from jobledger_producers.htcondor.dagman.source import READING_ONCE
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import DamagedCheckpointError
from jobledger_schemas.events import Finished, Gap, RunStarted
from tests.support import captures, released
from tests.support.dag_files import FOLDER, copy_of, cut_before, dag_source, nested_in_mid_run
from tests.support.folding import read_all, records_of

# A DAG's result, its counts and the run that it continues; or a node's name and outcome. Then its parent and root.
NESTED = {
    "8.0": ("failed", 2, 1, 1, None, None, None),
    "21.0": ("A", "succeeded", "8.0", "8.0"),
    "25.0": ("failed", 2, 1, 1, None, "8.0", "8.0"),
    "34.0": ("failed", 2, 1, 1, "25.0", "8.0", "8.0"),
    "35.0": ("Y", "failed", "34.0", "8.0"),
}
RESCUED = {
    "10.0": ("failed", 2, 1, 1, None, None, None),
    "37.0": ("failed", 2, 1, 1, "10.0", None, None),
    "38.0": ("B", "failed", "37.0", "37.0"),
    "40.0": ("B", "failed", "37.0", "37.0"),
}
REMOVED = {
    "1.0": ("removed", 2, 1, 0, None, None, None),
    "19.0": ("A", "succeeded", "1.0", "1.0"),
    "28.0": ("B", "removed", "1.0", "1.0"),
}
CAPTURES = {"nested": NESTED, "rescue/2": RESCUED, "removed": REMOVED, "syntax": {"5.0": ("failed", *[None] * 6)}}
RESCUED_ON_25 = {
    "23.0": ("failed", 2, 1, 1, None, None, None),
    "26.0": ("succeeded", 2, 2, 0, "23.0", None, None),
    "27.0": ("B", "succeeded", "26.0", "26.0"),
}
WANTED = CAPTURES | {"25": RESCUED_ON_25} | {f"{name} as 25": CAPTURES[name] for name in ("nested", "removed")}


@pytest.fixture
def utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def rows(events):
    found = {}
    for job in records_of(events)[0]:
        dag = job["dag"]
        continued, *above = (dag[name] and dag[name].split("#")[1] for name in ("rescue_of", "parent", "root"))
        of_dag = (dag["result"], dag["nodes_total"], dag["nodes_done"], dag["nodes_failed"], continued)
        found[job["job_id"]] = (*((dag["node"], job["outcome"]) if job["chargeable"] else of_dag), *above)
    return found


def laid_out(name, folder):
    """HTCondor 25's own DAG has no sub-DAG and no hold, so those of 23.9 are also tried without the job's name."""
    if name == "25":
        return shutil.copytree(captures.DATA / "htcondor-25/dag_rescued", folder, dirs_exist_ok=True) / "my.dag"
    dag = copy_of(name.removesuffix(" as 25"), folder)
    for path in folder.rglob("*.dagman.out") if name.endswith(" as 25") else ():
        path.write_text(re.sub(r"condor_scheduniv_exec\.\d+\.0", "condor_dagman", path.read_text()))
    return dag


def ends(events):
    return [event for event in events if isinstance(event, Finished)]


@pytest.mark.parametrize("name", WANTED)
def test_afterwards_each_job_ends_once_with_all_its_figures(name, tmp_path):
    events = read_all(dag_source(laid_out(name, tmp_path)))
    assert rows(events) == rows(ends(events)) == WANTED[name]
    assert len(ends(events)) == len(WANTED[name])


def test_an_unnamed_run_that_force_took_from_the_log_gives_its_counts_to_no_other(tmp_path):
    dag, log = laid_out("nested as 25", tmp_path), tmp_path / "sub/inner.dag.dagman.log"
    log.write_text(log.read_text()[log.read_text().index("000 (034.") :])
    (tmp_path / "sub/inner.dag.metrics").unlink()
    debug_log = tmp_path / "sub/inner.dag.dagman.out"
    first, _, second = debug_log.read_text().partition("EXITING")
    debug_log.write_text(first.replace("Of 2 nodes", "Of 9 nodes") + "EXITING" + second)
    assert rows(read_all(dag_source(dag, wait_limits=READING_ONCE)))["34.0"] == ("failed", 2, 1, 1, None, "8.0", "8.0")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", WANTED)
def test_files_that_grow_out_of_step_through_restarts(name, seed, tmp_path):
    chance, dag = random.Random(seed), laid_out(name, tmp_path)
    unwritten = {path: path.read_bytes() for path in sorted(tmp_path.rglob("*.dag.*"))}
    for path in unwritten:
        path.unlink()
    source, checkpoint, events = dag_source(dag), None, []
    while unwritten:
        path = chance.choice(list(unwritten))
        size = chance.randrange(1, 3000 if path.suffix == ".out" else 500)
        with path.open("ab") as file:
            file.write(unwritten[path][:size])
        unwritten[path] = unwritten[path][size:]
        unwritten = {path: rest for path, rest in unwritten.items() if rest}
        events += read_all(source)
        checkpoint = source.checkpoint() or checkpoint
        if chance.random() < 0.2 or not unwritten:
            source.close()
            source = dag_source(dag, checkpoint)
    events += read_all(source)
    assert rows(events) == WANTED[name]
    for end in ends(events):
        assert rows([end]).items() <= WANTED[name].items()
    assert source.stats.is_whole


def test_a_start_and_an_end_have_their_true_times():
    events = [event for event in read_all(dag_source(FOLDER / "removed/my.dag")) if event.job.job_id == "1.0"]
    first, second = (event for event in events if isinstance(event, RunStarted))
    (end,) = ends(events)
    submitted = end.job.submit_time
    assert (first.job.dag.manager, first.job.dag.cluster_id) == (True, 1)
    assert first.job.dag.file == str(FOLDER / "removed/my.dag")
    assert [each.status.since - submitted for each in (first, second, end)] == [1, 17, 29]
    assert (end.end.time - submitted, end.status.hold_count, [run.wall_seconds for run in end.runs]) == (
        29,
        1,
        [13, 12],
    )


def test_counts_are_live(tmp_path):
    found = rows(read_all(dag_source(nested_in_mid_run(tmp_path))))
    assert (found["8.0"], found["34.0"]) == ((None, 2, 1, 0, None, None, None), (None, 2, 1, 0, "25.0", "8.0", "8.0"))


def test_each_run_keeps_its_nodes_though_the_next_empties_their_log(tmp_path, caplog):
    source, events = dag_source(tmp_path / "my.dag"), []
    for run in "123":
        copy_of(f"rescue/{run}", tmp_path)
        events += read_all(source)
    parents = [row[-2] for row in rows(events).values() if row[-2]]
    assert sorted(parents) == ["10.0"] * 3 + ["37.0"] * 2 + ["43.0"]
    assert rows(events)["43.0"] == ("succeeded", 2, 2, 0, "37.0", None, None)
    assert (source.stats.gaps, caplog.text) == (0, "")


def test_nodes_of_a_new_run_are_not_given_to_an_old_one_that_still_seems_to_run(tmp_path):
    source = dag_source(copy_of("rescue/1", tmp_path))
    cut_before(tmp_path / "my.dag.dagman.log", b"Job terminated")
    events = read_all(source)
    (tmp_path / "my.dag.nodes.log").write_bytes((FOLDER / "rescue/2/my.dag.nodes.log").read_bytes())
    assert read_all(source) == []
    copy_of("rescue/2", tmp_path)
    assert rows(ends(events + read_all(source))).items() >= RESCUED.items()


def test_nodes_whose_ends_were_emptied_away_are_closed_with_a_gap(tmp_path):
    source = dag_source(copy_of("rescue/1", tmp_path))
    cut_before(tmp_path / "my.dag.nodes.log", b"Job terminated")
    cut_before(tmp_path / "my.dag.dagman.log", b"Job terminated")
    events = read_all(source)
    events += read_all(dag_source(copy_of("rescue/2", tmp_path), source.checkpoint()))
    assert [row for row in rows(events).values() if row[1] == "unknown"] == [("B", "unknown", "10.0", "10.0")]
    assert sum(isinstance(event, Gap) for event in events) == 1


def test_nodes_that_are_gone_from_the_log_are_mentioned(caplog):
    read_all(dag_source(FOLDER / "rescue/2/my.dag"))
    (line,) = caplog.messages
    assert "The nodes of DAG 10.0 are not in" in line


def test_an_end_waits_for_its_figures_but_not_for_ever(tmp_path, caplog):
    dag = copy_of("rescue/1", tmp_path)
    cut_before(tmp_path / "my.dag.dagman.out", b"ULOG_JOB_TERMINATED")
    (tmp_path / "my.dag.metrics").write_text('{"dagman_id": "9", "end_time": 1, "jobs": 5}')
    patient, impatient = dag_source(dag), dag_source(dag, wait_limits=READING_ONCE)
    assert "10.0" not in rows(ends(read_all(patient)))
    assert patient.checkpoint() is None
    events = read_all(impatient)
    assert rows(events)["10.0"] == ("failed", *[None] * 6)
    assert "no node counts" in caplog.text
    copy_of("rescue/1", tmp_path)
    assert rows(ends(read_all(patient)))["10.0"] == rows(events + read_all(impatient))["10.0"] == RESCUED["10.0"]


@pytest.mark.parametrize("version", [1, 2])
def test_the_metrics_file_stands_in_for_the_debug_log(tmp_path, version):
    source, events = dag_source(tmp_path / "my.dag"), []
    for run in "12":
        copy_of(f"rescue/{run}", tmp_path)
        (tmp_path / "my.dag.dagman.out").unlink()
        if version == 2:
            older = json.loads((tmp_path / "my.dag.metrics").read_text())
            newer = {name.replace("jobs", "nodes"): value for name, value in older.items()}
            newer |= {"metrics_version": 2, "jobs_submitted": 70, "jobs_succeeded": 30, "jobs_failed": 40}
            (tmp_path / "my.dag.metrics").write_text(json.dumps(newer))
        events += read_all(source)
    assert rows(ends(events)).items() >= RESCUED.items()


def test_a_sub_dag_without_files_is_still_a_dag(tmp_path):
    dag = copy_of("nested", tmp_path)
    for path in (tmp_path / "sub").glob("*.dag.*"):
        path.unlink()
    assert rows(read_all(dag_source(dag, wait_limits=READING_ONCE)))["34.0"] == ("failed", *[None] * 4, "8.0", "8.0")


def test_nodes_are_recorded_even_without_their_dag(tmp_path):
    dag = copy_of("removed", tmp_path)
    (tmp_path / "my.dag.dagman.log").unlink()
    found = rows(read_all(dag_source(dag, wait_limits=READING_ONCE)))
    assert found == {"19.0": ("A", "succeeded", None, None), "28.0": ("B", "removed", None, None)}


def test_a_nodes_log_that_the_site_puts_elsewhere_is_found(tmp_path):
    dag, debug_log = copy_of("removed", tmp_path), tmp_path / "my.dag.dagman.out"
    moved = (tmp_path / "my.dag.nodes.log").rename(tmp_path / "elsewhere")
    debug_log.write_text(debug_log.read_text().replace("/home/alice/removed/./my.dag.nodes.log", str(moved)))
    assert rows(read_all(dag_source(dag))) == REMOVED


def test_its_logs_read_later_by_themselves_undo_nothing():
    events = read_all(dag_source(FOLDER / "nested/my.dag"))
    events += read_all(dag_source(FOLDER / "nested/sub/inner.dag"))
    for log in FOLDER.glob("nested/**/*.log"):
        events += read_all(EventLogSource(log, None, (), AttributeSettings()))
    assert rows(events) == NESTED


def test_a_site_can_withhold_the_file():
    events = read_all(dag_source(FOLDER / "nested/my.dag", drop=("Arguments",)))
    assert rows(events) == NESTED
    assert {event.job.dag.file for event in events} == {None}


def test_a_folder_whose_name_is_not_utf8(tmp_path):
    source = dag_source(copy_of("nested", tmp_path / os.fsdecode(b"caf\xe9")))
    assert rows(read_all(source)) == NESTED
    assert source.checkpoint()


def test_sub_dags_are_found_through_splices_and_includes(tmp_path):
    files = {
        "flow/my.dag": "subdag external A \\\n flow/a.dag\nSPLICE P part.dag DIR parts\n# SUBDAG EXTERNAL N a.dag\n"
        "INCLUDE flow/more.dag\nSPLICE\nSUBDAG\nINCLUDE\n",
        "flow/more.dag": 'INCLUDE flow/more.dag\r\n\tSUBDAG EXTERNAL C "c d.dag" DIR flow NOOP\r\n',
        "parts/part.dag": "SUBDAG EXTERNAL B b.dag DIR deep",
    }
    wanted = {"A": "flow/a.dag", "0.A": "flow/a.dag", "P+B": "parts/deep/b.dag", "C": "flow/c d.dag"}
    for name in (*files, *wanted.values()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(files.get(name, ""))
    declared = SubDags(tmp_path / "flow/my.dag")
    assert {node: declared.file_of(node) for node in wanted} == {node: tmp_path / name for node, name in wanted.items()}
    assert not declared.is_declared("N")


def test_sub_dags_of_the_other_files_of_one_submit_are_found(tmp_path):
    dag = laid_out("25", tmp_path)
    submit_file = tmp_path / "my.dag.condor.sub"
    submit_file.write_text(submit_file.read_text().replace("-Dag my.dag", "-Dag my.dag -Dag other' 'one.dag"))
    (tmp_path / "other one.dag").write_text("SUBDAG EXTERNAL S inner.dag\n")
    (tmp_path / "inner.dag").touch()
    assert SubDags(dag).file_of("1.S") == tmp_path / "inner.dag"


@pytest.mark.parametrize(
    ("lines", "last", "is_whole"),
    [
        ("SPLICE a {0}\nSPLICE b {0}\n", 30, False),
        ("INCLUDE {0}\nINCLUDE {0}\n", 0, False),
        ("SPLICE a {0}\n", 30, False),
        ("SPLICE a {0}\nSPLICE b d0.dag\nSPLICE c my.dag\n", None, True),
        ("SUBDAG EXTERNAL a {0}\nSUBDAG EXTERNAL b {0}\n", 0, True),
    ],
    ids=["splices", "includes", "deep", "cycle", "sub-DAGs"],
)
def test_files_that_double_or_form_a_cycle_cost_no_job(tmp_path, monkeypatch, caplog, lines, last, is_whole):
    monkeypatch.setattr(declarations, "_MAX_LINES", 5000)
    dag = copy_of("nested", tmp_path)
    dag.write_text(lines.format("d0.dag") + dag.read_text())
    for level in range(3 if last is None else 30):
        (tmp_path / f"d{level}.dag").write_text(lines.format(f"d{level + 1 if level < 29 else last}.dag"))
        (tmp_path / f"d{level}.dag.dagman.log").touch()
    source = dag_source(dag, wait_limits=READING_ONCE)
    assert (rows(read_all(source)), source.stats.is_whole) == (NESTED, is_whole)
    assert caplog.text.count("over the limit") == (not is_whole)


@pytest.mark.parametrize("checkpoint", [b'{"version": 1, "workflows": []}', b'{"version": 1, "workflows": [{"pa'])
def test_a_damaged_checkpoint_is_refused(checkpoint):
    with pytest.raises(DamagedCheckpointError):
        dag_source(FOLDER / "nested/my.dag", checkpoint)


@pytest.mark.usefixtures("utc")
@pytest.mark.parametrize("sample", sorted(released.FOLDER.glob("dag-checkpoint.*")), ids=lambda path: path.name)
def test_a_released_checkpoint(sample):
    found = rows(read_all(dag_source(FOLDER / "nested/my.dag", sample.read_bytes())))
    assert found == {job_id: NESTED[job_id] for job_id in ("8.0", "34.0", "35.0")}


@pytest.mark.parametrize(
    "members",
    ['"jobs": "many"', '"jobs": null', '"jobs": -1', '"other": 2', f'"jobs": 2, "deep": {"[" * 60_000}'],
    ids=["text", "null", "negative", "absent", "deep"],
)
def test_a_metrics_file_without_usable_counts_costs_no_job(tmp_path, members):
    dag = copy_of("rescue/1", tmp_path)
    (tmp_path / "my.dag.dagman.out").unlink()
    (tmp_path / "my.dag.metrics").write_text(f'{{"dagman_id": "10", "end_time": 1, {members}}}')
    assert rows(read_all(dag_source(dag, wait_limits=READING_ONCE)))["10.0"] == ("failed", *[None] * 6)
