"""Jobs submitted to a real schedd, found in real Elasticsearch by way of real Kafka."""

import json
import re
import shutil
import signal
from datetime import datetime

import pytest

from jobledger_schemas import decode
from jobledger_schemas.events import Finished
from tests.servers.condor import SCHEDD_NAME
from tests.servers.machine import wait_for
from tests.support.captures import assert_no_canary
from tests.support.command import Jobledger
from tests.support.folding import fields
from tests.support.pipeline import configure_pipeline, messages_in

PREFIX = "jobledger-pool"

# The nth start of a job does what its nth argument says. `wait` lasts until it is stopped, or until told to go on.
JOB_SCRIPT = """#!/bin/sh
starts=$1.starts
echo >> "$starts"
shift "$(wc -l < "$starts")"
case $1 in
    wait) until [ -e "$starts.go" ]; do sleep 0.2; done ;;
    burn) until [ "$(ps -o times= -p $$)" -ge 2 ]; do i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done; done ;;
    signal) kill -9 $$ ;;
    *) exit "$1" ;;
esac
"""
LOOPBACK = {"CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_NETWORK_INTERFACE": "127.0.0.1"}
SHARED_FILES = "should_transfer_files = NO\ntransfer_executable = false\n"


class Site:
    def __init__(self, pool, kafka, search, jobledger):
        self.pool, self.kafka, self.search, self.jobledger = pool, kafka, search, jobledger
        attributes = {"types": {"Energy": "double"}}
        configure_pipeline(jobledger, PREFIX, kafka, search, pool.queue_log, labels=["PortalId"], attributes=attributes)
        jobledger.environment |= LOOPBACK | {"JOBLEDGER_SCHEDD_RESYNC_SECONDS": "2"}
        jobledger("setup")
        self.producer, self.consumer = jobledger.start("produce", "schedd"), jobledger.start("consume")
        pool.write("job.sh", JOB_SCRIPT)

    def submit(self, name, plan, extra="", user="alice"):
        return self.pool.submit(
            user, name, f"{SHARED_FILES}executable = job.sh\narguments = {name} {plan}\n{extra}\nqueue"
        )

    def wait_for_start(self, name, count=1):
        starts = self.pool.work / f"{name}.starts"
        wait_for(lambda: starts.exists() and len(starts.read_text()) >= count, f"start {count} of {name}")

    def find(self, kind="jobs", **wanted):
        query = {"bool": {"filter": [{"term": {name.replace("__", "."): value}} for name, value in wanted.items()]}}
        return self.search.documents(f"{PREFIX}-{kind}-*", query=query)

    def job(self, job_id, state="finished"):
        found = self.consumer.wait_until(lambda: self.find(job_id=job_id, state=state), f"{job_id} to be {state}")
        (job,) = found
        return job

    def runs(self, job):
        def settled():
            runs = sorted(self.find("runs", job=job["id"]), key=lambda run: run["number"])
            return len(runs) == job["run_count"] and all(run["ended"] for run in runs) and runs

        return wait_for(settled, f"the runs of {job['id']}") if job["run_count"] else []

    def endings(self, job):
        return [fields(run, "ended", "exit_code", "exit_signal") for run in self.runs(job)]


@pytest.fixture(scope="module")
def site(pool, kafka, elasticsearch8, tmp_path_factory):
    jobledger = Jobledger(tmp_path_factory.mktemp("site"))
    try:
        yield Site(pool, kafka, elasticsearch8, jobledger)
    finally:
        jobledger.close()


@pytest.fixture(scope="module")
def jobs(site):
    """Those that need no steering, all at once so that they run side by side."""
    pool = site.pool
    custom = '+PortalId = "p-17"\n+Detector = "north"\n+Energy = 13.6\naccounting_group = group_physics\n'
    secret = 'environment = "TOKEN=CANARYTOKEN ARCH=$$(Arch)"'
    submitted = {
        "success": site.submit("success", "burn", f"{custom}{secret}\nrequest_cpus = 1 + 1"),
        "failure": site.submit("failure", "3", user="bob"),
        "signal": site.submit("signal", "signal"),
        "retry": site.submit("retry", "1 5", "max_retries = 2\nsuccess_exit_code = 5"),
        "local": site.submit("local", "4", "universe = local"),
        "scheduler": site.submit("scheduler", "0", "universe = scheduler"),
        "lingers": site.submit("lingers", "0", "leave_in_queue = true\n+CompletionDate = 5"),
        "no_program": pool.submit(
            "alice", "no_program", f"{SHARED_FILES}executable = /bin/none\narguments = CANARYTOKEN $$(Arch)\nqueue"
        ),
    }
    sleep = f"{SHARED_FILES}executable = /bin/sleep\narguments = 2\n"
    submitted["factory"] = pool.submit("bob", "factory", f"{sleep}max_materialize = 1\nqueue 3")
    nodes = "machine_count = 1\nqueue\nmachine_count = 2\nrequest_cpus = 3\nqueue"
    submitted["parallel"] = pool.submit("alice", "parallel", f"{sleep}universe = parallel\n{nodes}")
    elsewhere = (
        f"universe = grid\ngrid_resource = condor {SCHEDD_NAME} {pool.collector}\n+remote_JobUniverse = 5\n"
        '+remote_Requirements = true\n+remote_ShouldTransferFiles = "YES"\n+remote_WhenToTransferOutput = "ON_EXIT"\n'
    )
    submitted["grid"] = pool.submit("alice", "grid", f"{sleep}{elsewhere}queue")
    pool.write(
        "node.sub", f"{SHARED_FILES}executable = job.sh\narguments = $(JOB) $(plan)\nrequest_memory = 32\nqueue\n"
    )
    pool.write("inner.dag", 'JOB C node.sub\nVARS C plan="0"\n')
    pool.write(
        "outer.dag",
        'JOB A node.sub\nVARS A plan="0"\nJOB B node.sub\nVARS B plan="1"\nSUBDAG EXTERNAL Inner inner.dag\n',
    )
    submitted["dag"] = pool.run("alice", "condor_submit_dag", "outer.dag").split("cluster ")[1].split(".")[0] + ".0"
    return submitted


def epoch(time):
    return datetime.fromisoformat(time).timestamp()


def test_hold_and_release(site, jobs):
    job_id = site.submit("hold", "wait 0")
    site.wait_for_start("hold")
    running = site.job(job_id, "running")
    assert fields(running, "outcome", "end_time", "run_count", "wall_seconds") == (None, None, 1, None)
    site.pool.run("alice", "condor_hold", "-reason", "wrong input", job_id)
    held = site.job(job_id, "held")
    assert fields(held, "hold_count", "hold_code", "hold_reason") == (1, 1, "wrong input (by user alice)")
    site.pool.run("alice", "condor_release", job_id)
    job = site.job(job_id)
    assert fields(job, "outcome", "hold_count", "run_count") == ("succeeded", 1, 2)
    assert site.endings(job) == [("held", None, None), ("exited", 0, None)]


def test_eviction(site):
    job_id = site.submit("evicted", "wait 0")
    site.wait_for_start("evicted")
    site.pool.run("alice", "condor_vacate_job", job_id)
    job = site.job(job_id)
    # A slot that is still tidying up may refuse the next start, which is a run of its own.
    started = [ending for ending in site.endings(job) if ending[0] != "not_started"]
    assert started == [("evicted", None, None), ("exited", 0, None)]
    wall, shadows = site.pool.history(job_id, "RemoteWallClockTime", "JobRunCount")
    assert fields(job, "outcome", "exit_signal", "wall_seconds", "run_count") == (
        "succeeded",
        None,
        float(wall),
        int(shadows),
    )
    assert job["wall_seconds"] == sum(run["wall_seconds"] for run in site.runs(job))


def test_removal(site):
    running, idle = site.submit("removed", "wait"), site.submit("never", "0", "requirements = false")
    site.wait_for_start("removed")
    site.job(idle, "idle")
    site.pool.run("alice", "condor_rm", running, idle)
    job = site.job(running)
    assert fields(job, "outcome", "exit_code", "exit_signal") == ("removed", None, None)
    assert job["end_reason"] == "via condor_rm (by user alice)"
    assert site.endings(job) == [("removed", None, None)]
    assert fields(site.job(idle), "outcome", "start_time", "run_count", "core_seconds") == ("removed", None, 0, 0)


def test_success_has_the_schedds_own_figures(site, jobs):
    job = site.job(jobs["success"])
    names = (
        "GlobalJobId",
        "QDate",
        "JobStartDate",
        "CompletionDate",
        "RemoteWallClockTime",
        "RemoteUserCpu+RemoteSysCpu",
    )
    global_id, *figures = site.pool.history(jobs["success"], *names)
    times = [epoch(job[name]) for name in ("submit_time", "start_time", "end_time")]
    assert [*times, job["wall_seconds"], job["cpu_seconds"]] == [float(figure) for figure in figures]
    assert fields(job, "id", "scheduler", "owner", "group") == (global_id, SCHEDD_NAME, "alice", "group_physics")
    assert fields(job, "outcome", "exit_code", "cores", "flags") == ("succeeded", 0, 2, [])
    assert (job["core_seconds"], job["labels"]) == (2 * job["wall_seconds"], {"PortalId": "p-17"})
    (run,) = site.runs(job)
    assert fields(run, "number", "host", "ended", "core_seconds") == (1, "localhost", "exited", job["core_seconds"])
    assert site.find(ad_terms="detector=north", ad_typed__Energy=13.6, labels__PortalId="p-17")[0]["id"] == job["id"]


@pytest.mark.parametrize(
    ("name", "outcome", "endings"),
    [
        ("failure", "failed", [("exited", 3, None)]),
        ("signal", "failed", [("signalled", None, 9)]),
        ("retry", "succeeded", [("exited", 1, None), ("exited", 5, None)]),
        ("local", "failed", [("exited", 4, None)]),
        ("scheduler", "succeeded", [("exited", 0, None)]),
    ],
)
def test_outcomes(site, jobs, name, outcome, endings):
    job = site.job(jobs[name])
    assert fields(job, "outcome", "exit_code", "exit_signal") == (outcome, *endings[-1][1:])
    assert [ending for ending in site.endings(job) if ending[0] != "not_started"] == endings
    assert job["wall_seconds"] == float(site.pool.history(jobs[name], "RemoteWallClockTime")[0])


def test_a_grid_job_is_charged_through_the_job_that_it_makes(site, jobs):
    (job,) = wait_for(lambda: site.find(job_id=jobs["grid"], state="finished", chargeable=False), "the far job's end")
    assert fields(job, "outcome", "exit_code", "run_count") == ("succeeded", 0, 0)


def test_a_job_left_in_the_queue_is_finished_and_its_forged_end_is_not_believed(site, jobs):
    job = site.job(jobs["lingers"])
    assert site.pool.attribute(jobs["lingers"], "JobStatus") == "4"
    assert fields(job, "outcome", "flags") == ("succeeded", ["time_impossible"])
    assert job["end_time"] >= job["start_time"]


def test_late_materialization(site, jobs):
    cluster = jobs["factory"].split(".")[0]
    assert [fields(site.job(f"{cluster}.{proc}"), "outcome", "owner") for proc in range(3)] == [
        ("succeeded", "bob")
    ] * 3


def test_a_parallel_job_is_charged_once_for_all_its_nodes(site, jobs):
    first, second = site.job(jobs["parallel"]), site.job(jobs["parallel"].replace(".0", ".1"))
    assert fields(first, "outcome", "cores", "core_seconds") == ("succeeded", 7, 7 * first["wall_seconds"])
    assert first["wall_seconds"] >= 2
    assert fields(second, "outcome", "run_count", "core_seconds") == ("succeeded", 0, 0)


def test_a_dag_with_a_sub_dag(site, jobs):
    dag = site.job(jobs["dag"])
    assert fields(dag, "outcome", "chargeable", "core_seconds") == ("failed", False, 0)
    assert fields(dag["dag"], "result", "nodes_total", "nodes_done", "nodes_failed") == ("failed", 3, 2, 1)
    wait_for(lambda: len(site.find(dag__root=dag["id"], state="finished")) == 4, "the nodes")
    nodes = {node["dag"]["node"]: node for node in site.find(dag__root=dag["id"])}
    assert {name: (node["outcome"], node["dag"]["parent"]) for name, node in nodes.items()} == {
        "A": ("succeeded", dag["id"]),
        "B": ("failed", dag["id"]),
        "Inner": ("succeeded", dag["id"]),
        "C": ("succeeded", nodes["Inner"]["id"]),
    }


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["graceful", "killed"])
def test_a_run_is_one_run_across_restarts_of_the_schedd_and_the_producer(site, jobs, how):
    name = f"restart{how.value}"
    job_id = site.submit(name, "wait")
    site.wait_for_start(name)
    started = site.job(job_id, "running")["start_time"]
    if how == signal.SIGKILL:
        site.producer.kill()
    site.pool.restart_schedd(how)
    if how == signal.SIGKILL:
        site.producer = site.jobledger.start("produce", "schedd")
    wait_for(lambda: site.pool.attribute(job_id, "JobRunCount") == "2", "the reconnect")
    (site.pool.work / f"{name}.starts.go").touch()
    job = site.job(job_id)
    assert fields(job, "outcome", "run_count", "start_time", "flags") == ("succeeded", 1, started, [])
    assert abs(job["wall_seconds"] - (epoch(job["end_time"]) - epoch(started))) <= 2
    assert site.producer.metric("jobledger_producer_gaps_total") == 0


def test_after_those_restarts_an_audit_finds_no_difference(site, jobs):
    site.producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    reports = []

    def is_clean():
        # A job can be in history a moment before it is in the store.
        reports.append(site.jobledger("audit", status=None).stdout)
        return re.fullmatch(r"Jobs checked: [1-9]\d*\. Missing or different: 0\.\n", reports[-1])

    assert wait_for(is_clean, lambda: f"a clean audit, not: {reports[-1]}", 20)


def test_a_resync_mends_both_directions_where_the_log_has_missed_something(site, jobledger, tmp_path):
    pool, waits = site.pool, "requirements = false"
    gone, changed = site.submit("gone", "0", waits), site.submit("changed", "0", waits)
    site.job(changed, "idle")
    # A copy of the log, which the schedd will not add to, beside the schedd's true address and history.
    (tmp_path / "spool").mkdir()
    shutil.copy(pool.queue_log, tmp_path / "spool")
    for name in (".schedd_address", "history"):
        (tmp_path / "spool" / name).symlink_to(pool.queue_log.with_name(name))
    pool.run("alice", "condor_rm", gone)
    pool.run("alice", "condor_hold", changed)
    unseen = site.submit("unseen", "CANARYTOKEN", waits)
    pool.history(gone, "JobStatus")
    service = jobledger.start("run", "spool/job_queue.log", JOBLEDGER_SCHEDD_RESYNC_SECONDS="1", **LOOPBACK)

    def mended():
        found = {job["job_id"]: fields(job, "state", "outcome") for job in jobledger.export("jobs")}
        return [found.get(job) for job in (gone, changed, unseen)] == [
            ("finished", "removed"),
            ("held", None),
            ("idle", None),
        ]

    service.wait_until(mended, "the repairs")
    assert service.metric("jobledger_producer_resync_repairs_total") >= 3
    assert_no_canary(json.dumps(jobledger.export("all")).encode())


def test_two_producers_record_how_full_the_pool_is(site, jobs, jobledger):
    """One goes through Kafka, and finds the pool in its configuration. The other is `run`, given its address."""
    pool = site.pool
    often = {"JOBLEDGER_COLLECTOR_INTERVAL_SECONDS": "2", "JOBLEDGER_COLLECTOR_WARM_UP_SECONDS": "0"}
    held = site.submit("not_waiting", "0", "request_cpus = 5000\nhold = true")
    waiting = site.submit("too_large", "0", "request_cpus = 700")
    running = site.submit("fills", "wait", "request_cpus = 5\nrequest_memory = 1024")
    producer = site.jobledger.start("produce", "collector", **often, **pool.environment)
    alone = jobledger.start("run", JOBLEDGER_COLLECTOR_ADDRESS=pool.collector, **often, **LOOPBACK)
    site.wait_for_start("fills")

    def shows_them(readings):
        # Earlier tests leave claims, such as the parallel job's, and a few small jobs waiting.
        children = pool.run("root", "condor_status", "-constraint", "DynamicSlot", "-af", "Cpus", "Memory").split()
        cores, memory = (sum(map(int, children[column::2])) for column in (0, 1))
        wanted = {"cores": 32, "used_cores": cores, "memory_bytes": 2**34, "used_memory_bytes": memory * 2**20}
        matching = (each for each in readings if each.items() >= wanted.items())
        return cores >= 5 and any(700 <= each["wanted_cores"] < 710 for each in matching)

    producer.wait_until(lambda: shows_them(site.find("readings")), "a reading in Elasticsearch")
    alone.wait_until(lambda: shows_them(jobledger.export("readings")), "a reading in SQLite")
    producer.stop()
    alone.stop()
    pool.run("alice", "condor_rm", held, waiting, running)
    cold = jobledger.start(
        "run", JOBLEDGER_COLLECTOR_ADDRESS=pool.collector, JOBLEDGER_COLLECTOR_WARM_UP_SECONDS="9999", **LOOPBACK
    )
    cold.wait_for_log("No reading .* only just started")
    cold.stop()
    name = pool.collector.replace("127.0.0.1", "localhost")
    for command in (site.jobledger, jobledger):
        (row,) = json.loads(command("report", "pool", "--format", "json").stdout)["rows"]
        assert (row["pool"], row["cores"], row["peak_used_cores"] >= 5) == (name, 32, True)
    assert (
        f"The pool {name} has 32 cores" in site.jobledger("doctor", "collector", status=None, **pool.environment).stdout
    )


def test_the_resyncs_of_a_sound_producer_mended_nothing(site, jobs):
    assert site.producer.metric("jobledger_producer_resync_repairs_total") == 0


def test_no_secret_left_the_host_and_no_job_in_history_was_missed(site, jobs):
    assert "with arguments ...: (errno=2" in site.job(jobs["no_program"], "held")["hold_reason"]
    in_history = set(site.pool.run("root", "condor_history", "-af", "GlobalJobId").split())

    def has_sent_their_ends():
        events = (decode(message.value()) for message in messages_in(site.kafka, f"{PREFIX}.events"))
        return in_history <= {event.job.id for event in events if isinstance(event, Finished)}

    # History has a job at once, and the queue log only after its flush, so a lag of zero is not enough.
    site.producer.wait_until(has_sent_their_ends, "the end of each job in history")
    site.producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    assert in_history
    assert site.producer.metric("jobledger_producer_failed_jobs_total") == 0

    queue_logs = b"".join(path.read_bytes() for path in site.pool.queue_log.parent.glob("job_queue.log*"))
    assert b"CANARYTOKEN" in queue_logs
    claims = [
        line.rstrip(b'"')[-32:] for line in queue_logs.split(b"\n") if line.startswith(b"103") and b" ClaimId " in line
    ]

    messages = messages_in(site.kafka, f"{PREFIX}.events")
    ours = [path.read_bytes() for path in site.jobledger.folder.rglob("*") if path.is_file()]
    stored = json.dumps(site.search.documents(f"{PREFIX}-*")).encode()
    everything = b"\n".join([*(message.value() for message in messages), *ours, stored])
    assert_no_canary(everything)
    assert not [claim for claim in claims if claim in everything]
