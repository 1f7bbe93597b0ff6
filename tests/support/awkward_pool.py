"""The last days of a pool whose jobs are hard to show: hostile text, a large DAG, and many runs and samples."""

import time
from contextlib import closing
from datetime import UTC, datetime

from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas import events as e
from tests.support.paper import GIB, job, policy, run

NOW = int(time.time())
MARKUP = """"><img src=x onerror=alert(1)><blink>{{7*7}}&amp;`'/../?a=%41"""
HOSTILE, SHOWN = f"={MARKUP}\x1b[2J\u202e{'w' * 90}", rf"={MARKUP}\x1b[2J\u202e{'w' * 90}"
NODES, RUNS = 210, 30


def ago(minutes):
    return datetime.fromtimestamp(NOW - 60 * minutes, UTC).isoformat()


POLICY = {
    "currency": "EUR",
    "prices": [{"core_hour": 2}],
    "budgets": [{"group": "physics", "core_hours": 10_000, "since": ago(9000)[:10], "until": ago(-9000)[:10]}],
}
MONTH = ago(130)[:7]


def _renumbered(event, number, scheduler="ap1"):
    named = {"id": f"{scheduler}#{number}#{event.job.submit_time}", "job_id": number, "scheduler": scheduler}
    return replace(event, job=replace(event.job, **named))


def _failed(**fields):
    return job(run(ago(130), ago(70), code=3, host=fields.pop("host", "node1")), outcome="failed", **fields)


_TEXTS = dict.fromkeys(("owner", "group", "project", "name", "host"), HOSTILE)
HOSTILE_JOB = _renumbered(
    _failed(
        **_TEXTS,
        labels={"Portal": HOSTILE},
        holds=(e.Hold(1, NOW - 9000, 13, reason=HOSTILE),),
        end={"reason": HOSTILE},
        ad={"Cmd": f"/{HOSTILE}", "Err": f"/{HOSTILE}"},
    ),
    "90001.0",
    "a//b?c=<blink>%41",
)
DAG = job(run(ago(900), ago(60)), owner="bob", dag=e.Dag(manager=True, cluster_id=1), chargeable=False)
_SUB_DAG = _failed(owner="bob", dag=e.Dag("inner", DAG.job.id, DAG.job.id, manager=True, cluster_id=2))
_NODES = [
    *(job(run(ago(800), ago(799)), owner="bob", dag=e.Dag(f"step{n}", DAG.job.id, DAG.job.id)) for n in range(NODES)),
    _failed(owner="bob", dag=e.Dag(HOSTILE, _SUB_DAG.job.id, DAG.job.id)),
]
# It asks for 8 GiB and has 4 cores. Its last run uses a quarter of each, and its first half.
_SLOT = {"cores": 4, "cpu": 3600.0, "memory_peak_bytes": 2 * GIB, "memory_allocated_bytes": 8 * GIB}
RESTLESS = job(
    *(
        run(ago(2000 - 60 * n), ago(1950 - 60 * n), "evicted" if n < RUNS - 1 else "exited", **_SLOT)
        for n in range(RUNS)
    ),
    memory=8 * GIB,
    group="physics",
)
_SAMPLES = [
    e.Sample(RESTLESS.job.id, start, start + 6 * n, "node1", "slot1", "alice", values)
    for start, count, values in (
        (RESTLESS.runs[0].start_time, 3, {"cpu_cores": 2, "memory_bytes": 4 * GIB}),
        (RESTLESS.runs[-1].start_time, 400, {"cpu_cores": 1, "memory_bytes": 2 * GIB}),
    )
    for n in range(count)
]
RUNNING = job(run(ago(30), None, cores=8, gpus=2), group="physics")
_CLUSTER = [_renumbered(_failed(group="physics", name="scan", ad={"Err": "/e"}), f"90002.{n}") for n in range(3)]
_TWINS = [_renumbered(job(run(ago(500), ago(400)), owner="carol"), "90003.0", name) for name in ("ap1", "ap2")]


def fill(file):
    with closing(SqliteStore(file, policy(**POLICY), writable=True)) as store:
        index_events(store, [HOSTILE_JOB, DAG, _SUB_DAG, *_NODES, RESTLESS, *_SAMPLES, RUNNING, *_CLUSTER, *_TWINS])
    return file
