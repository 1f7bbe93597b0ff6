"""An erasure beside other writers, killed at any point, and where a name is more than an owner."""

from contextlib import closing, suppress
from itertools import count

import msgspec
import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from jobledger_consumers.billing.checked_reports import budget_report, budgets_of
from jobledger_consumers.ledger.erasure import records
from jobledger_consumers.ledger.erasure.fields import Renaming
from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.maintenance.backup import backup_lines
from jobledger_consumers.maintenance.erasure.survey import Survey
from jobledger_consumers.maintenance.erasure.sweep import sweep
from jobledger_consumers.notify.intake import Intake
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.outbox import Choice, Outbox
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.elasticsearch import indices
from jobledger_consumers.stores.elasticsearch.documents import Documents
from jobledger_consumers.stores.erasures import erasures_in
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.storage.sqlite import Database
from jobledger_schemas.events import Aliased
from jobledger_schemas.records import JobRecord, RunRecord, SampleRecord
from tests.contract.conftest import Ledger
from tests.support.closing import NOW, KilledError, Site, before_call, costs, hours_on, kill
from tests.support.paper import job, run
from tests.support.samples import watch

RULES = {"groups": [{"field": "owner", "matches": "alice|bob", "value": "physics"}]}


def erase(store, name="alice", now=NOW):
    survey = Survey(store, name, now)
    sweep(store, survey.erasures, survey.job_ids)
    return survey


def content(store):
    """The stored records too, which a backup derives anew."""
    store.refresh()
    stored = [list(store.records(kind)) for kind in (JobRecord, RunRecord)]
    return msgspec.json.encode([stored, list(backup_lines(store))]).decode()


def billed_site(ledger):
    site = Site(ledger)
    site.price(1, **RULES)
    site.add(hours_on("09-02", 2), hours_on("09-02", 3, owner="bob"), hours_on("10-02", 4), *watch("1.0", 0, [1, 2]))
    site.close("2026-09")
    return site


def test_a_kill_before_any_write_is_finished_by_repeating(ledger, monkeypatch):
    site = billed_site(ledger)
    target = (Documents, "write") if ledger.server else (Database, "transaction")
    # Each attempt gets further than the one before, and has its leftovers to deal with.
    for writes in count():
        with monkeypatch.context() as patch, suppress(KilledError):
            before_call(patch, *target, writes, kill)
            survey = erase(site.store)
            break
        if erasures_in(site.store):
            with pytest.raises(JobledgerError, match="was interrupted"):
                site.close("2026-10")
    assert writes > 3
    assert "alice" not in content(site.store)
    assert len(erasures_in(site.store)) == 1
    october = site.close("2026-10")
    assert (costs(october.lines), october.adjustments) == ({survey.erasure.pseudonym: 4}, [])
    assert costs(site.month("2026-09").lines, "group") == {"physics": 5}
    assert len(list(site.store.records(SampleRecord))) == 2


@pytest.mark.parametrize("method", ["write", "add_samples"])
def test_a_consumer_that_a_whole_erasure_overtakes_clears_up_after_itself(site, monkeypatch, method):
    billed_site(site.ledger)
    with closing(site.ledger.open()) as other:
        before_call(monkeypatch, site.store, method, 0, lambda: erase(other))
        site.add(hours_on("10-03", 1), *watch("2.0", 0, [1]))
    assert "alice" not in content(site.store)
    assert costs(site.month("2026-10").lines, "group") == {"physics": 5}


@pytest.mark.parametrize("documents_before", [0, 1])
def test_so_does_a_closing(site, monkeypatch, documents_before):
    billed_site(site.ledger)
    with closing(site.ledger.open()) as other:
        before_call(monkeypatch, site.store, "add_document", documents_before, lambda: erase(other))
        assert costs(site.close("2026-10").lines, "group") == {"physics": 4}
    assert "alice" not in content(site.store)
    assert site.month("2026-11").adjustments == []


@pytest.fixture
def site(tmp_path):
    ledger = Ledger(None, "", tmp_path / "ledger.db")
    with closing(ledger.store):
        yield Site(ledger)


def test_a_store_without_an_erasure_hashes_nothing(site, monkeypatch):
    monkeypatch.setattr(records, "digest_of", None)
    assert costs(billed_site(site.ledger).month("2026-10").lines) == {"alice": 4}


def test_a_name_that_others_are_charged_under_stays_with_their_group(site):
    site.install(prices=[{"core_hour": 1}, {"core_hour": 5, "groups": ["alice"]}])
    site.add(hours_on("09-02", 2, group="alice"), hours_on("09-02", 3, owner="bob", group="alice"))
    survey = erase(site.store)
    assert (survey.erasure.is_name_shared, survey.mentions) == (True, 1)
    site.install(prices=[{"core_hour": 1}, {"core_hour": 5, "groups": ["alice"]}])
    lines = site.month("2026-09").lines
    assert (costs(lines, "group"), costs(lines)) == ({"alice": 25}, {survey.erasure.pseudonym: 10, "bob": 15})


def test_the_sites_own_words_stay_and_are_pointed_out(site):
    site.add(job(run("01:00", "02:00", host="alice-laptop"), vo="ALICE", user="a.smith@alice.example.org"))
    survey = erase(site.store)
    (record,) = site.store.records(JobRecord)
    assert survey.lookalikes == {"alice-laptop", "ALICE"}
    assert (record.vo, record.user) == ("ALICE", f"{record.owner}@{record.owner}.example.org")


def test_a_vo_from_the_owner_or_from_a_token_stays(site):
    vos = {"vo_of_owner": {"alice": "cms"}, "vo_of_token_group": {"/dune": "dune"}}
    token = {"AuthTokenIssuer": "https://iam", "AuthTokenGroups": "/dune/production"}
    site.price(1, **vos)
    site.add(hours_on("09-02", 2), hours_on("09-02", 3, ad=token, token_issuer="https://iam"))
    erase(site.store, now=NOW - 90 * 86_400)
    site.price(2, **vos)
    assert "alice" not in content(site.store)
    site.add(hours_on("09-25", 5))
    assert costs(site.month("2026-09").lines, "vo") == {"cms": 14, "dune": 6}


def test_a_changed_policy_neither_moves_them_nor_names_them(site):
    rules = {"groups": [{"field": "owner", "matches": r"a\.lice|a\.lice-b", "value": "physics"}]}
    site.price(1, **rules)
    site.add(hours_on("09-02", 2, owner="a.lice"), hours_on("09-02", 3, owner="a.lice-b"))
    erase(site.store, "a.lice")
    site.price(2, **rules)
    assert costs(site.month("2026-09").lines, "group") == {"physics": 10}
    assert "lice" not in content(site.store).replace("lice-b", "")
    site.price(2)
    assert costs(site.month("2026-09").lines, "group") == {"physics": 4, None: 6}


def test_a_warning_in_a_closing_loses_the_name(site):
    site.install(prices=[{"core_hour": 1, "groups": ["physics"]}])
    site.add(hours_on("09-02", 2))
    site.close("2026-09", force=True)
    pseudonym = erase(site.store).erasure.pseudonym
    assert f"The unpriced runs belong to {pseudonym} (1)." in site.month("2026-09").problems


def test_what_is_pruned_stays_pruned(site):
    site.add(hours_on("09-02", 2), hours_on("10-02", 3))
    site.prune("2026-09-10T00:00", ["runs"])
    site.prune("2026-10-10T00:00", ["jobs"])
    erase(site.store)
    assert "alice" not in content(site.store)
    assert ([run.cost for run in site.store.records(RunRecord)], list(site.store.records(JobRecord))) == ([3], [])


def test_a_later_person_keeps_the_name_until_it_is_erased_again(site):
    site.add(hours_on("09-02", 2))
    first = erase(site.store, now=NOW - 90 * 86_400).erasure
    site.add(hours_on("09-03", 1), hours_on("09-20", 3))
    assert costs(site.close("2026-09").lines) == {first.pseudonym: 3, "alice": 3}
    erase(site.store)
    assert (costs(site.month("2026-09").lines), site.month("2026-10").adjustments) == ({first.pseudonym: 6}, [])


def test_an_id_that_was_edited_into_the_future_neither_counts_twice_nor_names_them(site):
    true = hours_on("09-02", 2)
    alias = f"ap1#{true.job.job_id}#{NOW + 10**7}"
    site.add(true, Aliased(true.job, true.status, true.position, observed=True, read_time=0, alias=alias))
    erase(site.store)
    site.add(replace(true, job=replace(true.job, id=alias, submit_time=NOW + 10**7)))
    assert "alice" not in content(site.store)
    assert len(list(site.store.records(JobRecord))) == 1


def test_a_job_dated_far_ahead_is_erased_but_does_not_stretch_the_erasure(site):
    site.add(job(run("2030-01-01T00:00", "2030-01-01T01:00")))
    assert erase(site.store).erasure.time == NOW
    assert "alice" not in content(site.store)


def test_an_openpbs_job_under_its_other_id_is_still_the_same_job(site):
    event = hours_on("09-02", 2)

    def named(server, number):
        about = {"id": f"{server}#{number}#{event.job.submit_time}", "scheduler": server, "job_id": number}
        return replace(event, job=replace(event.job, system="openpbs", **about))

    site.add(named("pbs1", "6.pbs1"))
    erase(site.store)
    site.add(named("openpbs", "6"))
    assert [job.job_id for job in site.store.records(JobRecord)] == ["6.pbs1"]


def test_a_notifier_erases_its_outbox_and_remembers_while_the_store_is_away(site, tmp_path):
    def announce(erasures, **described):
        event = replace(hours_on("09-02", 2, ad={"Iwd": "/home/alice"}, **described), news=True, read_time=NOW)
        with closing(Outbox(tmp_path / "outbox", create=True)) as outbox:
            outbox.register(["portal"], 0)
            endpoint = WebhookSettings("portal", "http://127.0.0.1:1/", attributes=("*",), metrics=True)
            intake = Intake(outbox, [endpoint], NotifyMetrics(CollectorRegistry(), []), lambda: None)
            intake.erasures_in_force = lambda: erasures
            intake.take([event, *watch("1.0", 0, [1])])
            return [msgspec.json.decode(entry.body)["data"] for entry in outbox.entries(Choice(all=True))]

    assert announce(Erasures(), name="alice's")[0]["owner"] == "alice"
    site.add(hours_on("09-02", 2))
    pseudonym = erase(site.store).erasure.pseudonym
    announce(erasures_in(site.store))
    assert [(job["owner"], job["core_seconds"]) for job in announce(Erasures())] == [(pseudonym, 7200)] * 3
    assert b"alice" not in (tmp_path / "outbox").read_bytes()


def test_an_older_release_keeps_out_of_its_indices(one_server, monkeypatch):
    billing = f"{one_server.prefix}-billing-all"
    one_server.server.ask("PUT", f"/{billing}", {"mappings": {"properties": {"name": {"type": "keyword"}}}})
    with monkeypatch.context() as older:
        older.setattr(indices, "FORMAT_VERSION", 3)
        one_server.index([hours_on("09-02", 2)])
    erase(one_server.store)
    monkeypatch.setattr(indices, "FORMAT_VERSION", 3)
    for may_see_mappings in (True, False):
        with closing(one_server.open()) as store:
            store._indices._may_see_mappings = may_see_mappings
            with pytest.raises(JobledgerError, match="reads up to 3"):
                store.fetch([hours_on("09-02", 2).job.id])


@pytest.mark.parametrize(
    ("described", "charged"),
    [
        ({"group": "alice_lab"}, {"alice_lab": 15}),
        ({"group": "alice_lab.gpu"}, {"alice_lab.gpu": 15}),
        ({"group": "carol_lab"}, {"carol_lab": 3}),
        ({"ad": {"Supervisor": "alice"}}, {"physics": 21}),
        ({"ad": {"Supervisor": "carol"}}, {None: 3}),
        ({"group": "alice_students"}, {"physics": 21}),
        ({"group": "theory.alice"}, {"physics": 21}),
        ({"ad": {"Iwd": "/home/alice/higgs"}}, {"higgs": 3}),
    ],
)
def test_others_who_come_later_are_charged_as_if_the_policy_still_had_the_name(site, described, charged):
    site.install(
        prices=[{"core_hour": 1}, {"core_hour": 5, "groups": ["alice_lab.*"]}, {"core_hour": 7, "groups": ["physics"]}],
        groups=[
            {"field": "ad.Supervisor", "matches": "dave|alice", "value": "physics"},
            {"field": "group", "matches": r"alice_students|theory\.alice", "value": "physics"},
            {"field": "ad.Iwd", "matches": r"/home/alice/(\w+)", "value": r"\1"},
        ],
    )
    site.add(hours_on("09-02", 2, group="alice_lab"))
    erase(site.store)
    assert "alice" not in content(site.store)
    site.add(hours_on("10-02", 3, owner="bob", **described))
    assert costs(site.month("2026-10").lines, "group") == charged


def test_others_who_come_later_use_up_a_budget_that_had_the_name(site):
    site.price(1, budgets=[{"group": "alice_lab", "core_hours": 9, "since": "2026-01-01", "until": "2027-01-01"}])
    site.add(hours_on("09-02", 2, group="alice_lab"))
    erase(site.store)
    site.add(*(hours_on("10-02", 3, owner="bob", group=group) for group in ("alice_lab", "carol_lab")))
    assert [row["used"] for row in budget_report(site.store, budgets_of(site.store), {}, NOW).rows] == [5]


def test_a_job_with_no_ad_keeps_its_payer_until_an_ad_comes(site):
    rules = [{"field": "ad.Lab"}, {"field": "owner", "matches": "a.*", "value": "physics"}]
    site.price(1, groups=rules, vo_of_owner={"a*": "cms"})
    whole = hours_on("09-02", 2, ad={"Lab": "optics"})
    site.add(replace(whole, ad=None))
    erase(site.store)
    site.price(2, groups=rules, vo_of_owner={"a*": "cms"})
    lines = site.month("2026-09").lines
    assert (costs(lines, "group"), costs(lines, "vo")) == ({"physics": 4}, {"cms": 4})
    site.add(whole)
    assert costs(site.month("2026-09").lines, "group") == {"optics": 4}


def test_a_pattern_of_owners_gives_no_vo_to_a_pseudonym(site):
    site.price(1, vo_of_owner={"e*": "enmr"})
    site.add(hours_on("09-02", 2))
    erase(site.store)
    site.price(2, vo_of_owner={"e*": "enmr"})
    assert costs(site.month("2026-09").lines, "vo") == {None: 4}


def test_a_short_name_is_not_found_inside_other_words(site):
    shared = {"accounting_user": "alan", "labels": {"Task": "calibration", "Desk": "Al-2"}}
    site.add(hours_on("09-02", 2, owner="al", **shared), hours_on("09-02", 3, owner="alan", **shared))
    erasure = erase(site.store, "al").erasure
    (erased,) = (each for each in site.store.records(RunRecord) if each.owner == erasure.pseudonym)
    assert (erased.accounting_user, erased.labels) == ("alan", {"Task": "calibration", "Desk": erasure.pseudonym})
    series = dict.fromkeys(["total", "ALPHA", "al_score", "alScore", "scoreAl", "AL2"], 1)
    assert list(Renaming(erasure, "al").series(series)) == ["total", "ALPHA"]
