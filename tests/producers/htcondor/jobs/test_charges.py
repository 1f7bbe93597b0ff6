"""Who is charged, and for what, where an ad's plain figures would mislead."""

import re

import pytest

from jobledger_producers.htcondor.jobs import failures
from tests.support import captures
from tests.support.folding import events_of, fields, history_events, records_of
from tests.support.queue_logs import T0, iso, text

AWKWARD = captures.DATA / "awkward"
IDENTITY = {"ClusterId": 1, "ProcId": 0, "GlobalJobId": text(f"ap#1.0#{T0}"), "JobStatus": 4, "RequestCpus": 2}


def from_history(log):
    (job,), runs = records_of(history_events(log.history))
    return job, sorted(runs, key=lambda run: run["number"])


@pytest.mark.parametrize(
    ("whole", "group", "user"),
    [
        ("group_bio.ana.reyes", "group_bio", "ana.reyes"),
        ("group_bio.lab.ana.reyes", "group_bio.lab", "ana.reyes"),
        ("group_bio.ana.reyes@example.org", "group_bio", "ana.reyes@example.org"),
        ("group_bio.robot@example.org", "group_bio", "robot@example.org"),
        ("group_bio.diana.reyes", "group_bio.diana", "reyes"),
        ("ana.reyes", None, "ana.reyes"),
        ("group_bio", "group_bio", None),
    ],
)
def test_a_dot_in_a_users_name_makes_no_group(log, whole, group, user):
    log.submit(1, owner="ana.reyes", AccountingGroup=text(whole))
    assert fields(log.only_job()[0], "group", "accounting_user") == (group, user)


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        *(
            (reason, "time_limit")
            for reason in ("Walltime reached", "Job ran for more than 48 hours", "MAX_RUNTIME hit", "Timed out")
        ),
        *((reason, "time_limit") for reason in ("Exceeded the 24 hour limit", "Exceeded its flavour's time")),
        *((reason, "out_of_memory") for reason in ("Used 9 GB of RAM", "OOM", "RSS above the request", "MemoryHog")),
        ("Job put on hold due to memory usage 2500000", "out_of_memory"),
        ("Held for too long", "policy"),
        ("Idle past its timeout", "policy"),
        ("Memory or wall clock rule", "policy"),
        ("Jobs must request memory", "policy"),
        ("Program is not allowed in this room", "policy"),
        ("The job attribute PeriodicRemove expression 'RequestMemory == 1' evaluated to TRUE", "policy"),
    ],
)
def test_a_limit_is_told_by_a_sites_own_words(reason, kind):
    assert failures.of_removal(reason, None) == failures.of_hold(26, 0, reason) == kind


@pytest.mark.parametrize(
    ("attributes", "core_seconds", "flag"),
    [
        ({"RemoteWallClockTime": 50.0, "CompletionDate": T0 + 100}, 100, "wall_estimated"),
        ({"RemoteWallClockTime": 50.0}, 100, "wall_estimated"),
        ({"RemoteWallClockTime": 50.0, "NumJobStarts": 1, "EnteredCurrentStatus": T0 + 100}, 100, "wall_estimated"),
        ({"RemoteWallClockTime": 50.0, "JobStatus": 3}, 100, "wall_estimated"),
        ({"CommittedTime": 50, "CompletionDate": T0 + 100}, 100, "wall_estimated"),
        ({"JobStartDate": T0 + 10, "CompletionDate": T0 + 100}, 180, "wall_estimated"),
        (
            {
                "RemoteWallClockTime": 9e3,
                "NumJobStarts": 3,
                "JobCurrentStartDate": T0 + 9900,
                "CompletionDate": T0 + 10**4,
            },
            18_000,
            "wall_estimated",
        ),
        ({"RemoteUserCpu": 40.0, "CompletionDate": T0 + 100}, None, "wall_missing"),
        ({"NumJobStarts": 1}, None, "wall_missing"),
        ({"CompletionDate": T0 + 100}, 0, "wall_missing"),
        ({"RemoteWallClockTime": 50.0, "RequestCpus": None}, 50, "cores_estimated"),
    ],
    ids=str,
)
def test_a_projected_ad_is_charged_where_it_tells_enough_and_else_flagged(tmp_path, attributes, core_seconds, flag):
    lines = (f"{name} = {value}\n" for name, value in (IDENTITY | attributes).items() if value is not None)
    (path := tmp_path / "ads").write_text("".join(lines) + "\n")
    (job,), _ = records_of(history_events(path))
    assert job["core_seconds"] == core_seconds
    assert flag in job["flags"]


@pytest.mark.parametrize("name", ["projected-no-start.ads", "projected-no-wall.ads"])
def test_real_projected_ads_are_charged(name):
    (job,), _ = records_of(history_events(AWKWARD / name))
    assert fields(job, "core_seconds", "run_count", "flags") == (2, 1, ["wall_estimated"])


def test_a_job_of_1970_is_flagged_and_charged_at_its_true_end():
    jobs, runs = records_of(history_events(AWKWARD / "one-job-of-1970.history"))
    assert [job["job_id"] for job in jobs if "time_impossible" in job["flags"]] == ["2.0"]
    assert [fields(run, "end_time", "core_seconds") for run in runs] == [("2026-12-25T04:52:35Z", 2)] * 3


def test_each_checkpoint_saves_its_own_runs_time_from_the_log_and_from_history(log):
    job = log.submit(1, CommittedTime=0)
    for start, committed in ((0, 60), (200, 60), (400, 150)):
        log.start(job, start)
        log.set(job, CheckpointNumber=0, CommittedTime=committed)
        log.evict(job, start + 100)
    log.start(job, 600)
    log.set(job, CommittedTime=200)
    log.complete(job, 650)
    watched, runs = log.only_job()
    assert [run["wasted_core_seconds"] for run in runs] == [40, 100, 10, 0]
    assert watched["wasted"]["evicted_core_seconds"] == from_history(log)[0]["wasted_core_seconds"] == 150


def test_history_gives_a_checkpoints_saving_to_a_run_whose_end_the_log_missed():
    folder = captures.DATA / "faults/evicted-after-a-checkpoint"
    first_start = next(
        each for each in events_of(folder / "job_queue.log") if each.job.job_id == "21.0" and each.status.attempt
    )
    _, job = records_of([first_start, *history_events(folder / "history")])[0]
    assert fields(job, "core_seconds", "wasted_core_seconds") == (25_200, 3600)


def test_history_charges_earlier_runs_for_the_cores_that_they_had(log):
    job = log.submit(1)
    log.start(job, 0)
    log.evict(job, 1000)
    log.start(job, 2000, MachineAttrCpus0=2, MachineAttrSlotWeight0=2, CumulativeSlotTime=8 * 1000 + 2 * 100)
    log.complete(job, 2100)
    assert [fields(run, "cores", "wall_seconds") for run in from_history(log)[1]] == [(8, 1000), (2, 100)]


def test_a_host_with_two_nodes_of_a_parallel_job_has_twice_the_share(log):
    job = log.submit(1, JobUniverse=11, MaxHosts=3, RequestCpus=4, AllRemoteHosts=text("s1@a,s1@b,s2@a"))
    log.start(job, 0)
    log.complete(job, 10)
    for _, (run,) in (log.only_job(), from_history(log)):
        assert [fields(share, "host", "core_seconds") for share in run["shares"]] == [("a", 80), ("b", 40)]


def test_the_procs_of_a_parallel_job_give_their_hosts_unlike_shares(log):
    job = log.submit(1, procs=2, JobUniverse=11, MaxHosts=1, AllRemoteHosts=text("s1@a,s1@b,s1@c"))
    log.set("1.1", MaxHosts=2, RequestCpus=8)
    log.start(job, 0)
    log.complete(job, 10)
    (run,) = log.records()[1]
    assert [fields(share, "host", "cores") for share in run["shares"]] == [("a", 1), ("b", 8), ("c", 8)]


def run_here(log, job, start, end):
    log.start(job, start, PublicClaimId=text("claim"), LastMatchTime=T0 + start, MachineAttrSlotWeight0=2)
    slot_time = log.get(job, "CumulativeSlotTime", 0) + 2 * (end - start)
    log.set(job, PublicClaimId=None, LastPublicClaimId=text("claim"), CumulativeSlotTime=slot_time)


def route(log, job, start, end):
    """All that a real router writes onto a source, but for its last status."""
    log.set(job, Managed=text("External"), ManagedManager=text("jobrouter"))
    dates = {"JobCurrentStartDate": T0 + start, "JobLastStartDate": log.get(job, "JobCurrentStartDate")}
    count, first = log.get(job, "JobRunCount", 0) + 1, log.get(job, "JobStartDate", T0 + start)
    log.status(
        job, 2, start, RoutedToJobId=text("9.0"), ShadowBday=T0 + start, JobRunCount=count, JobStartDate=first, **dates
    )
    log.set(
        job, RemoteWallClockTime=float(end - start), LastRemoteWallClockTime=float(end - start), RemoteUserCpu=999.0
    )


@pytest.mark.parametrize("runs", [[(0, 100)], [(0, 100), (200, 250)]], ids=str)
def test_a_job_that_ran_here_and_was_then_routed_pays_for_those_runs_from_every_source(log, runs):
    job = log.submit(1, RequestCpus=2)
    for start, end in runs:
        run_here(log, job, start, end)
        log.evict(job, end)
    route(log, job, 1000, 9000)
    log.set(job, JobStatus=4, ExitCode=0, ExitBySignal="false", CompletionDate=T0 + 9000, Managed=text("ScheddDone"))
    log.destroy(job)
    wanted = (2 * sum(end - start for start, end in runs), len(runs), "succeeded", iso(9000))
    watched, past = events_of(log.path), history_events(log.history)
    for events in (watched, past, watched + past):
        assert fields(records_of(events)[0][0], "core_seconds", "run_count", "outcome", "end_time") == wanted


def test_history_does_not_charge_a_job_that_was_handed_back_for_its_copys_run(log):
    job = log.submit(1, RequestCpus=2)
    route(log, job, 0, 500)
    log.status(job, 1, 500, Managed=text("Schedd"), ManagedManager=text(""), ShadowBday=None)
    run_here(log, job, 600, 700)
    log.complete(job, 700)
    assert fields(from_history(log)[0], "core_seconds", "run_count") == (200, 1)
    # Epoch history has the ad from before the schedd credited that run.
    text_before = re.sub(r"(?m)^(RemoteWallClockTime|CumulativeSlotTime) = .*\n", "", log.history.read_text())
    banner = (
        f"RemoteWallClockTime = 500.0\nShadowBday = {T0 + 600}\n*** EPOCH ClusterId=1 ProcId=0 CurrentTime={T0 + 700}"
    )
    log.history.write_text(text_before.replace("*** Offset = 0", banner))
    assert fields(from_history(log)[0], "core_seconds", "run_count") == (200, 1)


@pytest.mark.parametrize("how", ["lost in a crash", "vanished"])
def test_a_run_whose_end_is_never_seen_keeps_the_time_that_it_is_known_to_have_had(log, how):
    job = log.submit(1)
    log.start(job, 0)
    log.set(job, LastJobLeaseRenewal=T0 + 900)
    if how == "vanished":
        log.compact()
        log.path.write_text("107 2 CreationTimestamp 1772000000\n")
        log.append("105 ", "103 0.0 NextClusterNum 2", "106 ")
    else:
        log.status(job, 1, 5000, ShadowBday=None)
    (run,) = log.only_job()[1]
    assert run["wall_seconds"] == 900
    assert "wall_estimated" in run["flags"]
