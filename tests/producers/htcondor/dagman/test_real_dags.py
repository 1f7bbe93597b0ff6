"""DAGs on a real pool, as its queue log, its history and the DAGs' own files each tell of them."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import pytest

from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas.events import Finished
from jobledger_schemas.records import JobRecord
from tests.conftest import _serve
from tests.servers import condor
from tests.servers.machine import wait_for
from tests.support.command import Jobledger
from tests.support.folding import as_json, events_of, history_events, records_of

TWO_STEPS = "JOB A true.sub\nJOB B if_ok.sub\nPARENT A CHILD B\n"
SLEEPS = "JOB A true.sub\nJOB B sleep.sub\nPARENT A CHILD B\n"
DAGS = {
    "chain/my.dag": TWO_STEPS + "RETRY B 1\n",
    "forced/my.dag": TWO_STEPS,
    "cleaned/my.dag": TWO_STEPS,
    "nested/my.dag": "SUBDAG EXTERNAL S middle.dag DIR below\nRETRY S 1\nSCRIPT PRE S ../gate.sh $RETRY\n",
    "nested/below/middle.dag": "JOB M true.sub\nSUBDAG EXTERNAL I inner.dag\n",
    "nested/below/inner.dag": "JOB X if_ok.sub\n",
    "final/my.dag": "JOB A if_ok.sub\nFINAL F true.sub\n",
    "aborted/my.dag": "JOB A if_ok.sub\nABORT-DAG-ON A 1\n",
    "aborted_well/my.dag": "JOB A if_ok.sub\nJOB B true.sub\nPARENT A CHILD B\nABORT-DAG-ON A 1 RETURN 0\n",
    "requeued/my.dag": "JOB A second.sub\nSCRIPT POST A fail.sh\nABORT-DAG-ON A 1 RETURN 7\n",
    "stopped_early/my.dag": "JOB A true.sub\nJOB B true.sub\nPARENT A CHILD B\nABORT-DAG-ON A 0 RETURN 0\n",
    "served/my.dag": "JOB A true.sub\nSERVICE S sleep.sub\n",
    "removed/my.dag": SLEEPS,
    "held/my.dag": SLEEPS,
    "syntax/my.dag": "JOB A true.sub\nPARENT A\n",
    "two files/it's one.dag": "JOB A true.sub\n",
    "two files/other.dag": "JOB B true.sub\n",
}
FOLLOWED = [name for name in DAGS if name.endswith(("/my.dag", "one.dag"))]
PROGRAMS = {
    "true": "/bin/true",
    "if_ok": "/usr/bin/test\narguments = -e ok",
    "second": "/bin/sh\narguments = \"-c '[ -e once ] && touch started && exec sleep 600; touch once; exit 1'\"",
    "sleep": "/bin/sh\narguments = \"-c 'touch started; until [ -e ok ]; do sleep 0.2; done'\"",
}


class Run(NamedTuple):
    """Other runs are named as `<file>:<which run of it>`."""

    result: str
    total_done_failed: tuple
    # Of its jobs, a name for each attempt.
    nodes: str = ""
    rescue_of: str | None = None
    parent: str | None = None


EXPECTED = {
    "chain/my.dag:1": Run("failed", (2, 1, 1), "A B B"),
    "chain/my.dag:2": Run("failed", (2, 1, 1), "B B", "chain/my.dag:1"),
    "chain/my.dag:3": Run("succeeded", (2, 2, 0), "B", "chain/my.dag:2"),
    "forced/my.dag:1": Run("failed", (2, 1, 1), "A B"),
    "forced/my.dag:2": Run("failed", (2, 1, 1), "A B"),
    "forced/my.dag:3": Run("failed", (2, 1, 1), "B", "forced/my.dag:2"),
    "forced/my.dag:4": Run("failed", (2, 1, 1), "B", "forced/my.dag:2"),
    "cleaned/my.dag:1": Run("failed", (2, 1, 1), "A B"),
    "cleaned/my.dag:2": Run("failed", (2, 1, 1), "A B"),
    "nested/my.dag:1": Run("succeeded", (1, 1, 0), "S S"),
    "nested/below/middle.dag:1": Run("failed", (2, 1, 1), "I M", None, "nested/my.dag:1"),
    "nested/below/middle.dag:2": Run("succeeded", (2, 2, 0), "I", "nested/below/middle.dag:1", "nested/my.dag:1"),
    "nested/below/inner.dag:1": Run("failed", (1, 0, 1), "X", None, "nested/below/middle.dag:1"),
    "nested/below/inner.dag:2": Run(
        "succeeded", (1, 1, 0), "X", "nested/below/inner.dag:1", "nested/below/middle.dag:2"
    ),
    "final/my.dag:1": Run("succeeded", (2, 1, 1), "A F"),
    "final/my.dag:2": Run("succeeded", (2, 2, 0), "A F", "final/my.dag:1"),
    "aborted/my.dag:1": Run("aborted", (1, 0, 1), "A"),
    "aborted/my.dag:2": Run("succeeded", (1, 1, 0), "A", "aborted/my.dag:1"),
    "aborted_well/my.dag:1": Run("aborted", (2, 0, 1), "A"),
    "requeued/my.dag:1": Run("aborted", (1, 0, 0), "A A"),
    "stopped_early/my.dag:1": Run("aborted", (2, 1, 0), "A"),
    "served/my.dag:1": Run("succeeded", (1, 1, 0), "A S"),
    "removed/my.dag:1": Run("removed", (2, 1, 0), "A B"),
    "removed/my.dag:2": Run("succeeded", (2, 2, 0), "B", "removed/my.dag:1"),
    "held/my.dag:1": Run("succeeded", (2, 2, 0), "A B"),
    "syntax/my.dag:1": Run("failed", (None, None, None)),
    "two files/it's one.dag:1": Run("succeeded", (2, 2, 0), "0.A 1.B"),
}


class User:
    """Submits DAGs while `jobledger run` follows their files. A method named like a folder steers its DAG."""

    def __init__(self, pool, jobledger):
        self.pool, self.jobledger = pool, jobledger
        self.live_counts = None
        folders = {name.rpartition("/")[0] for name in DAGS}
        pool.run("alice", "mkdir", "-p", *folders)
        for name, text in DAGS.items():
            pool.write(name, text)
        for folder in folders:
            for name, program in PROGRAMS.items():
                pool.write(f"{folder}/{name}.sub", f"universe = local\nexecutable = {program}\nqueue\n")
        # These two hold back the new start that would empty the nodes' log, until it has been read.
        pool.write("nested/gate.sh", '#!/bin/sh\n[ "$1" = 0 ] || until [ -e ok ]; do sleep 0.2; done\n')
        pool.write("requeued/fail.sh", "#!/bin/sh\nuntil [ -e ok ]; do sleep 0.2; done\nexit 1\n")
        plain = {"JOBLEDGER_CONFIG": "", "JOBLEDGER_METRICS_LISTEN": ""}
        self.service = jobledger.start("run", *(pool.work / name for name in FOLLOWED), **plain)

    def records(self):
        with closing(SqliteStore(self.jobledger.folder / "jobledger.db", writable=False)) as store:
            return as_json(store.records(JobRecord))

    def wait(self, condition, what):
        return self.service.wait_until(lambda: next(filter(condition, self.records()), None), what)

    def submit(self, folder, *options):
        said = self.pool.run(
            "alice", "sh", "-c", f"cd {shlex.quote(folder)} && condor_submit_dag {shlex.join(options)}"
        )
        return re.search(r"submitted to cluster (\d+)", said)[1] + ".0"

    def finish(self, job_id):
        self.wait(lambda job: (job["job_id"], job["state"]) == (job_id, "finished"), f"the end of {job_id}")
        self.pool.history(job_id, "JobStatus")

    def run(self, folder, *options):
        self.finish(self.submit(folder, *options, "my.dag"))

    def mend(self, folder):
        self.pool.write(f"{folder}/ok", "")

    def start_sleeper(self, folder):
        job_id = self.submit(folder, "my.dag")
        wait_for((self.pool.work / folder / "started").exists, "the node that sleeps")
        return job_id

    def chain(self):
        self.run("chain")
        self.run("chain")
        self.mend("chain")
        self.run("chain")

    def forced(self):
        for options in ((), ("-force",), (), ("-dorescuefrom", "1")):
            self.run("forced", *options)

    def cleaned(self):
        self.run("cleaned")
        for file in (self.pool.work / "cleaned").glob("my.dag.*"):
            file.unlink()
        self.run("cleaned")

    def nested(self):
        job_id = self.submit("nested", "my.dag")
        self.wait(lambda job: job["dag"]["node"] == "S" and job["outcome"], "the first attempt")
        self.wait(lambda job: job["dag"]["node"] == "I" and job["outcome"], "its inner DAG")
        self.mend("nested/below")
        self.mend("nested")
        self.finish(job_id)

    def twice(self, folder):
        self.run(folder)
        self.mend(folder)
        self.run(folder)

    def removed(self):
        job_id = self.start_sleeper("removed")
        self.pool.run("alice", "condor_rm", job_id)
        self.finish(job_id)
        self.wait(lambda job: job["dag"]["node"] == "B" and job["outcome"] == "removed", "node B to go")
        self.mend("removed")
        self.run("removed")

    def requeued(self):
        job_id = self.submit("requeued", "my.dag")
        self.wait(lambda job: f"#{job_id}#" in (job["dag"]["parent"] or "") and job["outcome"], "the first attempt")
        self.mend("requeued")
        wait_for((self.pool.work / "requeued/started").exists, "the second attempt")
        self.pool.run("alice", "condor_rm", job_id)
        self.finish(job_id)

    def held(self):
        job_id = self.start_sleeper("held")
        live = self.wait(lambda job: job["job_id"] == job_id and job["dag"]["nodes_done"], "live counts")
        self.live_counts = live["state"], *counts_of(live)
        self.pool.run("alice", "condor_hold", job_id)
        self.wait(lambda job: (job["job_id"], job["state"]) == (job_id, "held"), "the hold")
        self.pool.run("alice", "condor_release", job_id)
        self.mend("held")
        self.finish(job_id)

    def others(self):
        two = self.submit(".", "-usedagdir", "two files/it's one.dag", "two files/other.dag")
        folders = ("syntax", "aborted_well", "stopped_early", "served")
        for job_id in (two, *(self.submit(folder, "my.dag") for folder in folders)):
            self.finish(job_id)

    def with_variables(self):
        job = "universe = local\nexecutable = /bin/true\n"
        new = job + 'environment = "RUN=\'it\'\'s ""a"" run\' TOKEN=CANARYTOKEN"\nqueue'
        old = job + "env = TOKEN=CANARYTOKEN;RUN=it's a=b\nqueue"
        for name, description in (("new", new), ("old", old)):
            self.pool.history(self.pool.submit("alice", name, description), "JobStatus")


@pytest.fixture(scope="module")
def pool():
    """One of its own, since the tests look at all of its jobs."""
    yield from _serve("HTCondor", condor.Pool)


@pytest.fixture(scope="module")
def user(pool, tmp_path_factory):
    with closing(Jobledger(tmp_path_factory.mktemp("user"))) as jobledger, ThreadPoolExecutor(12) as threads:
        user = User(pool, jobledger)
        steps = (user.chain, user.forced, user.cleaned, user.nested, user.removed, user.held, user.others)
        running = [threads.submit(step) for step in (*steps, user.requeued, user.with_variables)]
        running += [threads.submit(user.twice, folder) for folder in ("final", "aborted")]
        for each in running:
            each.result()
        wait_for(lambda: not pool.run("root", "condor_q", "-allusers", "-af", "ClusterId"), "an empty queue")
        wait_for(lambda: all(job["outcome"] for job in records_of(events_of(pool.queue_log))[0]), "the log's flush")
        user.service.wait_until(lambda: all(job["outcome"] for job in user.records()), "the last nodes")
        yield user


def counts_of(job):
    return tuple(job["dag"][f"nodes_{name}"] for name in ("total", "done", "failed"))


def runs_in(jobs):
    jobs = sorted((job for job in jobs if job["dag"]), key=lambda job: float(job["job_id"]))
    managers = [job for job in jobs if job["dag"]["cluster_id"]]
    files = [job["dag"]["file"].partition(f"/{condor.WORK_FOLDER}/")[2] for job in managers]
    names = {job["id"]: f"{files[n]}:{files[: n + 1].count(files[n])}" for n, job in enumerate(managers)}
    parents = {job["id"]: job["dag"]["parent"] for job in jobs}
    for job in jobs:
        root = parents[job["id"]]
        while parents.get(root):
            root = parents[root]
        assert (job["dag"]["root"], bool(root)) == (root, bool(job["dag"]["node"])), job["id"]
        assert job["chargeable"] == (job["id"] not in names), job["id"]
        assert job["chargeable"] or job["job_id"] == f"{job['dag']['cluster_id']}.0"
    return {
        names[job["id"]]: Run(
            job["dag"]["result"],
            counts_of(job),
            " ".join(sorted(node["dag"]["node"] for node in jobs if node["dag"]["parent"] == job["id"])),
            job["dag"]["rescue_of"] and names[job["dag"]["rescue_of"]],
            job["dag"]["parent"] and names[job["dag"]["parent"]],
        )
        for job in managers
    }


def first_ends(events):
    return list({event.job.id: event for event in reversed(events) if isinstance(event, Finished)}.values())


def test_the_queue_log_tells_it_all_in_each_first_end(user):
    events = events_of(user.pool.queue_log)
    assert runs_in(records_of(events)[0]) == EXPECTED
    assert runs_in(records_of(first_ends(events))[0]) == EXPECTED


def test_history_tells_the_same_in_any_order_of_files(user, tmp_path):
    ads = re.findall(rb"(?s).*?\n\*\*\* [^\n]*\n", user.pool.queue_log.with_name("history").read_bytes())
    for number in range(3):
        (tmp_path / f"history.{number}").write_bytes(b"".join(ads[::-1][number::3]))
    # The final ad has no trace of an abort that DAGMan was started again after.
    wanted = EXPECTED | {"requeued/my.dag:1": EXPECTED["requeued/my.dag:1"]._replace(result="removed")}
    assert runs_in(records_of(history_events(*tmp_path.iterdir()))[0]) == wanted


def test_a_user_gets_the_same_from_the_dags_files(user):
    assert runs_in(user.records()) == EXPECTED
    assert "WARNING" not in user.service.log


def test_counts_are_there_while_a_dag_runs(user):
    assert user.live_counts == ("running", 2, 1, 0)
    of_held = [
        (event.status.state, event.job.dag.nodes_done)
        for event in events_of(user.pool.queue_log)
        if event.job.dag and "/held/" in (event.job.dag.file or "")
    ]
    assert {("running", 0), ("held", 1), ("finished", 2)} <= set(of_held)


def test_loading_the_folder_afterwards_changes_nothing(user):
    before = user.records()
    user.jobledger("ingest", user.pool.work)
    assert user.records() == before


def test_listed_variables_come_from_both_syntaxes(user):
    events = events_of(user.pool.queue_log, environment=("RUN",))
    found = {end.job.name: end.ad.environment for end in first_ends(events) if not end.job.dag}
    assert found == {"new": {"RUN": 'it\'s "a" run'}, "old": {"RUN": "it's a=b"}}
    assert "CANARYTOKEN" not in repr(events)
