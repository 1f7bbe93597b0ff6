"""The rule itself, on both stores: a viewer's store answers as one would that had only their jobs."""

import inspect
import tomllib
from contextlib import closing
from functools import partial

import msgspec
import pytest

from jobledger_consumers.billing.calendar import closings_in
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.policy import Budget
from jobledger_consumers.show.lookup import find_job
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import AggregateQuery, JobQuery, Present
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_consumers.web.access import RefusedError, Viewer, VisibleStore, viewer_named
from jobledger_consumers.web.settings import WebSettings
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import GapRecord, JobRecord, RunRecord, SampleRecord
from tests.support.folding import events_of
from tests.support.paper import HOUR, at
from tests.support.queue_logs import text
from tests.support.shared_pool import NOW, PEOPLE, PERSONS, SEEN_BY, guide_block

SETTINGS = msgspec.convert(tomllib.loads(guide_block("toml"))["web"] | {"socket": None}, WebSettings)
ALL_IDS = {job_id for person in PERSONS.values() for job_id in person.ids}


@pytest.fixture
def store_of(shared_pool):
    with closing(shared_pool.open()) as store:
        yield lambda login, settings=SETTINGS: VisibleStore(store, viewer_named(login, settings))


def words_in(value):
    text = repr(value)
    return {word for word in PEOPLE if word in text}


# One login for each form of the condition. test_every_route.py lists the jobs of all.
@pytest.mark.parametrize("login", ["alice", "alice@other.org", "ana", "ana@other.org", "olga"])
def test_every_way_to_read_gives_the_viewers_jobs_and_no_other(store_of, login):
    store, words = store_of(login), SEEN_BY[login]
    ids = {job_id for word in words for job_id in PERSONS[word].ids}
    assert {job.id for job in store.newest_jobs(JobQuery())} == ids
    assert {job.id for job in store.newest_traits(JobQuery())} == ids
    assert set(store.fetch(ALL_IDS)) == set(store.look_up(JobRecord, {each: each for each in ALL_IDS})) == ids
    assert {run.job for run in store.runs_where([], 0)} == ids
    runs = {run.id: run.job for run in store_of("olga").runs_where([], 0)}
    assert {run.job for run in store.look_up(RunRecord, runs).values()} == ids
    for kind in ("jobs", "runs"):
        assert words_in(store.totals(AggregateQuery(kind, ["name"], [], (0, END_OF_TIME)))) == words
    query = AggregateQuery("runs", ["name"], [], (0, NOW - 60, END_OF_TIME), ["core_seconds"])
    split = store.split_totals(query, Present(NOW, ["ap1"]))
    assert words_in(split.steps) == words_in(split.under_way) == words
    nodes = store.jobs_submitted_by([person.dag.id for person in PERSONS.values()])
    assert words_in(list(nodes)) == words
    samples = [sample for person in PERSONS.values() for sample in store.samples_of(person.running.id)]
    assert words_in(samples) == words - {"nameless"}
    days = [number for number, word in enumerate(PEOPLE, 1) if word in words]
    assert store.first_time() == (at(f"2026-03-{min(days):02}T10:00") if days else None)


def test_a_number_or_an_alias_finds_only_ones_own_job(store_of):
    store = store_of("alice")
    for word, person in PERSONS.items():
        found = [find_job(store, name) for name in (person.running.job_id, person.running.id, person.alias)]
        assert [state and state.id for state in found] == [person.running.id if word in SEEN_BY["alice"] else None] * 3
        assert bool(store.fetch([person.alias])) == (word in SEEN_BY["alice"])


@pytest.mark.parametrize("shared_pool", ["sqlite"], indirect=True)
@pytest.mark.parametrize("login", ["alice", "alice@other.org", "ana", "olga"])
def test_a_bill_has_only_the_viewers_lines_adjustments_and_warnings(store_of, login):
    march, april = (store_of(login).billed_month(month, NOW) for month in ("2026-03", "2026-04"))
    for part in (march.lines, april.lines, april.adjustments, march, april):
        assert words_in(part) == SEEN_BY[login]
    assert ("zebra" in repr(closings_in(store_of(login)))) == (login == "olga")
    assert any("2026-04 is not over" in problem for problem in april.problems)


def test_a_job_whose_group_changed_is_the_new_leaders_and_its_usage_is_split(tmp_path, log):
    job = log.submit(1, AcctGroup=text("old"), AccountingGroup=text("old.alice"))
    log.start(job, 0)
    log.evict(job, HOUR)
    log.set(job, AcctGroup=text("new"), AccountingGroup=text("new.alice"))
    log.start(job, 2 * HOUR)
    log.complete(job, 4 * HOUR)
    with closing(SqliteStore(tmp_path / "ledger.db", writable=True)) as store:
        index_events(store, events_of(log.path))
        old, new = (VisibleStore(store, Viewer("ana", (group,))) for group in ("old", "new"))
        assert [bool(find_job(each, job)) for each in (old, new)] == [False, True]
        assert [len(list(each.newest_jobs(JobQuery(hosts=["node1"])))) for each in (old, new)] == [0, 1]
        bills = (each.billed_month("2026-03", NOW).lines for each in (old, new))
        assert [[line.figures["core_seconds"] for line in lines] for lines in bills] == [[HOUR], [2 * HOUR]]


def test_any_domain_gives_an_account_its_namesakes_jobs_but_no_foreign_login_the_account(store_of):
    settings = WebSettings(domains=("*",), admins=("olga",))
    names = {
        login: words_in(list(store_of(login, settings).newest_jobs(JobQuery())))
        for login in ("alice", "alice@other.org", "alice@*", "olga@other.org")
    }
    assert list(names.values()) == [{"apple", "apricot", "orchid"}, {"orchid"}, set(), set()]


@pytest.mark.parametrize(
    ("login", "is_admin"),
    [("olga", True), ("olga@EXAMPLE.org", True), ("Olga", False), ("olga@example.org.evil", False), ("ops", False)],
)
def test_an_admin_is_known_with_or_without_the_sites_domain(login, is_admin):
    settings = WebSettings(domains=("example.org",), admins=("olga@example.org", "ops@other.org"))
    assert viewer_named(login, settings).is_admin == is_admin


@pytest.mark.parametrize(
    ("led", "seen"),
    [("a", ["a"]), ("a.b", ["a.b"]), ("a.b.*", ["a.b", "a.b.*"]), ("a.*", ["a", "a.*", "a.b", "a.b.*"])],
)
def test_a_leader_sees_a_budget_only_if_they_see_all_of_its_jobs(sqlite_pool, led, seen):
    budget = partial(Budget, core_hours=1, since=NOW, until=NOW + 1)
    budgets = [budget(project="a"), *(budget(group=name) for name in ("a", "a.*", "a.b", "a.b.*", "ab"))]
    with closing(sqlite_pool.open()) as store:
        assert [each.group for each in VisibleStore(store, Viewer("ana", (led,))).budgets(budgets)] == seen


def test_what_cannot_be_restricted_is_refused(store_of):
    store = store_of("alice")
    part = closings_in(store)[0].line_parts[0]
    for call in (
        *(partial(store.records, kind) for kind in (JobRecord, RunRecord, SampleRecord)),
        *(partial(store.document, name) for name in (part, "pruned/1")),
        partial(store.totals, AggregateQuery("samples", ["host"], [], (0, END_OF_TIME))),
        store.states,
        store.documents,
        partial(store_of("olga").add_document, "policy/9", b"{}"),
        partial(store_of("olga").write, []),
    ):
        with pytest.raises(RefusedError):
            call()
    assert [gap.missed_events for each in (store, store_of("olga")) for gap in each.records(GapRecord)] == [None, 77]


def test_every_method_of_a_store_has_a_rule_and_none_is_passed_on_unseen():
    methods = {name for name, _ in inspect.getmembers(Store, inspect.isfunction) if not name.startswith("_")}
    assert methods <= vars(VisibleStore).keys()
    assert not hasattr(VisibleStore, "__getattr__")
