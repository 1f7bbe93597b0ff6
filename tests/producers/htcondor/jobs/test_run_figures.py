"""Each run's transfers and machine numbers, a job's credentials, and routing across snapshots."""

import gzip

import pytest

from jobledger_schemas.events import Finished
from tests.support.folding import events_of, fields, history_events, records_of
from tests.support.queue_logs import T0, text

CLAIM = {"PublicClaimId": text("<10.0.0.2:9618>#1#1#...")}
COPY = {"RoutedFromJobId": text("1.0"), "RoutedBy": text("jobrouter")}


def moved(records):
    return [fields(each, "input_bytes", "output_bytes") for each in records]


def finished(events):
    return [event for event in events if isinstance(event, Finished)]


def start_here(log, job, at, **attributes):
    log.status(job, 2, at)
    dates = {"JobLastStartDate": last} if (last := log.get(job, "JobCurrentStartDate")) else {"JobStartDate": T0 + at}
    log.start_shadow(job, at, JobCurrentStartDate=T0 + at, RemoteHost=text("slot1@node1"), **dates, **attributes)


def claim(log, job):
    log.set(job, Managed=text("External"), ManagedManager=text("jobrouter"))


def mirror_start(log, job, at):
    dates = dict.fromkeys(("JobStartDate", "JobCurrentStartDate", "ShadowBday"), T0 + at)
    log.status(job, 2, at, JobRunCount=1, RoutedToJobId=text("2.0"), **dates)


def test_transfers_are_each_runs_own_over_a_reconnect_and_a_preset(log):
    job = log.submit(1, BytesRecvd=5.0, BytesSent=5.0)
    log.start(job, 10)
    log.set(job, BytesRecvd=105.0)
    log.evict(job, 20)
    log.start(job, 30)
    log.set(job, BytesRecvd=305.0)
    log.end_shadow(job, 40)
    log.compact()
    log.start_shadow(job, 45)
    log.set(job, BytesSent=12.0)
    log.complete(job, 50)
    record, runs = log.only_job()
    assert moved([*runs, record]) == [(100, 0), (200, 7), (300, 7)]


def test_a_shadow_that_is_killed_before_it_reports_leaves_transfers_unknown(log):
    job = log.submit(1, BytesRecvd=0.0, BytesSent=0.0)
    log.start(job, 10)
    log.status(job, 1, 20, ShadowBday=None)
    assert moved(log.only_job()[1]) == [(None, None)]


def test_a_first_look_during_a_rerun_keeps_the_total_right(log):
    job = log.submit(1)
    log.start(job, 10)
    log.set(job, BytesRecvd=100.0, BytesSent=0.0)
    log.evict(job, 20)
    log.start(job, 30)
    log.set(job, BytesRecvd=200.0)
    log.compact(keep=False)
    log.set(job, BytesSent=7.0)
    log.complete(job, 50)
    record, runs = log.only_job()
    assert moved([runs[-1], record]) == [(None, 7), (200, 7)]


def test_epoch_history_gives_each_run_its_part(tmp_path):
    def ad(count, start, received, **more):
        attributes = {"ClusterId": 1, "ProcId": 0, "JobStatus": 2, "QDate": T0, "JobStartDate": T0, **more}
        attributes |= {"JobRunCount": count, "JobCurrentStartDate": start, "BytesRecvd": received, "BytesSent": 0}
        return "".join(f"{name} = {value}\n" for name, value in attributes.items()) + "*** EPOCH ClusterId=1\n"

    both = ad(1, T0, 100, EpochWriteDate=T0 + 5) + ad(2, T0 + 9, 350, JobLastStartDate=T0, EpochWriteDate=T0 + 20)
    (path := tmp_path / "epochs.gz").write_bytes(gzip.compress(both.encode()))
    jobs, runs = records_of(history_events(path))
    assert moved([*runs, *jobs]) == [(100, 0), (250, 0), (350, 0)]


def test_machine_numbers_are_those_written_at_that_start(log):
    job = log.submit(1, MachineAttrPreset0=9)
    odd = {"MachineAttrNaN0": text("nan"), "MachineAttrSum0": "1 + 1", "MachineAttrFast0": "true"}
    start_here(log, job, 10, MachineAttrHS230=text("12.5"), MachineAttrCpus0=1, MachineAttrPrivate0=4, **odd)
    log.evict(job, 20)
    start_here(log, job, 30, MachineAttrMips0=7, MachineAttrHS231=text("12.5"))
    log.set(job, MachineAttrMips0=1)
    log.complete(job, 40)
    (event,) = finished(events_of(log.path, drop=("MachineAttrPrivate*",)))
    assert [run.machine for run in event.runs] == [{"HS23": 12.5}, {"Mips": 7}]


def test_the_numbers_that_a_job_asks_for_leave_room_for_the_sites(log):
    own = [f"A{letter}" for letter in "bcdefghijk"]
    job = log.submit(1, JobMachineAttrs=text(", ".join(own)), MachineAttrPreset0=9)
    start_here(log, job, 10, MachineAttrHS230=12, **{f"MachineAttr{name}0": 1 for name in own})
    log.compact(keep=False)
    log.complete(job, 40)
    (event,) = finished(events_of(log.path))
    assert event.runs[0].machine == {"HS23": 12} | dict.fromkeys(own[:7], 1)


def test_credentials_come_from_the_schedd_or_from_a_copys_source(log):
    passed_on = {"orig_AuthTokenIssuer": text("https://ce")}
    claim(log, log.submit(1, AuthTokenIssuer=text("https://iam"), x509UserProxyVOName=text("cms")))
    log.submit(2, AuthTokenIssuer=text("the pool"), **COPY, **passed_on)
    log.submit(3, owner="bob", **COPY)
    log.submit(4, **COPY | {"RoutedFromJobId": text("77.0")}, **passed_on)
    log.submit(5, **passed_on)
    jobs = {event.job.job_id: event.job for event in events_of(log.path)}
    assert [(job.vo, job.token_issuer) for job in jobs.values()] == [
        *[("cms", "https://iam")] * 2,
        (None, None),
        (None, "https://ce"),
        (None, None),
    ]


@pytest.mark.parametrize("keep", [True, False], ids=["followed", "first look"])
def test_a_source_shows_as_running_but_has_no_run(log, keep):
    job = log.submit(1)
    claim(log, job)
    mirror_start(log, job, 10)
    log.compact(keep=keep)
    assert fields(log.only_job()[0], "state", "chargeable", "run_count") == ("running", False, 0)
    log.status(job, 1, 50, Managed=text("Schedd"), ManagedManager=text(""), RemoteWallClockTime=40.0)
    log.compact(keep=keep)
    assert fields(log.only_job()[0], "state", "chargeable", "run_count") == ("idle", True, 0)


def test_a_job_that_is_routed_after_a_run_here_is_charged_for_that_run(log):
    job = log.submit(1)
    start_here(log, job, 10, **CLAIM)
    log.set(job, PublicClaimId=None, LastPublicClaimId=CLAIM["PublicClaimId"])
    log.evict(job, 30)
    claim(log, job)
    mirror_start(log, job, 100)
    log.compact()
    log.status(job, 4, 600, RemoteWallClockTime=500.0, ExitBySignal="false", ExitCode=0)
    assert fields(log.only_job()[0], "outcome", "chargeable", "core_seconds") == ("succeeded", True, 20)


@pytest.mark.parametrize("when", ["before", "during", "after"])
@pytest.mark.parametrize("keep", [True, False], ids=["followed", "first look"])
def test_a_forged_claim_exempts_no_run(log, when, keep):
    def forge_if(now):
        if now == when:
            log.set(job, Managed=text("ScheddDone"), ManagedManager=text(""), RoutedToJobId=text("9.0"))
            log.compact(keep=keep)

    job = log.submit(1)
    forge_if("before")
    start_here(log, job, 10, **CLAIM)
    forge_if("during")
    log.set(job, PublicClaimId="undefined")
    log.complete(job, 110, leave=False)
    forge_if("after")
    log.destroy(job)
    for events in (events_of(log.path), history_events(log.history)):
        assert [fields(each, "chargeable", "core_seconds") for each in records_of(events)[0]] == [(True, 100)]


@pytest.mark.parametrize("universe", [5, 9])
def test_a_second_copy_has_none_of_the_first_ones_runs(log, universe):
    inherited = dict.fromkeys(("JobStartDate", "JobCurrentStartDate"), T0 + 10)
    job = log.submit(3, 100, JobUniverse=universe, JobRunCount=1, LastRemoteWallClockTime=80.0, **inherited, **COPY)
    log.status(job, 3, 120)
    log.destroy(job)
    for events in (events_of(log.path), history_events(log.history)):
        assert [fields(each, "run_count", "core_seconds") for each in records_of(events)[0]] == [(0, 0)]
