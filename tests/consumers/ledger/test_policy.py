"""Which price and which rule a run gets, under one policy and under a chain of them."""

from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.policy import NO_POLICY, Policy, PolicySettings, Price, is_in_group
from jobledger_consumers.ledger.tariff import MIXED, PRICED_FIGURES, prices_in
from jobledger_schemas.events import Share
from tests.support.folding import states_of
from tests.support.paper import GIB, HOUR, at, job, policy, run

BERLIN = ZoneInfo("Europe/Berlin")
A100, H100 = "NVIDIA A100-SXM4-40GB", "NVIDIA H100 PCIe"
GENERAL = {"core_hour": 1, "gpu_hour": 10}
PERIOD = {"since": "2026-01-01", "until": "2027-01-01"}
PRICES = [
    GENERAL,
    {"groups": ["physics.*"], "core_hour": 0.5},
    {"groups": ["physics.cms"], "core_hour": 0.25},
    {"groups": ["guests", "school"], "core_hour": 0, "gpu_hour": 0, "until": "2026-05-01"},
    {"gpu_types": ["*a100*"], "gpu_hour": 20},
    {"gpu_types": ["*A100*80GB"], "gpu_hour": 30},
    {"gpu_types": ["*H100*"], "groups": ["physics.*"], "gpu_hour": 35},
    {"hosts": ["fat*"], "core_hour": 3, "gpu_hour": 15, "memory_gib_hour": 0.1},
    {"since": "2026-04-01", "core_hour": 2, "gpu_hour": 12},
    {"since": "2026-06-01", "gpu_types": ["*A100*"], "gpu_hour": 18},
]


def records(event, under):
    (state,) = states_of([event]).values()
    return derive(state, under)


def hour_in(month, ended="exited", **given):
    return run(f"2026-{month:02}-02T10:00", f"2026-{month:02}-02T11:00", ended, **given)


def only_run(under, month=3, group=None, **given):
    (only,) = records(job(hour_in(month, **given), group=group), under).runs
    return only


def chain(earlier, since, **settings):
    return Policy(policy(**settings).settings, earlier=earlier, since=at(since))


@pytest.mark.parametrize(
    ("month", "group", "gpu_type", "host", "tariff"),
    [
        (3, None, None, "node1", "core_hour=1.0 gpu_hour=10.0"),
        (3, "physicsfans", H100, "node1", "core_hour=1.0 gpu_hour=10.0"),
        # What a special price leaves out is not free, and follows the general price as that changes.
        (3, "physics", None, "node1", "core_hour=0.5 gpu_hour=10.0"),
        (4, "physics", None, "node1", "core_hour=0.5 gpu_hour=12.0"),
        (4, None, A100, "node1", "core_hour=2.0 gpu_hour=20.0"),
        (6, None, A100, "node1", "core_hour=2.0 gpu_hour=18.0"),
        # The narrower pattern wins, even against a later one.
        (6, None, "NVIDIA A100-SXM4-80GB", "node1", "core_hour=2.0 gpu_hour=30.0"),
        (3, "physics.cms", A100, "node1", "core_hour=0.25 gpu_hour=20.0"),
        (3, "physics.cms", H100, "node1", "core_hour=0.25 gpu_hour=35.0"),
        # Groups come before GPU types, and those before hosts.
        (3, None, None, "FAT7", "core_hour=3.0 gpu_hour=15.0 memory_gib_hour=0.1"),
        (3, "physics.atlas", A100, "fat7", "core_hour=0.5 gpu_hour=20.0 memory_gib_hour=0.1"),
        (4, "school", A100, "node1", "free"),
        (5, "school", A100, "node1", "core_hour=2.0 gpu_hour=20.0"),
    ],
)
@pytest.mark.parametrize("listed", [PRICES, PRICES[::-1]], ids=["in order", "backwards"])
def test_each_price_comes_from_the_narrowest_entry_that_gives_it(listed, month, group, gpu_type, host, tariff):
    only = only_run(policy(prices=listed), month, group, gpus=1, gpu_type=gpu_type, host=host)
    assert (only.tariff, only.gpu_type, only.flags) == (tariff, gpu_type, ())
    assert only.cost == pytest.approx(float(sum(prices_in(tariff).values())))


def test_the_group_that_pays_is_the_one_after_the_rules():
    site = policy(prices=PRICES, groups=[{"field": "owner", "value": "physics"}])
    assert only_run(site, group="guests").cost == 0.5


def test_ending_a_special_price_does_not_bring_back_the_one_before_it():
    special = {"groups": ["a"], "core_hour": 5}
    site = policy(prices=[GENERAL, special, special | {"core_hour": 6, "since": "2026-02-01", "until": "2026-03-01"}])
    assert [only_run(site, month, "a").cost for month in (1, 2, 3)] == [5, 6, 1]


def test_a_price_for_hs23_hours_takes_the_place_of_that_for_core_hours():
    prices = [GENERAL, {"groups": ["cms"], "hs23_hour": 0.25}]
    site = policy(prices=prices, scores=[{"per_core": 12, "hosts": ["node*"]}])
    scored, unscored = (only_run(site, group="cms", cores=2, gpus=1, host=host) for host in ("node1", "other"))
    assert (scored.tariff, scored.cost, scored.flags) == ("gpu_hour=10.0 hs23_hour=0.25", 16, ())
    assert (unscored.cost, unscored.flags) == (10, ("cost_incomplete", "score_missing"))
    assert only_run(policy(prices=prices), group="cms").flags == ("cost_incomplete",)


@pytest.mark.parametrize(
    ("general", "given", "cost", "is_complete"),
    [
        ({"core_hour": 1}, {"gpus": 1, "gpu_type": A100}, 21, True),
        ({"core_hour": 1}, {"gpus": 0}, 1, True),
        ({"core_hour": 1}, {"gpus": 1}, 1, False),
        ({"core_hour": 1}, {"gpus": 1, "gpu_type": H100}, 1, False),
        ({"core_hour": 1, "gpu_hour": 0}, {"gpus": 1}, 1, False),
        ({"core_hour": 1, "gpu_hour": 0}, {"gpus": 1, "gpu_type": H100}, 1, True),
        (GENERAL, {"gpus": 1}, 11, True),
        ({"hosts": ["fat*"], "core_hour": 3}, {"gpus": 1, "gpu_type": A100}, 20, False),
        ({"groups": ["physics"], "core_hour": 3}, {}, None, False),
    ],
)
def test_hardware_is_never_free_for_want_of_an_entry(general, given, cost, is_complete):
    only = only_run(policy(prices=[general, {"gpu_types": ["*A100*"], "gpu_hour": 20}]), **given)
    assert (only.cost, only.flags) == (cost, () if is_complete else ("cost_incomplete",))


def test_memory_is_counted_only_where_it_has_a_price():
    site = policy(prices=PRICES)
    priced, free = (only_run(site, host=host, memory_allocated_bytes=8 * GIB) for host in ("fat1", "node1"))
    assert (priced.memory_gib_seconds, priced.rates.memory_gib_seconds) == (8 * HOUR, 8)
    assert (free.memory_gib_seconds, free.rates.memory_gib_seconds) == (None, None)


def test_each_host_of_a_run_has_its_own_price():
    only = only_run(policy(prices=[{"hosts": ["fat*"], "core_hour": 3}]), hosts=("fat1", "node1"), cores=4)
    assert (only.tariff, only.cost, only.flags) == (MIXED, 6, ("cost_incomplete",))
    assert [(share.tariff, share.cost) for share in only.shares] == [("core_hour=3.0", 6), (None, None)]


some_prices = st.dictionaries(st.sampled_from(list(PRICED_FIGURES)), st.sampled_from([0, 0.013, 2.5]), min_size=1)
some_shares = st.builds(
    Share,
    st.sampled_from(["fat1", "node1", "other"]),
    st.integers(1, 8),
    st.integers(0, 2),
    st.just(GIB),
    st.none() | st.just(600.0),
)


@given(st.tuples(some_prices, some_prices), st.lists(some_shares, min_size=1, max_size=3), st.booleans())
def test_cost_is_quantity_times_unit_price(prices, shares, is_over):
    site = policy(
        prices=[prices[0] | {"hosts": ["fat*"]}, prices[1] | {"hosts": ["node*", "other"]}],
        scores=[{"per_core": 11.5, "hosts": ["fat*", "node*"]}],
    )
    held = {name: sum(getattr(share, name) for share in shares) for name in ("cores", "gpus")}
    hosts = tuple(dict.fromkeys(share.host for share in shares))
    given = run("10:00", "11:00" if is_over else None, hosts=hosts, shares=tuple(shares), **held)
    (only,) = records(job(given), site).runs

    def amount(part):
        figures = msgspec.to_builtins(part if is_over else part.rates)
        hourly = prices_in(part.tariff).items()
        total = sum((figures.get(PRICED_FIGURES[name]) or 0) * float(price) / HOUR for name, price in hourly)
        assert figures["cost"] == pytest.approx(total)
        return total

    amounts = [amount(share) for share in only.shares]
    if only.tariff != MIXED:
        amount(only)
    assert not amounts or (only if is_over else only.rates).cost == pytest.approx(sum(amounts))


@pytest.mark.parametrize(
    ("prices", "problem"),
    [
        (
            [GENERAL, {"since": "2026-04-01", "core_hour": 2}],
            "since 2026-04-01 leaves out gpu_hour.* write gpu_hour = 0",
        ),
        ([{"since": "2026-04-01", "hs23_hour": 2}, {"core_hour": 1}], "write core_hour = 0"),
        (
            [{"groups": ["a", "b"], "core_hour": 1, "gpu_hour": 0}, {"groups": ["b"], "core_hour": 2} | PERIOD],
            "for group b since 2026-01-01 leaves out gpu_hour",
        ),
        ([GENERAL | {"hosts": ["a*", "b*"]}, GENERAL | {"hosts": ["B*"]}], r"for host b\* have the same since"),
        ([{"groups": ["a"]}], "give one of core_hour"),
        ([GENERAL | {"groups": ["phys*"]}], "is no group"),
        ([GENERAL | {"gpu_types": [""]}], "cannot be empty"),
        ([GENERAL | PERIOD], "until is only for"),
        ([GENERAL | PERIOD | {"groups": ["a"], "until": "2026-01-01"}], "until must be after since"),
        ([{"hs23_hour": float("nan")}], "0 or more"),
    ],
)
def test_prices_that_could_mislead_are_refused(prices, problem):
    with pytest.raises(msgspec.ValidationError, match=problem):
        policy(prices=prices)


def test_a_special_price_that_has_ended_binds_no_later_one():
    ended = GENERAL | {"groups": ["a"], "gpu_hour": 1, "until": "2026-03-01"}
    site = policy(prices=[GENERAL, ended, {"groups": ["a"], "since": "2026-03-01", "core_hour": 0.5}])
    assert only_run(site, group="a").tariff == "core_hour=0.5 gpu_hour=10.0"


def test_a_rule_holds_for_the_runs_that_start_after_the_sites_midnight():
    rules = [
        {"field": "owner", "matches": "alice|bob", "value": "old"},
        {"field": "owner", "matches": "alice", "value": "new", "since": "2026-04-01"},
    ]
    site = policy(BERLIN, groups=rules, projects=rules[1:])
    before, after = run("2026-03-31T21:59", "2026-03-31T22:00", "evicted"), run("2026-03-31T22:00", "2026-04-01T01:00")
    both = records(job(before, after), site)
    expected = [("old", None), ("new", "new"), ("new", "new")]
    assert [(each.group, each.project) for each in (*both.runs, both.job)] == expected
    assert records(job(run("2026-03-31T21:59", "2026-04-02T00:00")), site).job.group == "old"
    never_ran = [job(outcome="removed", submitted=f"2026-{month}-15T00:00") for month in ("03", "04")]
    assert [records(each, site).job.group for each in never_ran] == ["old", "new"]


@pytest.mark.parametrize("earlier", [NO_POLICY, policy(prices=[GENERAL], groups=[{"field": "ad.Old"}])])
def test_a_run_that_started_before_a_version_is_wholly_the_earlier_ones(earlier):
    settings = {"prices": [{"core_hour": 7}], "scores": [{"per_core": 9}], "groups": [{"field": "owner"}]}
    chained = chain(earlier, "2026-04-02T10:00", **settings)
    event = job(hour_in(3, "evicted"), hour_in(4), ad={"Old": "x"})
    assert records(event, chained).runs == [records(event, earlier).runs[0], records(event, policy(**settings)).runs[1]]
    for past in (job(hour_in(3)), job(hour_in(3), chargeable=False), job(outcome="removed", submitted="10:00")):
        assert records(past, chained) == records(past, earlier)


def test_a_version_from_an_earlier_time_covers_those_installed_before_it():
    first = policy(prices=[{"core_hour": 1}])
    second = chain(first, "2026-05-01", prices=[{"core_hour": 2}])
    third = chain(second, "2026-04-01", prices=[{"core_hour": 3}])
    assert [only_run(third, month).cost for month in (3, 4, 5)] == [1, 3, 3]


def test_a_chain_speaks_for_all_of_its_versions():
    first = policy(prices=[GENERAL], scores=[{"per_core": 9}], groups=[{"field": "ad.Old"}])
    second = chain(first, "2026-04-01", projects=[{"field": "ad.New"}])
    assert (second.has_prices, second.has_scores, second.ruled_attributes) == (True, True, {"old", "new"})
    others = [
        Policy(second.settings),
        Policy(second.settings, earlier=first, since=second.since + 1),
        Policy(second.settings, earlier=NO_POLICY, since=second.since),
        chain(first, "2026-04-01"),
    ]
    assert len({each.checksum for each in (NO_POLICY, first, second, *others)}) == 7
    assert Policy(first.settings, earlier=first, since=second.since).checksum == first.checksum


def test_the_checksums_that_jobs_were_stored_with_still_hold():
    released = policy(
        BERLIN,
        prices=[{"core_hour": 2}, {"since": "2026-01-01", "core_hour": 1, "gpu_hour": 0}],
        scores=[{"per_core": 9, "hosts": ["a*"], "since": "2026-02-01"}, {"attribute": "X"}],
        groups=[{"field": "owner"}],
        projects=[{"field": "ad.X", "value": "a"}],
        vo_of_issuer={"b": "c", "a": "d"},
        currency="EUR",
    )
    assert (released.checksum, policy(currency="EUR").checksum, NO_POLICY.checksum) == (1651439337, 269151644, 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"groups": [{"field": "owner", "since": "2026-01-01"}]},
        {"prices": [GENERAL | {"groups": ["a"], "until": "2026-01-01"}]},
    ],
)
def test_the_time_zone_of_every_date_is_in_the_checksum(settings):
    assert policy(**settings).checksum != policy(BERLIN, **settings).checksum


def test_settings_come_back_from_json_as_they_were():
    site = policy(
        prices=PRICES,
        groups=[{"field": "owner", "since": "2026-01-01"}],
        budgets=[{"group": "physics.*", "cost": 100} | PERIOD],
    )
    for settings in (site.settings, PolicySettings(prices=(Price(core_hour=2),))):
        stored = msgspec.json.decode(msgspec.json.encode(settings), type=PolicySettings)
        assert (stored, Policy(stored).checksum) == (settings, Policy(settings).checksum)


def test_budgets_are_not_in_the_checksum():
    budgets = [{"project": "higgs", "core_hours": 1000, "gpu_hours": 10} | PERIOD]
    assert policy(budgets=budgets).checksum == 0
    assert policy(prices=PRICES, budgets=budgets).checksum == policy(prices=PRICES).checksum


@pytest.mark.parametrize(
    ("budget", "problem"),
    [
        ({"cost": 1}, "either group or project"),
        ({"group": "a", "project": "b", "cost": 1}, "either group or project"),
        ({"group": "a*", "cost": 1}, "is no group"),
        ({"group": "a"}, "give core_hours, gpu_hours or cost"),
        ({"group": "a", "cost": 0}, "above 0"),
        ({"group": "a", "cost": 1, "until": "2026-01-01"}, "until must be after since"),
    ],
)
def test_a_budget_that_means_nothing_is_refused(budget, problem):
    with pytest.raises(msgspec.ValidationError, match=problem):
        policy(budgets=[PERIOD | budget])


def test_a_group_takes_in_its_subgroups_only_with_a_star():
    names = ["physics", "physics.cms", "physics.cms.top", "physicsfans", "Physics", "astro.physics", None]
    assert [name for name in names if is_in_group(name, "physics.*")] == names[:3]
    assert [name for name in names if is_in_group(name, "physics")] == names[:1]
