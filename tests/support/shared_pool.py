"""A pool that several people share. Each one's jobs have a word of their own in every field that could leak."""

import re
from contextlib import closing
from datetime import UTC
from pathlib import Path

from msgspec.structs import replace

from jobledger_consumers.billing.closing import close_month
from jobledger_consumers.indexer.fold import index_events
from jobledger_schemas import events as e
from tests.support.paper import GIB, at, job, policy, run

GUIDE = (Path(__file__).parents[2] / "docs/guides/site.md").read_text()
NOW = at("2026-04-20T12:00")
# By their word: the owner, the user and the group. The first has the oldest jobs.
PEOPLE = {
    "zebra": ("zebra", "zebra@example.org", "physicszebra"),
    "apple": ("alice", "alice@example.org", "apple"),
    # From an event log, which has no user.
    "apricot": ("alice", None, None),
    "orchid": ("alice", "alice@other.org", "orchid"),
    "muon": ("muon", "muon@example.org", "physics.muon"),
    "photon": ("photon", "photon@example.org", "physics"),
    "anise": ("ana", "ana@example.org", "anise"),
    "nameless": (None, None, "nameless"),
}
# Whose jobs each login sees under the guide's settings.
SEEN_BY = {
    "alice": {"apple", "apricot"},
    "alice@example.org": {"apple", "apricot"},
    "alice@other.org": {"orchid"},
    "ana": {"muon", "photon", "anise"},
    "ana@other.org": set(),
    "olga@other.org": set(),
    "olga": set(PEOPLE),
}
POLICY = {
    "currency": "EUR",
    "prices": [{"core_hour": 2, "since": "2026-03-02"}],
    "budgets": [
        {field: name, "core_hours": 1, "since": "2026-01-01", "until": "2027-01-01"}
        for field, name in (("group", "physics.*"), ("group", "physicszebra"), ("project", "zebra-project"))
    ],
}


def guide_block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


class Person:
    """A DAG with a failed node, a running job with a sample, and a job that arrives after March is closed."""

    def __init__(self, number, word):
        owner, user, group = PEOPLE[word]
        fields = {"owner": owner, "user": user, "group": group, "name": f"{word}-name", "project": f"{word}-project"}
        fields |= {"labels": {"Portal": f"{word}-label"}, "ad": {"Cmd": f"/bin/{word}", "Err": f"{word}.err"}}

        def ran(day, end="12:00", **more):
            return run(f"2026-{day}T10:00", end and f"2026-{day}T{end}", host=f"{word}-host", cores=number, **more)

        # Only the first person's is from before the prices, and so is named in the month's problems.
        day = f"03-{number:02}"
        dag = job(ran(day), **fields, dag=e.Dag(manager=True, cluster_id=number), chargeable=False)
        hold = e.Hold(1, at(f"2026-{day}T10:00"), 13, reason=f"{word}-reason")
        node = e.Dag(f"{word}-node", dag.job.id, dag.job.id)
        failed = job(ran(day, code=3, memory_peak_bytes=GIB), outcome="failed", holds=(hold,), dag=node, **fields)
        running = job(ran("04-20", None), **fields)
        start = running.run.start_time
        sample = e.Sample(running.job.id, start, start + 60, f"{word}-host", "slot1", owner or "", {"memory_bytes": 1})
        self.alias = f"ap1#{9000 + number}.0#{start}"
        alias = e.Aliased(running.job, running.status, running.position, observed=True, read_time=0, alias=self.alias)
        self.events, self.late = [dag, failed, running, sample, alias], job(ran("03-20"), **fields)
        self.dag, self.failed, self.running = dag.job, failed.job, running.job
        self.ids = {each.id for each in (self.dag, self.failed, self.running, self.late.job)}


PERSONS = {word: Person(number, word) for number, word in enumerate(PEOPLE, 1)}
# A job can claim another's DAG, and on a worker node another's id.
_CLAIM = job(
    run("2026-03-09T10:00", "2026-03-09T11:00"),
    owner="zebra",
    user="zebra@example.org",
    dag=e.Dag("zebra-node", PERSONS["apple"].dag.id, PERSONS["apple"].dag.id),
)
_SAMPLE = replace(PERSONS["apple"].events[3], host="zebra-host", owner="zebra", slot="slot2")
PERSONS["zebra"].events += [_CLAIM, _SAMPLE]
PERSONS["zebra"].ids.add(_CLAIM.job.id)


def fill(open_store, words=tuple(PEOPLE)):
    """Stores those people's jobs, and closes March. `open_store` takes the policy."""
    position = e.Position("queue_log", 1, 1, 1)
    of_site = [e.Heartbeat("htcondor", "ap1", NOW, position), e.Gap("gap", "log_rotated", at("12:00"), None, "ap1", 77)]
    with closing(open_store(policy(**POLICY))) as store:
        index_events(store, [*of_site, *(event for word in words for event in PERSONS[word].events)])
        close_month(store, "2026-03", UTC, NOW, force=True)
        index_events(store, [PERSONS[word].late for word in words])
        store.refresh()
