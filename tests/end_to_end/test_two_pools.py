"""Condor-C between two real pools, and jobs that are evicted on the first and then routed, edited or resumed."""

import shutil

import pytest

from tests.conftest import _serve
from tests.servers.condor import Pool
from tests.servers.machine import wait_for
from tests.support.folding import fields

pytestmark = pytest.mark.slow

FAR_SCHEDD = "far@ap.example.org"
FLUSHED = "SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY = 0\n"
ROUTER = """
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER_POLLING_PERIOD = 1
JOB_ROUTER_ROUTE_NAMES = local
JOB_ROUTER_ROUTE_local @=end
  UNIVERSE vanilla
  REQUIREMENTS Route =?= "local"
  SET Route "taken"
  SET Requirements true
@end
"""
# Its first start waits to be evicted; with a second argument, the first saves a checkpoint and the second waits.
SCRIPT = """#!/bin/sh
echo >> {work}/$1.starts
sleep 3
starts=$(wc -l < {work}/$1.starts)
[ -n "$2" ] && [ $starts = 1 ] && echo saved > state && exit 85
[ $starts = ${{2:-1}} ] && touch {work}/$1.waits && exec sleep 600
exit 0
"""
WORKS = "should_transfer_files = YES\nexecutable = job.sh\nrequest_cpus = 2\n"
SLEEPS = "transfer_executable = false\nexecutable = /bin/sleep\narguments = 3\nrequest_cpus = 2\n"
EVICTED = {
    "routed": "arguments = routed",
    "regrouped": 'arguments = regrouped\naccounting_group = physics\n+ProjectName = "old"',
    "resumed": "arguments = resumed 2\ncheckpoint_exit_code = 85",
}


@pytest.fixture(scope="module")
def near():
    yield from _serve("HTCondor", lambda: Pool(lambda pool: pool.add_configuration(FLUSHED + ROUTER)))


@pytest.fixture(scope="module")
def far():
    configuration = f"{FLUSHED}SCHEDD_NAME = {FAR_SCHEDD}\n"
    yield from _serve("HTCondor", lambda: Pool(lambda pool: pool.add_configuration(configuration)))


@pytest.fixture(scope="module")
def spools(near, far, tmp_path_factory):
    """A copy of each pool's spool, once all of the jobs have left."""
    near.write("job.sh", SCRIPT.format(work=near.work))
    grid = f"universe = grid\ngrid_resource = condor {FAR_SCHEDD} {far.collector}\n+remote_Requirements = true\n"
    near.submit("alice", "sent", f"{SLEEPS}{grid}queue")
    ids = {name: near.submit("alice", name, f"{WORKS}{lines}\nqueue") for name, lines in EVICTED.items()}
    for name in EVICTED:
        wait_for((near.work / f"{name}.waits").exists, f"{name} to wait")
    near.run("alice", "condor_qedit", ids["routed"], "Requirements", 'MY.Route =?= "none"', "Route", '"local"')
    near.run("alice", "condor_qedit", ids["regrouped"], "Requirements", 'MY.ProjectName =?= "new"')
    near.run("alice", "condor_vacate_job", "-fast", *ids.values())
    wait_for(lambda: near.attribute(ids["regrouped"], "JobStatus") == "1", "the eviction")
    edits = ("AcctGroup", '"chem"', "AccountingGroup", '"chem.alice"', "ProjectName", '"new"')
    near.run("alice", "condor_qedit", ids["regrouped"], *edits)

    def queues():
        return "".join(
            pool.run("root", "condor_q", "-allusers", "-af:j", "JobStatus", "HoldReason") for pool in (near, far)
        )

    wait_for(lambda: not queues(), lambda: f"empty queues, not: {queues()}", 240)
    folder = tmp_path_factory.mktemp("spools")
    for name, pool in {"near": near, "far": far}.items():
        (folder / name).mkdir()
        for file in ("job_queue.log", "history"):
            shutil.copy(pool.queue_log.with_name(file), folder / name)
    return folder


def named(jobledger, kind, name):
    found = (record for record in jobledger.export(kind) if record["name"] == name)
    return sorted(found, key=lambda record: record["start_time"] or "")


@pytest.mark.parametrize("file", ["job_queue.log", "history"])
@pytest.mark.parametrize("order", [("near", "far"), ("far", "near")], ids="-".join)
def test_a_condor_c_job_is_charged_once_whichever_end_comes_first(jobledger, spools, order, file):
    for pool in order:
        jobledger("ingest", spools / pool / file)
        (charged,) = (job for job in named(jobledger, "jobs", "sent") if job["chargeable"])
        assert [run["core_seconds"] for run in named(jobledger, "runs", "sent")] == [charged["core_seconds"]]
        assert charged["core_seconds"] == 2 * charged["ad"]["RemoteWallClockTime"] > 0
    assert charged["scheduler"] == FAR_SCHEDD
    assert "different: 0" in jobledger("audit", spools / "near/history").stdout


def test_history_charges_a_job_that_ran_here_and_was_then_routed_as_the_queue_log_does(jobledger, spools):
    def runs(file):
        jobledger("ingest", spools / "near" / file, "--db", file)
        found = (run for run in jobledger.export("runs", "--db", file) if run["name"] == "routed")
        return [fields(run, "job_id", "ended", "core_seconds") for run in found]

    # HTCondor rounds each time to a second, and the jobs have two cores.
    assert runs("history") == [(job, ended, pytest.approx(used, abs=2)) for job, ended, used in runs("job_queue.log")]
    assert [ended for _, ended, _ in runs("history")] == ["evicted", "exited"]


def test_each_run_keeps_its_group_and_a_checkpoint_is_not_waste(jobledger, spools):
    jobledger("ingest", spools / "near")
    regrouped = [fields(run, "group", "project") for run in named(jobledger, "runs", "regrouped")]
    assert regrouped == [("physics", "old"), ("chem", "new")]
    evicted, _ = named(jobledger, "runs", "resumed")
    assert 2 * 3 <= evicted["saved_core_seconds"] == evicted["core_seconds"] - evicted["wasted_core_seconds"]
