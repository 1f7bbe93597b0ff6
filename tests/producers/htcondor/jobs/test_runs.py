"""Kinds of run that the captures do not hold. The steps are those seen on a real schedd."""

import pytest

from jobledger_schemas.events import Finished, Held, Released, RunEnded, RunStarted, Submitted, Updated
from tests.support.folding import events_of, fields, records_of
from tests.support.queue_logs import T0, iso, job_id, text

MIB = 2**20


def endings(runs):
    return [fields(run, "ended", "wall_seconds") for run in runs]


def test_the_events_of_an_ordinary_life(log):
    job = log.submit(1, JobStatus=5)
    log.status(job, 1, 5)
    log.set(job, JobPrio=3)
    log.set(job, LastRejMatchTime=T0 + 6)
    log.start(job, 10)
    log.evict(job, 20)
    log.start(job, 30)
    log.complete(job, 40)
    events = events_of(log.path)
    assert [(type(event), event.status.state) for event in events] == [
        (Submitted, "held"),
        (Held, "held"),
        (Released, "idle"),
        (Updated, "idle"),
        (RunStarted, "running"),
        (RunEnded, "idle"),
        (RunStarted, "running"),
        (RunEnded, "running"),
        (Finished, "finished"),
    ]
    assert [event.requeued for event in events if isinstance(event, RunEnded)] == [True, False]


def test_two_runs_can_start_in_one_second(log):
    job = log.submit(1)
    log.start(job, 10)
    log.evict(job, 10, code=1006)
    log.start(job, 10)
    log.complete(job, 50, leave=False)
    watched = events_of(log.path)
    log.compact(keep=False)
    for events in (watched, watched + events_of(log.path)):
        _, runs = records_of(events)
        assert endings(runs) == [("not_started", 0), ("exited", 40)]
        assert runs[0]["id"] != runs[1]["id"]


@pytest.mark.parametrize(("code", "ended"), [(1011, "evicted"), (None, "evicted"), (1008, "lost"), (13, "not_started")])
def test_the_vacate_code_tells_how_a_run_ended(log, code, ended):
    job = log.submit(1)
    log.start(job, 10)
    log.evict(job, 20, code)
    assert [fields(run, "ended", "exit_signal") for run in log.only_job()[1]] == [(ended, None)]


def test_a_run_lost_in_a_crash_keeps_the_time_that_the_schedd_had_saved(log):
    job = log.submit(1)
    log.start(job, 0)
    log.set(job, WallClockCheckpoint=3600)
    log.compact()
    log.status(job, 1, 5000, ShadowBday=None)
    log.set(job, RemoteWallClockTime=3600.0, WallClockCheckpoint=None, ShadowBday=None)
    assert endings(log.only_job()[1]) == [("lost", 3600)]


def test_a_run_goes_on_when_a_restarted_schedd_drops_its_shadow_and_reconnects(log):
    job = log.submit(1)
    log.start(job, 0)
    log.use_cpu(job, 3000)
    log.set(job, WallClockCheckpoint=3600)
    log.compact()
    log.set(job, RemoteWallClockTime=3600.0, WallClockCheckpoint=None, ShadowBday=None)
    assert log.only_job()[0]["state"] == "running"
    log.start_shadow(job, 4000)
    log.set(job, RemoteUserCpu=0.0)
    log.evict(job, 4100, code=1008)
    assert [fields(run, "ended", "wall_seconds", "cpu_seconds") for run in log.only_job()[1]] == [("lost", 4100, 3000)]


def test_a_shadow_that_dies_at_once_is_not_charged_the_last_runs_cpu(log):
    job = log.submit(1)
    log.start(job, 0)
    log.use_cpu(job, 90)
    log.evict(job, 100)
    log.start_shadow(job, 200, JobCurrentStartDate=T0 + 200)
    log.end_shadow(job, 201)
    record, runs = log.only_job()
    assert ([run["cpu_seconds"] for run in runs], record["cpu_seconds"]) == ([90, None], 90)


@pytest.mark.parametrize("universe", [7, 12])
def test_a_job_vacated_from_the_access_point_leaves_no_vacate_code(log, universe):
    job = log.submit(1, JobUniverse=universe)
    log.start(job, 0)
    log.end_shadow(job, 7)
    log.status(job, 1, 7)
    assert [fields(run, "ended", "host") for run in log.only_job()[1]] == [("evicted", "ap.example.org")]


def test_a_requeued_local_job_does_not_borrow_an_old_exit_code(log):
    job = log.submit(1, JobUniverse=12, ExitCode=9)
    log.start(job, 0)
    log.set(job, RequeueReason=text("OnExitRemove was false"))
    log.end_shadow(job, 7)
    log.status(job, 1, 7)
    assert [fields(run, "ended", "exit_code") for run in log.only_job()[1]] == [("exited", None)]


def test_a_bare_exit_code_right_behind_a_snapshot_still_counts(log):
    job, _ = log.submit(2, JobUniverse=7), log.submit(1)
    log.start(job, 0)
    log.compact()
    log.set_bare(job, ExitBySignal="FALSE", ExitCode=9)
    log.status(job, 1, 7)
    log.end_shadow(job, 7)
    assert [fields(run, "ended", "exit_code") for run in log.records()[1]] == [("exited", 9)]


def test_a_completed_job_that_runs_again_is_open_again(log):
    job = log.submit(1)
    log.start(job, 0)
    log.complete(job, 10, code=1, leave=False)
    log.status(job, 1, 20)
    log.start(job, 1000)
    assert fields(log.only_job()[0], "state", "outcome", "end_time") == ("running", None, None)
    log.complete(job, 1020)
    assert fields(log.only_job()[0], "outcome", "end_time", "wall_seconds") == ("succeeded", iso(1020), 30)


def test_each_run_is_charged_for_its_own_slot(log):
    job = log.submit(1, RequestCpus=2, RequestGPUs=1, RequestMemory="ifThenElse(isUndefined(ExitSignal), 100, 400)")
    log.start(job, 0, "big", CpusProvisioned=48, GPUsProvisioned=4, MemoryProvisioned=1000)
    log.set(job, CpusProvisioned=1, RequestCpus=1, ResidentSetSize_RAW=9000)
    log.evict(job, 10)
    log.set(job, RequestCpus=2)
    log.start(job, 20, "small")
    log.complete(job, 120)
    record, runs = log.only_job()
    names = ("host", "cores", "gpus", "core_seconds", "gpu_seconds", "memory_allocated_bytes", "memory_peak_bytes")
    assert [fields(run, *names) for run in runs] == [
        ("big", 48, 4, 480, 40, 1000 * MIB, 9000 * 1024),
        ("small", 2, 1, 200, 100, None, None),
    ]
    names = ("cores", "core_seconds", "gpu_seconds", "memory_requested_bytes", "memory_peak_bytes")
    assert fields(record, *names) == (2, 680, 140, 400 * MIB, 9000 * 1024)


def test_a_parallel_job_has_the_cores_and_hosts_of_all_its_procs(log):
    job = log.submit(1, procs=2, JobUniverse=11, MaxHosts=1)
    log.set("1.1", MaxHosts=2, RequestCpus=3)
    log.set_bare(job, AllRemoteHosts=text("slot1_4@a,slot1_1@b,slot1_3@a"))
    log.start(job, 0, MachineAttrCpus0=3)
    log.status("1.1", 2, 0)
    assert [each["state"] for each in log.records()[0]] == ["running", "running"]
    log.complete(job, 10, code=1, leave=False)
    log.status("1.1", 4, 10)
    (first, second), (run,) = log.records()
    assert fields(run, "cores", "hosts", "core_seconds") == (7, ["a", "b"], 70)
    assert [fields(each, "outcome", "core_seconds") for each in (first, second)] == [("failed", 70), ("failed", 0)]


def start_remotely(log, job, at):
    log.status(job, 2, at + 1, JobCurrentStartDate=T0 + at, ShadowBday=T0 + at)


def test_a_grid_job_is_charged_what_the_other_system_reports(log):
    job = log.submit(1, JobUniverse=9)
    start_remotely(log, job, 10)
    log.status(job, 1, 40, RemoteWallClockTime=25.0, ShadowBday=0)
    start_remotely(log, job, 100)
    log.set(job, RemoteWallClockTime=85.0, RemoteUserCpu=50.0, ExitCode=3, CompletionDate=T0 + 160)
    log.status(job, 4, 400)
    record, runs = log.only_job()
    assert endings(runs) == [("evicted", 25), ("exited", 60)]
    assert fields(record, "outcome", "exit_code", "end_time", "cpu_seconds") == ("failed", 3, iso(160), 50)


def test_a_grid_job_that_was_never_seen_running_is_still_charged(log):
    job = log.submit(1, JobUniverse=9)
    log.status(job, 4, 300, RemoteWallClockTime=40.0, ExitCode=0)
    assert [fields(run, "start_time", "wall_seconds") for run in log.only_job()[1]] == [(iso(260), 40)]


def test_a_removed_grid_job_is_charged_until_then_and_for_usage_that_comes_later(log):
    job = log.submit(1, JobUniverse=9)
    start_remotely(log, job, 10)
    log.status(job, 3, 50)
    assert endings(log.only_job()[1]) == [("removed", 40)]
    log.set(job, RemoteWallClockTime=47.0)
    log.destroy(job)
    assert endings(log.only_job()[1]) == [("removed", 47)]


def test_usage_that_an_owner_sets_at_submit_is_not_charged(log):
    forged = {"RemoteWallClockTime": 9999.0, "JobRunCount": 50, "JobStartDate": 5, "JobCurrentStartDate": 7}
    job = log.submit(1, QDate=5, CompletionDate=T0 + 10**6, **forged)
    log.compact()
    log.start(job, 10)
    log.complete(job, 110)
    record, runs = log.only_job()
    assert fields(record, "submit_time", "start_time", "end_time") == (iso(0), iso(10), iso(110))
    assert (endings(runs), record["run_count"], record["flags"]) == ([("exited", 100)], 1, ["time_impossible"])


def test_editing_a_runs_times_does_not_shorten_it(log):
    job = log.submit(1)
    log.start(job, 0)
    log.set(job, ShadowBday=T0 + 95, JobCurrentStartDate=T0 + 95)
    log.set(job, JobRunCount=0)
    log.complete(job, 100)
    assert endings(log.only_job()[1]) == [("exited", 100)]


@pytest.mark.parametrize("cpu", [-5.0, 1e15])
def test_cpu_that_cannot_be_true_is_flagged_and_left_out(log, cpu):
    job = log.submit(1)
    log.start(job, 0)
    log.set(job, RemoteUserCpu=cpu)
    log.complete(job, 100)
    record, _ = log.only_job()
    assert fields(record, "cpu_seconds", "core_seconds") == (None, 100)
    assert "usage_impossible" in record["flags"]


def test_a_job_cannot_join_another_users_dag_or_pass_for_dagman(log):
    dagman = text("/usr/bin/condor_dagman")
    log.submit(1, JobUniverse=7, Cmd=dagman)
    log.run_through(2, owner="bob", Cmd=dagman, DAGManJobId=1, DAGNodeName=text("A"), DAG_NodesTotal=1)
    _, job = log.records()[0]
    assert fields(job, "chargeable", "core_seconds", "flags") == (True, 100, ["dag_parent_unknown"])
    assert job["dag"]["parent"] is None


def test_the_id_is_the_one_that_the_schedd_wrote_first(log):
    log.submit(1)
    forged = f"103 1.0 ProcId 0\n103 1.0 GlobalJobId {text('elsewhere#9.0#5')}\n".encode()
    log.path.write_bytes(log.path.read_bytes().replace(b"103 1.0 ProcId 0\n", forged))
    assert log.only_job()[0]["id"] == job_id("1.0")
    assert log.only_job(name="ce1")[0]["id"] == f"ce1#1.0#{T0}"


def test_without_a_time_in_the_global_id_the_epoch_is_qdate(log):
    log.submit(1, at=9)
    log.path.write_bytes(log.path.read_bytes().replace(f"#1.0#{T0 + 9}".encode(), b"#1.0"))
    assert log.only_job()[0]["id"] == job_id("1.0", 9)


@pytest.mark.parametrize("others", [0, 2], ids=["by the schedd's own ad", "by the other jobs"])
def test_a_snapshot_does_not_take_the_schedds_name_from_an_edited_id(log, others):
    log.set(log.submit(1, procs=1 + others), GlobalJobId=text(f"another.example.org#1.0#{T0}"))
    log.compact(keep=False)
    if not others:
        log.path.with_name(".schedd_classad").write_text('MyType = "Scheduler"\nName = "ap.example.org"\n')
    assert log.records()[0][0]["id"] == job_id("1.0")


def test_an_edit_of_the_cluster_alone_reaches_each_job_that_does_not_mask_it(log):
    log.submit(1, procs=3, ProjectName=text("old"))
    log.set("1.1", ProjectName=text("own"))
    log.set("1.2", ProjectName=None)
    log.set("01.-1", PROJECTNAME=text("new"))
    assert [job["project"] for job in log.records()[0]] == ["new", "own", None]


@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ({"AccountingGroup": "group_cms.prod.carol"}, ("group_cms.prod", "carol")),
        ({"AccountingGroup": "group_cms"}, ("group_cms", None)),
        ({"AccountingGroup": "g.c.smith", "AcctGroup": "g", "AcctGroupUser": "c.smith"}, ("g", "c.smith")),
        ({"AccountingGroup": "carol", "AcctGroupUser": "carol"}, (None, "carol")),
        ({"AccountingGroup": "forced.alice", "AcctGroup": "wished", "AcctGroupUser": "alice"}, ("forced", "alice")),
    ],
)
def test_the_accounting_group_is_the_one_that_the_negotiator_charges(log, attributes, wanted):
    log.submit(1, **{name: text(value) for name, value in attributes.items()})
    assert fields(log.only_job()[0], "group", "accounting_user") == wanted


def test_a_job_removed_just_before_a_crash_ends_although_its_shadow_never_does(log):
    job = log.submit(1)
    log.start(job, 0)
    log.status(job, 3, 50)
    log.compact()
    log.set_bare(job, JobFinishedHookDone=T0 + 70)
    record, runs = log.only_job()
    assert (record["outcome"], endings(runs)) == ("removed", [("removed", 50)])


def test_a_job_held_just_before_a_crash_is_charged_until_the_hold(log):
    job = log.submit(1)
    log.start(job, 0)
    log.end_shadow(job, 39)
    log.start_shadow(job, 45)
    log.status(job, 5, 53)
    log.compact()
    log.set(job, ShadowBday=None)
    assert [fields(run, "ended", "wall_seconds", "flags") for run in log.only_job()[1]] == [
        ("held", 53, ["wall_estimated"])
    ]


@pytest.mark.parametrize(
    "edits",
    [
        [{"JobStatus": 4, "JobFinishedHookDone": T0 + 1}, {"JobStatus": 2}],
        [{"TerminationPending": "true", "LastJobLeaseRenewal": T0}, {"ShadowBday": T0 + 5, "JobRunCount": 1}],
    ],
    ids=["a false end", "a false reconnect"],
)
def test_an_owners_edits_do_not_end_a_run_early(log, edits):
    job = log.submit(1)
    log.start(job, 0)
    for edit in edits:
        log.set(job, **edit)
    log.set(job, TerminationPending="true", LastJobLeaseRenewal=T0 + 100)
    log.complete(job, 100, code=3)
    record, runs = log.only_job()
    assert (fields(record, "exit_code", "end_time"), endings(runs)) == ((3, iso(100)), [("exited", 100)])


def test_a_run_whose_shadows_birth_was_wiped_is_charged_until_its_removal(log):
    job = log.submit(1)
    log.start(job, 0)
    log.set(job, ShadowBday=0)
    log.status(job, 3, 17)
    assert endings(log.only_job()[1]) == [("removed", 17)]


def test_a_finished_jobs_charge_cannot_be_moved_to_another_group(log):
    job = log.submit(1, AccountingGroup=text("ga.alice"))
    log.start(job, 0)
    log.complete(job, 100, leave=False)
    log.set(job, AccountingGroup=text("gb.alice"))
    record, (run,) = log.only_job()
    assert (record["group"], run["group"], record["ad"]["AccountingGroup"]) == ("ga", "ga", "gb.alice")


def test_a_first_look_after_a_reconnect_does_not_count_part_of_the_run_twice(log):
    job = log.submit(1)
    log.start(job, 0)
    log.evict(job, 7)
    log.start(job, 100)
    log.end_shadow(job, 115)
    for at in (120, 140):
        log.start_shadow(job, at)
    log.compact(keep=False)
    log.complete(job, 160)
    assert fields(log.only_job()[0], "run_count", "wall_seconds") == (2, 67)


def test_a_first_look_at_a_grid_job_keeps_earlier_runs_apart(log):
    job = log.submit(1, JobUniverse=9, JobStartDate=T0, JobLastStartDate=T0, RemoteWallClockTime=17.0, JobRunCount=2)
    start_remotely(log, job, 100)
    log.compact(keep=False)
    log.status(job, 4, 120, RemoteWallClockTime=37.0, ExitCode=0)
    assert [fields(run, "reconstructed", "wall_seconds") for run in log.only_job()[1]] == [(True, 17), (False, 20)]
