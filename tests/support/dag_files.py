"""Real DAGMan files, put in place as a test wants them to appear."""

import shutil

from jobledger_producers.htcondor.dagman.source import FOLLOWING, DagSource
from jobledger_producers.htcondor.settings import AttributeSettings
from tests.support import captures

FOLDER = captures.DATA / "dag_files"


def copy_of(name, folder):
    shutil.copytree(FOLDER / name, folder, dirs_exist_ok=True)
    return folder / "my.dag"


def dag_source(dag, checkpoint=None, wait_limits=FOLLOWING, **attributes):
    source = DagSource(dag, None, (), AttributeSettings(**attributes), wait_limits)
    if checkpoint:
        source.restore(checkpoint)
    return source


def cut_before(path, text):
    """Leave the file as it was just before the line that has that text for the last time."""
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.rfind(b"\n", 0, whole.rindex(text)) + 1])


def nested_in_mid_run(folder):
    """The sub-DAG's second attempt is running."""
    dag = copy_of("nested", folder)
    for name in ("my.dag.dagman.log", "my.dag.nodes.log", "sub/inner.dag.dagman.log", "sub/inner.dag.nodes.log"):
        cut_before(folder / name, b"Job terminated")
    for name in ("my.dag", "sub/inner.dag"):
        cut_before(folder / f"{name}.dagman.out", b"ULOG_JOB_TERMINATED")
        (folder / f"{name}.metrics").unlink()
    return dag
