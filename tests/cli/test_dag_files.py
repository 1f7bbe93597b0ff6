"""A DAG file through the commands, as an ordinary user has it."""

import shutil

import pytest

from jobledger.settings.sections import Settings
from jobledger_producers.htcondor.kinds import EventLogKind
from jobledger_runtime.errors import InputError
from tests.support.dag_files import FOLDER, copy_of, nested_in_mid_run

PLAIN = {"JOBLEDGER_CONFIG": "", "JOBLEDGER_METRICS_LISTEN": ""}
RESULTS = {"8.0": ("failed", 1), "25.0": ("failed", 1), "34.0": ("failed", 1)}


def results(jobledger):
    dags = (job for job in jobledger.export("jobs") if not job["chargeable"])
    return {job["job_id"]: (job["dag"]["result"], job["dag"]["nodes_failed"]) for job in dags}


def test_run_from_before_the_submit_and_through_a_restart(jobledger, tmp_path):
    shutil.copy(FOLDER / "nested/my.dag", tmp_path)
    service = jobledger.start("run", "my.dag", **PLAIN)
    shutil.copytree(nested_in_mid_run(tmp_path / "staged").parent, tmp_path, dirs_exist_ok=True)
    service.wait_until(lambda: results(jobledger).get("34.0") == (None, 0), "the second attempt")
    service.stop()
    copy_of("nested", tmp_path)
    service = jobledger.start("run", "my.dag", **PLAIN)
    service.wait_until(lambda: results(jobledger) == RESULTS, "the end")
    assert service.log.count("\n") == 1


def test_ingest_counts_each_job_once_however_it_is_named(jobledger, tmp_path):
    copy_of("nested", tmp_path / "flow")
    named = [*sorted(tmp_path.glob("flow/my.dag*")), "flow/sub/inner.dag", "flow/sub/inner.dag.nodes.log", "flow"]
    assert "Read 5 jobs from 4 DAG log files.\nSent" in jobledger("ingest", *named).stdout
    assert results(jobledger) == RESULTS


@pytest.mark.parametrize("names", [["."], ["sub", "my.dag.nodes.log", "my.dag", "my.dag.metrics", "sub/inner.dag"]])
def test_one_source_follows_it_however_it_is_named(tmp_path, names):
    dag = copy_of("nested", tmp_path)
    sources = EventLogKind().open_to_produce([tmp_path / name for name in names], Settings().source_context())
    assert list(map(str, sources.values())) == [str(dag)]


@pytest.mark.parametrize(
    ("command", "name", "words"),
    [
        ("run", "typo.dag", "does not exist"),
        ("run", "job.sub", "a DAG file"),
        ("run", "notes.dag", "no format"),
        ("run", "my.dag.metrics", "Give my.dag itself"),
        ("ingest", "my.dag.dagman.out", "Give my.dag itself"),
        ("ingest", "new.dag", "has not been submitted"),
    ],
)
def test_a_wrong_file_gets_one_line(jobledger, tmp_path, command, name, words):
    shutil.copy(copy_of("syntax", tmp_path), tmp_path / "notes.dag")
    shutil.copy(FOLDER / "removed/my.dag.metrics", tmp_path)
    (tmp_path / "job.sub").write_text("executable = /bin/true\nqueue\n")
    (tmp_path / "new.dag").write_text("JOB A job.sub\n")
    assert words in jobledger.error(command, name, status=1)


def test_an_empty_log_is_known_by_its_name(tmp_path):
    for name in ("my.dag", "job.log", "job_queue.log"):
        (tmp_path / name).touch()
    kind, context = EventLogKind(), Settings().source_context()
    sources = kind.open_to_produce([tmp_path / "my.dag", tmp_path / "job.log"], context)
    assert [type(each).__name__ for each in sources.values()] == ["DagSource", "EventLogSource"]
    with pytest.raises(InputError, match="is a queue log"):
        kind.open_to_produce([tmp_path / "job_queue.log"], context)
