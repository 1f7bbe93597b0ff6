"""The first ads are those of a real HTCondor 23.9.6, as the query projects them."""

import pytest

from jobledger_producers.htcondor.collector.counting import IncompleteError, reading_of
from jobledger_producers.htcondor.collector.settings import CollectorSettings
from jobledger_schemas.events import Reading

NOW, MIB = 1_798_700_729, 2**20


def slot(name, state, free, total, **more):
    ad = {"MyType": "Machine", "Name": name, "State": state, "SlotWeight": "Cpus", "LastHeardFrom": NOW}
    for resource, own, whole in zip(("Cpus", "GPUs", "Memory"), free, total, strict=True):
        ad |= {resource: own, f"TotalSlot{resource}": whole}
    return ad | more


def parent(name, free, total, child, **more):
    children = {"ChildCpus": [child[0]], "ChildGPUs": [child[1]], "ChildMemory": [child[2]]}
    return slot(name, "Unclaimed", free, total, PartitionableSlot=True, **children, **more)


def submitter(name, jobs, **more):
    return {"MyType": "Submitter", "Name": name, "ScheddName": "ap", "IdleJobs": jobs} | more


COLLECTOR = {
    "MyType": "Collector",
    "Machine": "CM",
    "MyAddress": "<10.0.0.1:9618?sock=c>",
    "StatsLastUpdateTime": NOW - 9,
    "StatsLifetime": 900,
}
SCHEDD = {"MyType": "Scheduler", "Name": "ap"}
PARENT = parent("slot1@a", (5, 1, 3968), (8, 2, 4096), (3, 1, 128))
STATIC = slot("slot2@a", "Claimed", (2, 0, 1024), (2, 0, 1024))
POOL = [
    *(COLLECTOR, SCHEDD, PARENT, STATIC),
    slot("slot1_1@a", "Claimed", (3, 1, 128), (3, 1, 128), DynamicSlot=True),
    slot("slot3@a", "Unclaimed", (2, 0, 1024), (2, 0, 1024)),
    parent("slot4@a", (1, 0, 2816), (8, 0, 4096), (2, 0, 128), BackfillSlot=True),
    submitter("phys.bob@example.org", 1, WeightedIdleJobs=70),
    submitter("bob@example.org", 2, WeightedIdleJobs=200),
    submitter("DedicatedScheduler@ap", 0),
]
READING = Reading("cm", NOW, 300, 12, 5, 2, 1, 6144 * MIB, 1152 * MIB, 0, 2, 3, 270)


def read(*ads, **settings):
    return reading_of(ads, CollectorSettings(**settings), NOW)


def test_each_core_counts_once():
    assert read(*POOL) == READING


@pytest.mark.parametrize(
    "ad",
    [
        slot("slot1_7@a", "Claimed", (4, 0, 128), (4, 0, 128), DynamicSlot=True),
        slot("slot1_1@gone", "Claimed", (4, 0, 128), (4, 0, 128), DynamicSlot=True),
        STATIC | {"Name": "slot1@asleep", "Offline": True},
        PARENT | {"Name": "slot1@vanished", "Absent": True},
        PARENT | {"Name": "SLOT1@a", "ChildCpus": [8], "LastHeardFrom": NOW - 600},
        {"MyType": "Machine", "Name": "odd", "Cpus": "many", "Memory": -1, "GPUs": float("nan"), "TotalSlotCpus": 1e30},
        submitter("DedicatedScheduler@ap2", 3),
    ],
    ids=["stale child", "orphan", "offline", "absent", "before a restart", "nonsense", "parallel"],
)
def test_ads_that_add_nothing(ad):
    assert read(*POOL, ad) == READING


def test_a_parent_that_lists_no_children_has_in_use_what_is_not_free():
    plain = {name: value for name, value in PARENT.items() if not name.startswith("Child")}
    assert read(COLLECTOR, plain) == read(COLLECTOR, PARENT)


def test_a_draining_machine_is_capacity_and_its_free_cores_are_drained():
    reading = read(COLLECTOR, PARENT | {"Draining": True}, STATIC | {"State": "Drained"})
    assert (reading.cores, reading.used_cores, reading.drained_cores) == (10, 3, 7)


@pytest.mark.parametrize(
    ("ads", "demand"),
    [
        ([PARENT], (None, None)),
        ([PARENT, SCHEDD], (0, 0)),
        ([submitter("a", 2, WeightedIdleJobs=8), submitter("a", 1, WeightedIdleJobs=1.0, ScheddName="ap2")], (3, 9)),
        ([submitter("a", 2, WeightedIdleJobs=8), submitter("b", 1)], (3, None)),
        ([submitter("a", 2, WeightedIdleJobs=8), PARENT | {"SlotWeight": "Cpus + 10 * GPUs"}], (2, None)),
    ],
    ids=["no schedd", "empty queue", "two schedds", "no weight", "another weight"],
)
def test_what_idle_jobs_want_is_null_unless_it_is_known(ads, demand):
    reading = read(COLLECTOR, *ads)
    assert (reading.idle_jobs, reading.wanted_cores) == demand


def test_a_collector_that_has_just_started_gives_no_reading_and_an_empty_pool_gives_zeros():
    for ads in ([], [PARENT], [PARENT, COLLECTOR | {"StatsLifetime": 100}]):
        with pytest.raises(IncompleteError):
            read(*ads)
    assert read(COLLECTOR).cores == 0


def test_the_name_is_the_collectors_own_unless_one_is_set():
    assert read(COLLECTOR | {"MyAddress": "<[::1]:9619>"}).pool == "cm:9619"
    assert read(COLLECTOR, pool="Tier 2").pool == "Tier 2"
