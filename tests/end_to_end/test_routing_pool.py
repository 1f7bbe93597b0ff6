"""Faults, transfers, machine scores and a job router on a real pool, as each source tells of them."""

from contextlib import closing
from typing import NamedTuple

import pytest

from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas.events import Finished
from tests.conftest import _serve
from tests.servers.condor import SCHEDD_NAME, Pool
from tests.servers.machine import wait_for
from tests.support.command import Jobledger
from tests.support.folding import events_of, fields, history_events, read_all, records_of
from tests.support.receiver import Receiver

pytestmark = pytest.mark.slow

CONFIGURATION = """
SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY = 0
PERIODIC_EXPR_INTERVAL = 1
EVENT_LOG = $(LOG)/events
HS23 = "12.5"
STARTD_ATTRS = $(STARTD_ATTRS) HS23
SYSTEM_JOB_MACHINE_ATTRS = Cpus HS23 Machine Absent
SYSTEM_PERIODIC_REMOVE = JobStatus == 5 && HoldReasonCode != 15 && HoldReasonCode != 16
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER_POLLING_PERIOD = 1
JOB_ROUTER_ROUTE_NAMES = local grid
JOB_ROUTER_ROUTE_local @=end
  UNIVERSE vanilla
  REQUIREMENTS Route =?= "local"
  SET Route "taken"
  SET Requirements true
@end
JOB_ROUTER_ROUTE_grid @=end
  REQUIREMENTS Route =?= "grid"
  SET Route "taken"
  SET GridResource "condor {schedd} {collector}"
  SET remote_Requirements true
  SET remote_RoutedBy "another"
  SET remote_JobBatchName "far end"
@end
"""
# It writes 7,000 bytes. With a second argument, its first start lasts until it is stopped or told to go on.
SCRIPT = """#!/bin/sh
head -c 7000 /dev/zero > "$1.out"
echo >> {work}/$1.starts
[ "$2" = wait ] && [ "$(wc -l < {work}/$1.starts)" = 1 ] && until [ -e {work}/$1.go ]; do sleep 0.2; done
[ "$1" != retried ]
"""
INPUT_BYTES, OUTPUT_BYTES = 100_000, 7000
TRANSFERS = "should_transfer_files = YES\nexecutable = job.sh\ntransfer_input_files = input\n"
SLEEPS = "should_transfer_files = NO\ntransfer_executable = false\nexecutable = /bin/sleep\narguments = 600\n"
IDLES = f"{SLEEPS}requirements = false\n"
ROUTED = '+Route = "local"\nrequirements = MY.Route =?= "none"\n'
FORGED = '+RoutedToJobId = "1.0"\n+Managed = "ScheddDone"\n+ManagedManager = ""\n'
# What provokes each class. The pool removes a job that is held for a fault.
FAULTS = {
    "no_input": (f"{TRANSFERS}transfer_input_files = nothing", "input_transfer"),
    "no_output": (f"{TRANSFERS}arguments = no_output\ntransfer_output_files = nothing", "output_transfer"),
    "no_program": (f"{SLEEPS}executable = /bin/none", "missing_program"),
    "too_long": (f"{SLEEPS}allowed_job_duration = 1", "time_limit"),
    "held_by_rule": (f"{IDLES}periodic_hold = true", "policy"),
    "too_large": (f"{IDLES}periodic_hold = ImageSize > 0", "out_of_memory"),
    "no_folder": (f'{SLEEPS}+Iwd = "/none"', "other"),
}
OTHERS = {
    "removed_by_rule": f"{IDLES}periodic_remove = true",
    "born_held": f"{SLEEPS}hold = true",
    "retried": f"{TRANSFERS}arguments = retried\nmax_retries = 1",
    "preset": f'{TRANSFERS}arguments = preset\n+MachineAttrHS230 = 1\n+MachineAttrAbsent0 = 2\n+AuthTokenIssuer = "x"\n'
    '+x509UserProxyVOName = "cms"',
    "routed": f"{TRANSFERS}{ROUTED}arguments = routed",
    "to_grid": f'{TRANSFERS}+Route = "grid"\nrequirements = false\narguments = to_grid',
    "removed": f"{TRANSFERS}{ROUTED}arguments = removed wait",
    "again": f"{TRANSFERS}{ROUTED}arguments = again wait",
    "handed_back": f"{TRANSFERS}{ROUTED}arguments = handed_back wait",
    "forged": f"{TRANSFERS}{FORGED}arguments = forged",
    "forged_local": f"{SLEEPS}{FORGED}universe = local\narguments = 1",
    "edited": f"{TRANSFERS}arguments = edited wait",
}


class Seen(NamedTuple):
    # By source: jobs in order of submission, and runs.
    records: dict
    finished: list
    notices: list
    script_bytes: int

    def jobs(self, source, name):
        ids = {job["job_id"] for job in self.records["run"][0] if job["name"] == name}
        return sorted(
            (job for job in self.records[source][0] if job["job_id"] in ids), key=lambda job: float(job["job_id"])
        )

    def runs(self, source, job):
        return sorted(
            (run for run in self.records[source][1] if run["job"] == job["id"]), key=lambda run: run["number"]
        )


def _configure(pool):
    pool.add_configuration(CONFIGURATION.format(schedd=SCHEDD_NAME, collector=pool.collector))


@pytest.fixture(scope="module")
def routing_pool():
    yield from _serve("HTCondor", lambda: Pool(_configure))


def _provoke(pool):
    pool.write("job.sh", SCRIPT.format(work=pool.work))
    pool.write("input", "x" * INPUT_BYTES)
    pool.write("node.sub", f"{TRANSFERS}{ROUTED}arguments = node\nrequest_memory = 32\nqueue\n")
    pool.write("routed.dag", "JOB A node.sub\n")
    pool.run("alice", "condor_submit_dag", "-batch-name", "dag", "routed.dag")
    descriptions = OTHERS | {name: description for name, (description, _) in FAULTS.items()}
    ids = {name: pool.submit("alice", name, f"{description}\nqueue") for name, description in descriptions.items()}
    for name in ("removed", "again", "handed_back", "edited"):
        wait_for((pool.work / f"{name}.starts").exists, f"the start of {name}")
        wait_for(lambda name=name: pool.attribute(ids[name], "JobStatus") == "2", f"{name} to show as running")
    pool.run("alice", "condor_qedit", ids["handed_back"], "Route", '"none"')
    edits = ("Managed", '"External"', "ManagedManager", '"mine"', "RoutedToJobId", '"1.0"', "MachineAttrHS230", "1")
    pool.run("alice", "condor_qedit", ids["edited"], *edits)
    (pool.work / "edited.go").touch()
    pool.run("alice", "condor_rm", ids["removed"], ids["born_held"])
    copies = " || ".join(f'RoutedFromJobId == "{ids[name]}"' for name in ("again", "handed_back"))
    pool.run("alice", "condor_rm", "-constraint", copies)

    def queue():
        return pool.run("root", "condor_q", "-allusers", "-af:j", "JobBatchName", "JobStatus", "Managed", "HoldReason")

    wait_for(lambda: not queue(), lambda: f"an empty queue, not: {queue()}")
    return len(pool.run("root", "condor_history", "-af", "ClusterId").split())


@pytest.fixture(scope="module")
def seen(routing_pool, tmp_path_factory):
    pool = routing_pool
    with closing(Receiver()) as receiver, closing(Jobledger(tmp_path_factory.mktemp("routing"))) as jobledger:
        endpoint = receiver.endpoint(events=["job.submitted", "job.finished", "dag.finished"])
        jobledger.configure(webhooks=[endpoint], schedd={"resync_seconds": 0})
        service = jobledger.start("run", pool.queue_log)
        count = _provoke(pool)

        def all_finished():
            jobs = jobledger.export("jobs")
            return sum(job["state"] == "finished" for job in jobs) == count and jobs

        jobs = service.wait_until(all_finished, "every job's end")
        ends = {job["job_id"] for job in jobs if job["chargeable"]}
        service.wait_until(lambda: ends <= {job for kind, job in receiver.told() if kind == "job.finished"}, "notices")
        service.stop()
        with closing(EventLogSource(pool.folder / "log/events", None, (), AttributeSettings())) as event_log:
            records = {
                "run": (jobs, jobledger.export("runs")),
                "history": records_of(history_events(pool.queue_log.with_name("history"))),
                "event log": records_of(read_all(event_log)),
            }
        finished = [event for event in events_of(pool.queue_log) if isinstance(event, Finished)]
        notices = list({notice.id: notice for notice in receiver.taken}.values())
        return Seen(records, finished, notices, (pool.work / "job.sh").stat().st_size)


def told(seen, name):
    return sorted((each.type, each.data["job_id"]) for each in seen.notices if each.data["name"] == name)


@pytest.mark.parametrize("source", ["run", "history", "event log"])
def test_each_fault_has_its_class(seen, source):
    for name, (_, kind) in FAULTS.items():
        (job,) = seen.jobs(source, name)
        assert fields(job, "outcome", "failure_class", "hold_classes") == ("removed", kind, [kind]), name
        assert job["hold_reason"], name
    for name, kind in {"removed_by_rule": "policy", "born_held": "user_removal", "retried": "exit_code"}.items():
        assert [job["failure_class"] for job in seen.jobs(source, name)] == [kind]


def test_a_notice_has_the_holds(seen):
    (job,) = seen.jobs("run", "born_held")
    (notice,) = (each for each in seen.notices if each.type == "job.finished" and each.data["id"] == job["id"])
    assert fields(notice.data, "hold_classes", "held_seconds") == (["user_hold"], job["held_seconds"])
    assert job["held_seconds"] > 0


@pytest.mark.parametrize("source", ["run", "history", "event log"])
def test_transfers_add_up_over_runs(seen, source):
    (job,) = seen.jobs(source, "retried")
    each = (INPUT_BYTES + seen.script_bytes, OUTPUT_BYTES)
    assert fields(job, "input_bytes", "output_bytes") == (2 * each[0], 2 * each[1])
    if source != "history":
        exited = [run for run in seen.runs(source, job) if run["ended"] == "exited"]
        assert [fields(run, "input_bytes", "output_bytes") for run in exited] == [each, each]


def test_a_score_is_the_machines_and_credentials_are_the_schedds_whatever_the_owner_sets(seen):
    for name in ("preset", "edited", "retried"):
        (event,) = (event for event in seen.finished if event.job.name == name)
        assert event.runs
        assert all(run.machine == {"HS23": 12.5} for run in event.runs)
        assert (event.job.vo, event.job.token_issuer) == (None, None)


@pytest.mark.parametrize("source", ["run", "history"])
@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("routed", ["succeeded"]),
        ("removed", ["removed"]),
        ("again", ["removed", "succeeded"]),
    ],
)
def test_only_the_copies_are_charged(seen, source, name, outcomes):
    first, *copies = seen.jobs(source, name)
    assert fields(first, "chargeable", "outcome", "run_count", "wall_seconds") == (False, outcomes[-1], 0, 0)
    assert [fields(copy, "chargeable", "routed_from", "outcome") for copy in copies] == [
        (True, first["job_id"], outcome) for outcome in outcomes
    ]
    assert [copy["core_seconds"] for copy in copies] == [copy["ad"]["RemoteWallClockTime"] for copy in copies]


def test_a_copy_that_condor_c_sends_on_is_charged_only_at_the_far_end(seen):
    (far,) = seen.jobs("run", "far end")
    assert [fields(job, "chargeable", "core_seconds") for job in seen.jobs("run", "to_grid")] == [(False, 0)] * 2
    assert fields(far, "chargeable", "core_seconds") == (True, far["ad"]["RemoteWallClockTime"])


@pytest.mark.parametrize("name", ["routed", "to_grid", "removed"])
def test_a_pair_is_announced_once(seen, name):
    source, copy = seen.jobs("run", name)
    assert told(seen, name) == [("job.finished", copy["job_id"]), ("job.submitted", source["job_id"])]


def test_a_job_that_is_handed_back_is_charged_for_its_own_run_alone(seen):
    source, copy = seen.jobs("run", "handed_back")
    assert fields(source, "chargeable", "outcome", "output_bytes") == (True, "succeeded", OUTPUT_BYTES)
    assert [run["ended"] for run in seen.runs("run", source) if run["ended"] != "not_started"] == ["exited"]
    assert fields(copy, "chargeable", "outcome") == (True, "removed")


@pytest.mark.parametrize("source", ["run", "history"])
@pytest.mark.parametrize("name", ["forged", "forged_local", "edited"])
def test_a_routers_attributes_exempt_nothing_that_ran_here(seen, source, name):
    (job,) = seen.jobs(source, name)
    assert job["ad"]["RoutedToJobId"] == "1.0"
    assert fields(job, "chargeable", "outcome", "core_seconds") == (True, "succeeded", job["ad"]["RemoteWallClockTime"])
    assert job["run_count"] >= 1
    assert told(seen, name) == [("job.finished", job["job_id"]), ("job.submitted", job["job_id"])]


@pytest.mark.parametrize("source", ["run", "history"])
def test_a_routed_node_has_its_usage_in_the_dag_once(seen, source):
    dag, node, copy = seen.jobs(source, "dag")
    assert [fields(job["dag"], "node", "parent") for job in (node, copy)] == [("A", dag["id"])] * 2
    assert [fields(job, "outcome", "routed_from", "output_bytes") for job in (node, copy)] == [
        ("succeeded", None, 0),
        ("succeeded", node["job_id"], OUTPUT_BYTES),
    ]
