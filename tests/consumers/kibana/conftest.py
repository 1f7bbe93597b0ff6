"""The real captures on a search server, with a made-up pool beside them for what they lack."""

import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.saved_objects import as_ndjson, saved_objects
from jobledger_consumers.ledger.policy import Policy, PolicySettings, Price, Rule, Score
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_runtime.timezones import zone_named
from jobledger_schemas.events import Finished, Gap, Heartbeat, Position, Sample
from tests.support import captures
from tests.support.folding import events_of
from tests.support.kibana import CAPTURED_POOLS, SavedObjects
from tests.support.openpbs import CAPTURE, pbs_events
from tests.support.queue_logs import SCHEDD, T0, QueueLog, iso, job_id, text
from tests.support.readings import reading

_HOUR, _DAY = 3600, 86_400
_START = iso(0)
_POLICY = PolicySettings(
    scores=(Score(per_core=12.5),),
    prices=(Price(core_hour=0.5, gpu_hour=2),),
    projects=(Rule("owner", "user(.)5", r"project\1"),),
)


def _made_up_jobs(log):
    """More owners, groups and hosts than a panel names; and jobs from before the time range, which begins at T0."""
    for n in range(1, 31):
        request = {"RequestCpus": 1 + n % 4, "RequestGpus": n % 2, "RequestMemory": 4000, "PortalId": text("p")}
        job = log.submit(n, owner=f"user{n:02}", AcctGroup=text(f"group{n:02}"), **request)
        log.start(job, 10 * n, host=f"node{n:02}")
        log.evict(job, 10 * n + 100 + n)
        log.start(job, 1000, host=f"node{n:02}")
        log.use_cpu(job, 97 * n)
        log.set(job, ResidentSetSize_RAW=n * 130_000, ResidentSetSize=n * 130_000)
        log.complete(job, 4000 + 13 * n, code=n % 3)
    log.start(ended_before := log.submit(40, at=-9 * _HOUR), -8 * _HOUR)
    log.complete(ended_before, -7 * _HOUR, code=9)
    log.submit(41, at=-9 * _HOUR)
    log.submit(42, at=60)
    log.status(log.submit(43, at=-9 * _HOUR), 5, -8 * _HOUR, HoldReasonCode=34, HoldReason=text("Out of memory"))
    log.start(log.submit(44, at=70), 80)
    log.start(log.submit(45, at=-9 * _HOUR, AcctGroup=text("group01"), RequestCpus=8, RequestGpus=2), -8 * _HOUR)
    return events_of(log.path, labels=("PortalId",))


def _samples_and_notes():
    for job in (1, 2):
        for step in range(4):
            values = {"cpu_cores": job * step, "gpus_busy": job / 4, "memory_bytes": job * (900 - step)}
            values |= {"read_bytes": 10 * job * step, "written_bytes": job * step}
            time = T0 + 1020 + 30 * step + job
            yield Sample(job_id(f"{job}.0"), T0 + 1000, time, "node", "slot1", f"user{job:02}", values)
    for scheduler, at in ((SCHEDD, 100), (SCHEDD, 500), ("silent.example.org", -400 * _DAY)):
        yield Heartbeat("htcondor", scheduler, T0 + at, Position("queue_log"))
    yield Gap("old", "checkpoint_lost", T0 - _DAY)
    yield Gap("recent", "log_rotated", T0 + 50, T0, SCHEDD)
    yield from (reading(T0 + 10, 20, wanted=8), reading(T0 + 310, 60, cores=200, wanted=16), reading(T0 - _DAY, 99))
    yield reading(T0 + 10, 5, pool="other", cores=10, wanted=None)


@pytest.fixture(scope="module")
def site(elasticsearch8, tmp_path_factory):
    yield from _site(elasticsearch8, tmp_path_factory, runs_scripts=False)


@pytest.fixture(scope="module")
def site_with_scripts(opensearch, tmp_path_factory):
    yield from _site(opensearch, tmp_path_factory, runs_scripts=True)


def _site(server, tmp_path_factory, *, runs_scripts):
    prefix, types = f"jobledger-{uuid.uuid4().hex[:8]}", indexed_types({"Energy": "double"})
    settings = ElasticsearchSettings(server.url, prefix, script_series=("events_done",))
    events = [event for name in CAPTURED_POOLS for event in events_of(captures.queue_log(name))]
    events += [event for event in pbs_events(CAPTURE / "accounting") if isinstance(event, Finished)]
    events += [*_made_up_jobs(QueueLog(tmp_path_factory.mktemp("spool"))), *_samples_and_notes()]
    with closing(ElasticsearchStore(settings, types, Policy(_POLICY, zone_named("UTC")))) as store:
        index_events(store, events)
        store.refresh()
    objects = SavedObjects(as_ndjson(saved_objects(Deployment(prefix, types, ["PortalId"], settings.script_series))))
    panels = objects.panels()

    def shown(title, search_bar="", since=_START):
        return panels[title].shown(server, {"from": since, "to": "2049-01-01"}, search_bar, runs_scripts=runs_scripts)

    stored = {
        kind: server.documents(f"{prefix}-{kind}-*", _source={"excludes": ["ad*", "fold"]}) for kind in ("jobs", "runs")
    }
    yield SimpleNamespace(server=server, prefix=prefix, objects=objects, panels=panels, shown=shown, **stored)
    server.drop_indices(prefix)
