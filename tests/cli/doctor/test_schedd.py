"""Each fix that `doctor` prints for HTCondor, on a real pool."""

import re
import subprocess
import sys

import pytest

from jobledger_producers.htcondor.schedd import query
from tests.conftest import _serve
from tests.servers import condor
from tests.servers.machine import wait_for
from tests.support.doctor import doctor

pytestmark = pytest.mark.slow

SITE = """
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER_POLLING_PERIOD = 2
JOB_ROUTER_ROUTE_NAMES = local
JOB_ROUTER_ROUTE_local @=end
  UNIVERSE vanilla
  REQUIREMENTS WantRouting =?= true
  SET WantRouting false
  SET Requirements true
@end
QUEUE_CLEAN_INTERVAL = 2
SCHEDD.IMMUTABLE_JOB_ATTRS = CostCentre
SCHEDD.SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY = 2 * 3
JOB_TRANSFORM_NAMES = Site
JOB_TRANSFORM_Site = SET CostCentre 7
HS23PerCore = 12.5
STARTD_ATTRS = $(STARTD_ATTRS) HS23PerCore
"""
TRUE = "executable = /bin/true\ntransfer_executable = false\n"


@pytest.fixture
def own_pool():
    yield from _serve("HTCondor", lambda: condor.Pool(lambda pool: pool.add_configuration(SITE)))


def forgeries(pool):
    """Those that get through."""
    job = pool.submit("alice", "forged", f"{TRUE}hold = true\n+QDate = 1000\nqueue")
    done = {"submit"} if pool.attribute(job, "QDate") == "1000" else set()
    for name in ("GlobalJobId", "QDate", "CostCentre"):
        pool.run("alice", "condor_qedit", job, name, "2000", check=False)
        done |= {name} if pool.attribute(job, name) == "2000" else set()
    assert pool.attribute(job, "CostCentre") == "7"
    return done


def last_ad(pool, job):
    """From the file, since polling with condor_history costs more than the pool."""
    history = pool.queue_log.with_name("history")
    *ads, _unfinished = re.split(r"(?m)^\*\*\* .*", history.read_text() if history.exists() else "")
    return next((dict(re.findall(r"(?m)^(\w+) = (.*)", ad)) for ad in ads if f"#{job}#" in own_id(ad)), None)


def own_id(ad):
    return re.search(r"(?m)^GlobalJobId = .*", ad)[0]


def test_the_printed_configuration_works_harms_no_job_and_contents_doctor(jobledger, own_pool):
    pool = own_pool
    jobledger.environment |= pool.environment
    assert forgeries(pool) == {"submit", "GlobalJobId", "QDate"}
    jobledger.configure(policy={"scores": [{"attribute": "HS23PerCore"}, {"per_core": 10}]})
    before = doctor(jobledger, status=1)
    assert "does not copy HS23PerCore" in before.problem
    assert before.parts == ["schedd", "run"]
    for words in ("fewer than 5", "up to 6 s", "edit GlobalJobId and QDate", "any QDate", "no history"):
        assert words in before.warning

    pool.add_configuration(before.configuration)
    pool.run("root", "condor_reconfig")
    in_force = ("condor_config_val", "-schedd", "-name", condor.SCHEDD_NAME, "SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY")
    wait_for(lambda: pool.run("root", *in_force, check=False) == "1", "the new configuration")
    assert forgeries(pool) == set()

    pool.write("node.sub", f"{TRUE}request_memory = 32\nrequest_disk = 1024\nqueue\n")
    pool.write("two.dag", "JOB a node.sub\nJOB b node.sub\nPARENT a CHILD b\n")
    dag = pool.run("alice", "condor_submit_dag", "two.dag").split("submitted to cluster ")[1].split(".")[0]
    kinds = {
        "plain": "",
        "routed": "+WantRouting = true\nrequirements = false",
        "grid": f"universe = grid\ngrid_resource = condor {condor.SCHEDD_NAME} {pool.collector}",
        "factory": "max_materialize = 1\n+QDate = 1000",
    }
    jobs = [pool.submit("alice", name, f"{TRUE}{extra}\nqueue") for name, extra in kinds.items()]
    for job in (f"{dag}.0", *jobs):
        ad = wait_for(lambda job=job: last_ad(pool, job), f"the end of {job}")
        assert (ad["JobStatus"], ad["ExitCode"], int(ad["QDate"]) > 1000) == ("4", "0", True), job

    assert len(list(pool.queue_log.parent.glob("job_queue.log.[0-9]*"))) > 2
    assert doctor(jobledger).is_content
    jobledger("ingest", pool.queue_log.with_name("history"))
    assert [run["hs23_score"] for run in jobledger.export("runs") if f"#{jobs[0]}#" in run["job"]] == [12.5]


@pytest.fixture
def pool_that_authenticates():
    # FS authentication needs a folder that has one path for the schedd and for the producer.
    configuration = (
        "SEC_DEFAULT_AUTHENTICATION = REQUIRED\nDAEMON_LIST = MASTER COLLECTOR SCHEDD STARTD\nFS_LOCAL_DIR = "
    )
    yield from _serve(
        "HTCondor", lambda: condor.Pool(lambda pool: pool.add_configuration(f"{configuration}{pool.work}\n"))
    )


def test_the_printed_line_lets_a_resync_through_to_an_older_schedd(jobledger, pool_that_authenticates):
    pool = pool_that_authenticates
    jobledger.environment |= pool.environment

    def can_ask():
        command = [sys.executable, "-m", query.__name__, pool.queue_log.with_name(".schedd_address")]
        return subprocess.run(command, env=jobledger.environment, capture_output=True, check=False).returncode == 0

    before = doctor(jobledger)
    assert ("Resyncs fail" in before.warning, can_ask()) == (True, False)
    assert "Resyncs fail" not in doctor(jobledger, JOBLEDGER_SCHEDD_RESYNC_SECONDS="0").warning
    pool.add_configuration(before.configuration)
    assert ("Resyncs fail" in doctor(jobledger).warning, can_ask()) == (False, True)
