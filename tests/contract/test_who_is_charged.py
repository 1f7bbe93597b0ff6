"""In every store: a job that two schedds show is charged once, and a run stays with those it ran for."""

from contextlib import closing
from itertools import permutations

import pytest
from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.maintenance.audit import differences
from jobledger_consumers.maintenance.reprocess import reprocess
from jobledger_schemas.events import Finished, Forwarding
from tests.support import captures
from tests.support.folding import events_of, fields, history_events
from tests.support.paper import HOUR, job, policy, run
from tests.support.queue_logs import SCHEDD, QueueLog, job_id, text


def grid_job(known_as=None, to="ap2.example.org", number=None):
    near = job(run("10:00", "11:00"))
    forwarding = Forwarding(known_as or near.job.id, to, number)
    return job_with(near, forwarding=forwarding)


def job_with(event, **changes):
    return replace(event, job=replace(event.job, **changes))


def charged(ledger):
    jobs, runs = ledger.records()
    assert sum(each["core_seconds"] for each in jobs) == sum(each["core_seconds"] for each in runs)
    return sorted(fields(each, "scheduler", "core_seconds") for each in runs)


def test_a_forwarded_job_is_charged_once_in_any_order_also_where_its_schedd_has_another_name(ledger):
    wanted = []
    for renamed in (False, True):
        for order in permutations(range(2)):
            near = grid_job(f"own-name#{len(wanted)}.0#1772445600" if renamed else None)
            far = job(run("10:00", "11:00"), scheduler="AP2", forwarded_from=near.job.forwarding.known_as)
            for place in (*order, *order):
                ledger.index([(near, far)[place]])
            wanted.append(("AP2", HOUR))
            assert charged(ledger) == wanted
    assert list(reprocess(ledger.store, None)) == [8]
    assert charged(ledger) == wanted
    assert not list(differences(ledger.store, [near, far]))


def test_it_stays_charged_until_the_far_job_has_usage_and_no_stranger_can_free_it(ledger):
    near = grid_job(number="77.0")
    stranger = job(run("10:00", "10:01"), scheduler="ap3.example.org", forwarded_from=near.job.id)
    never_ran = job(outcome="unknown", submitted="10:00", scheduler="ap2.example.org", forwarded_from=near.job.id)
    plain = job(run("10:00", "11:00"))
    ledger.index(
        [near, stranger, never_ran, plain, job_with(stranger, id="ap3#9.0#1772445600", forwarded_from=plain.job.id)]
    )
    assert charged(ledger) == [("ap1", HOUR), ("ap1", HOUR), ("ap3.example.org", 60), ("ap3.example.org", 60)]


@pytest.mark.parametrize("name", [None, "renamed"])
def test_the_queue_logs_of_both_ends_give_one_charge(ledger, log, tmp_path, name):
    far = QueueLog(tmp_path / "far")
    far.run_through(77, SubmitterGlobalJobId=text(job_id("1.0")))
    sent = log.submit(1, JobUniverse=9, GridResource=text("condor alias.example.org cm"))
    log.set(sent, GridJobId=text("condor alias.example.org cm 77.0"))
    log.status(sent, 2, 10, JobCurrentStartDate=log.get(sent, "QDate") + 10)
    log.status(sent, 4, 110, RemoteWallClockTime=100.0, GridJobId="undefined")
    ledger.ingest(log, name=name)
    assert charged(ledger) == [(name or SCHEDD, 100)]
    ledger.ingest(far, name="far")
    assert charged(ledger) == [("far", 100)]


def test_a_run_keeps_its_group_project_and_labels_and_what_rules_made_of_them(ledger, log):
    edited = log.submit(1, AccountingGroup=text("physics.alice"), Grant=text("g1"), Team=text("x"))
    log.start(edited, 0)
    log.evict(edited, 100)
    log.set(edited, AccountingGroup=text("chem.alice"), Grant=text("g2"), Team=text("y"))
    log.start(edited, 200)
    # The negotiator goes on charging the group that it matched.
    log.set(edited, AccountingGroup=text("bio.alice"))
    log.complete(edited, 300)
    rules = policy(groups=[{"field": "group", "value": r"our_\g<0>"}], projects=[{"field": "ad.Grant"}])
    watched = events_of(log.path, labels=["Team"])
    with closing(ledger.open(rules)) as store:
        for event in (*history_events(log.history), *watched, *history_events(log.history)):
            index_events(store, [event])
        store.refresh()
        list(reprocess(store, None))
    (record,), runs = ledger.records()
    assert [fields(each, "group", "project", "labels") for each in (*runs, record)] == [
        ("our_physics", "g1", {"Team": "x"}),
        ("our_chem", "g2", {"Team": "y"}),
        ("our_bio", "g2", {"Team": "y"}),
    ]
    (finished,) = (event for event in watched if isinstance(event, Finished))
    assert [each.attribution.group for each in finished.runs] == ["physics", "chem"]


def test_the_first_job_stays_charged_while_only_it_is_known_to_have_ended(ledger):
    for order in permutations(range(2)):
        near = grid_job()
        ended = job(run("10:00", "11:00"), scheduler="ap2", forwarded_from=near.job.id)
        started = replace(job(run("10:00", None)), job=ended.job)
        for place in order:
            ledger.index([(near, started)[place]])
        assert charged(ledger)[0] == ("ap1", HOUR)
        ledger.index([ended])
        assert set(charged(ledger)) == {("ap2", HOUR)}
    assert len(charged(ledger)) == 2


def test_a_label_that_is_added_between_runs_is_only_on_the_later(ledger, log):
    edited = log.submit(1)
    log.start(edited, 0)
    log.evict(edited, 100)
    log.set(edited, Team=text("x"))
    log.start(edited, 200)
    ledger.ingest(log, labels=["Team"])
    assert [each["labels"] for each in ledger.records()[1]] == [{}, {"Team": "x"}]


@pytest.mark.parametrize("projection", ["", "JobStartDate", "JobCurrentStartDate", "JobCurrentStartDate JobRunCount"])
def test_a_projected_ad_adds_nothing_to_a_whole_one_and_completes_a_log_that_ends_early(ledger, tmp_path, projection):
    folder = captures.DATA / "faults/evicted-after-a-checkpoint"
    names = f"ClusterId ProcId GlobalJobId JobStatus RequestCpus RemoteWallClockTime CompletionDate *** {projection}"
    lines = (folder / "history").read_text().splitlines(keepends=True)
    (path := tmp_path / "ads").write_text("".join(line for line in lines if line.split()[0] in names.split()))
    first_run = [
        each for each in events_of(folder / "job_queue.log") if each.status.attempt == 1 and each.job.job_id == "21.0"
    ]
    for events in (history_events(path), first_run, history_events(path), history_events(folder / "history")):
        ledger.index(events)
        assert sum(seconds for _, seconds in charged(ledger)) == 25_200 + 1200
    assert [each["owner"] for each in ledger.records()[0]] == ["carol", "alice"]
