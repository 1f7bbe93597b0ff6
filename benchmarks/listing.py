"""How long `jobs` and each page of the site take at 1,000,000 jobs, in SQLite and in real Elasticsearch.

    .venv/bin/python -m benchmarks.listing [JOBS] [sqlite|elasticsearch|FILE.db|URL ...]

The pool has a reading for each minute. The jobs are those of `benchmarks.reports`, in the 31 days up to now, so the
last are still running, idle or held. They come in clusters of 1 to 500. Near the end, user0 submits one cluster of
10,000, and user1 a DAG of 1,000 nodes.

Only the first 2% and the last 6% are folded from events. Those between are copies of the first, each at a later time
and with other owners. A copy has whole records but no merged state, which only its own page would read. A file or a
server that is named is filled if it has no job, and is kept for the next time.

A command is timed whole, and a page as an admin, a group leader and a user get it. Each figure is the median of three,
followed by the first. The search server caches no answer. Reports cover their default of seven days, budgets all 31,
and the statement the month that has most of those. A draft that takes a second is shared, so its figure is the admin's
first.
"""

import gc
import http.client
import json
import random
import re
import socket
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from benchmarks import reports
from benchmarks.rig import Rig, confirm, elasticsearch
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.state import new_state
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.protocols import JobWrite
from jobledger_consumers.stores.queries import JobQuery
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_consumers.stores.sqlite.tables import column_of
from jobledger_schemas import events as e
from jobledger_schemas.records import JobRecord, RunRecord
from jobledger_schemas.terms import FailureClass, State
from tests.servers.search import SearchClient
from tests.support.paper import HOUR, policy

SIZES = (*[1] * 10, 3, 10, 10, 50, 100, 100, 500)
LARGE_CLUSTER, DAG_NODES = 10_000, 1000
# The month is filled in equal slices. No job of a copied one is still running.
SLICES, LAST_SLICES = 50, 3
AD = e.Ad({"Cmd": "/home/user/analyse", "Iwd": "/home/user", "Err": "analyse.err", "RequestMemory": 1024}, {})
SITE = policy(prices=[{"core_hour": 0.013}], scores=[{"per_core": 11.7}])
TODAY = datetime.now(UTC).date()
THIS_YEAR = {"since": TODAY - timedelta(180), "until": TODAY + timedelta(180)}
BUDGETS = [{"group": f"group{n}.*", "core_hours": 10**6, **THIS_YEAR} for n in range(20)]
COMMANDS = (
    "--owner user7",
    "--owner user0",
    "--owner user7 --outcome failed --from yesterday",
    "--owner nobody",
    "",
    "--group group3.*",
    "--host node13",
    "--state held",
    "--name batch1",
)
PAGES = (
    *("/", "/jobs", "/jobs?owner=user0", "{job}", "{dag}", "/usage"),
    *(f"/usage/{kind}" for kind in reports.OTHER_REPORTS),
    *("/budgets", "/statements", "/statements/{month}"),
)
WEB = {"socket": "web.sock", "domains": ["example.org"], "admins": ["root"], "leaders": {"lead": ["group1.*"]}}
# user1 has the DAG, and is in the group that `lead` leads.
VIEWERS = ("root", "lead", "user1")
REPEATS = 3


def ordinary_clusters(jobs, seed):
    """The owner, the size and the place in the DAG of each."""
    dice = random.Random(seed)
    while jobs > 0:
        size = min(dice.choice(SIZES), jobs)
        jobs -= size
        yield dice.randrange(200), size, None


def last_clusters(jobs, count):
    large, nodes, last = min(LARGE_CLUSTER, count // 100), min(DAG_NODES, count // 100), count // 50
    yield from ordinary_clusters(jobs - large - nodes - 1 - last, seed=4)
    yield 1, 1, e.Dag(manager=True, nodes_total=nodes, cluster_id=0, file="/home/user/all.dag")
    yield from ((1, 1, e.Dag(node=f"step{node}")) for node in range(nodes))
    yield 0, large, None
    yield from ordinary_clusters(last, seed=5)


def names_of(owner, cluster, proc, submitted):
    scheduler = f"ap{owner % 4}"
    named = {
        "id": f"{scheduler}#{cluster}.{proc}#{submitted}",
        "job_id": f"{cluster}.{proc}",
        "name": f"batch{cluster}",
    }
    payer = {"owner": f"user{owner}", "user": f"user{owner}@example.org"}
    return named | payer | {"scheduler": scheduler, "group": f"group{owner % 20}.team{owner % 100}"}


class Shift(NamedTuple):
    """How far a copy's times, cluster numbers and owners are from those of the first slice."""

    seconds: int
    clusters: int
    owners: int

    def names(self, job_id, owner):
        cluster, proc, submitted = map(int, re.split("[#.]", job_id)[1:])
        owner = (int(owner.removeprefix("user")) + self.owners) % 200
        return names_of(owner, cluster + self.clusters, proc, submitted + self.seconds)


def clustered_jobs(events, clusters, first_cluster, now):
    dag_id = None
    for cluster, (owner, size, dag) in enumerate(clusters, first_cluster):
        submitted = None
        for proc in range(size):
            event = next(events)
            submitted = submitted or event.job.submit_time - 60
            names = names_of(owner, cluster, proc, submitted)
            if dag and dag.manager:
                dag_id, dag = names["id"], replace(dag, cluster_id=cluster)
            elif dag:
                dag = replace(dag, parent=dag_id, root=dag_id)
            about = replace(event.job, **names, submit_time=submitted, dag=dag)
            yield replace(event, job=about, ad=AD) if event.end.time < now else still_in_queue(event, about, proc)


def still_in_queue(event, about, proc):
    source, first = (event.position, True, 0), event.runs[0]
    if proc % 10 == 1:
        return e.Submitted(about, e.Status(State.IDLE, about.submit_time), *source, ad=AD)
    if proc % 10 == 2:
        hold = e.Hold(1, first.start_time, 13, 2, "Transfer input files failure", FailureClass.INPUT_TRANSFER)
        return e.Held(about, e.Status(State.HELD, hold.time, hold_count=1), *source, hold=hold, ad=AD)
    run = e.Run(first.start_time, 1, hosts=first.hosts, cores=first.cores, gpus=0)
    return e.RunStarted(about, e.Status(State.RUNNING, run.start_time, 1), *source, run=run, ad=AD)


def fill(store, count, url=None):
    now, jobs, seconds = int(time.time()), count // SLICES, 31 * 24 * HOUR // SLICES

    def fold(events):
        for batch in batched(events, 5000):
            index_events(store, batch)
        store.refresh()

    fold(clustered_jobs(reports.jobs(jobs, now - SLICES * seconds, seconds), ordinary_clusters(jobs, seed=3), 1, now))
    shifts = [Shift(n * seconds, n * jobs, 7 * n) for n in range(1, SLICES - LAST_SLICES)]
    if url:
        copy_records(store, shifts, SearchClient(url))
    else:
        copy_rows(store, shifts)
    done, seconds = (SLICES - LAST_SLICES) * jobs, LAST_SLICES * seconds
    events = reports.jobs(count - done, now - seconds, seconds)
    fold(clustered_jobs(events, last_clusters(count - done, count), done + 1, now))
    fold(readings(now))


def readings(now):
    """One a minute, as the collector's producer takes them."""
    dice = random.Random(6)
    for moment in range(now - 31 * 24 * HOUR, now, 60):
        used, idle = dice.randrange(6000, 8000), dice.randrange(20_000)
        yield e.Reading("cm.example.org", moment, 60, 8000, used, 40, used % 40, 2**45, used * 2**31, 0, 0, idle, idle)


def copy_records(store, shifts, server):
    def refresh_every(interval):
        server.ask("PUT", f"/{store.identity()}-*/_settings", {"refresh_interval": interval})

    runs = {job: list(of_job) for job, of_job in groupby(store.records(RunRecord), attrgetter("job"))}
    originals = sorted(store.records(JobRecord), key=attrgetter("start_time"))
    for shift in shifts:
        refresh_every("-1")
        for batch in batched((copy_of(job, runs[job.id], shift) for job in originals), 5000):
            # A search server's store learns from this which indices it must create.
            store.fetch([batch[0].state.id, batch[-1].state.id])
            store.write(batch)
    refresh_every("1s")


def copy_of(job, runs, shift):
    def later(record, *times):
        return {name: getattr(record, name) + timedelta(seconds=shift.seconds) for name in ("timestamp", *times)}

    names, copies = shift.names(job.id, job.owner), []
    for run in runs:
        ids = {"id": f"{names['id']}#{run.start_time.timestamp() + shift.seconds:.0f}", "job": names["id"]}
        copies.append(replace(run, **names | ids, **later(run, "start_time", "end_time")))
    record = replace(job, **names, **later(job, "submit_time", "start_time", "end_time"))
    return JobWrite(new_state(record.id), None, record, copies, [])


def copy_rows(store, shifts):
    """Does what `copy_records` does, several times as fast."""
    with closing(sqlite3.connect(str(store))) as file, file:
        file.execute("PRAGMA cache_size = -500000")
        originals = file.execute("SELECT id, owner FROM jobs").fetchall()
        fields = list(shifts[0].names(*originals[0]))
        file.execute(f"CREATE TEMP TABLE names (old PRIMARY KEY, {', '.join(map(column_of, fields))})")
        statements = []
        for table, key in (("jobs", "id"), ("runs", "job")):
            file.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table} ORDER BY start_time")
            values = {name: f"copied.{column_of(name)}" for _, name, *_ in file.execute(f"PRAGMA table_info({table})")}
            for name in values.keys() & {"timestamp", "submit_time", "start_time", "end_time"}:
                values[name] = f"strftime('%Y-%m-%dT%H:%M:%SZ', {values[name]}, :seconds || ' seconds')"
            values |= {name: f"names.{column_of(name)}" for name in fields}
            if table == "runs":
                values |= {"job": "names.id", "id": "names.id || '#' || (strftime('%s', start_time) + :seconds)"}
            joined = f"first_{table} AS copied CROSS JOIN names ON old = copied.{key}"
            statements.append(f"INSERT INTO {table} SELECT {', '.join(values.values())} FROM {joined}")
        for shift in shifts:
            rows = ((job, *shift.names(job, owner).values()) for job, owner in originals)
            file.executemany(f"REPLACE INTO names VALUES (?{', ?' * len(fields)})", rows)
            for statement in statements:
                file.execute(statement, {"seconds": shift.seconds})


def main(count=1_000_000, *places):
    gc.set_threshold(100_000)
    for place in places or ("sqlite", "elasticsearch"):
        with Rig() as rig:
            jobledger, servers = rig.jobledger(), {}
            if place == "sqlite" or place.endswith(".db"):
                kind, file = "sqlite", jobledger.folder / "jobledger.db"
                if place != kind:
                    file.symlink_to(Path(place).absolute())
                store = SqliteStore(file.resolve(), SITE, writable=True)
            elif place == "elasticsearch" or place.startswith("http"):
                kind = "elasticsearch"
                servers[kind] = {"url": rig.own(elasticsearch()).url if place == kind else place}
                store = ElasticsearchStore(ElasticsearchSettings(**servers[kind]), {}, SITE)
            else:
                sys.exit(f"{place} is none of sqlite, elasticsearch, a .db file or a URL.")
            rig.own(store)
            if not next(store.newest_traits(JobQuery()), None):
                fill(store, int(count), **servers.get(kind, {}))
            if kind == "elasticsearch":
                # At a site, each write empties that cache.
                SearchClient(**servers[kind]).ask("PUT", "/jobledger-*/_settings", {"requests.cache.enable": False})
            web = WEB | {"socket": str(jobledger.folder / WEB["socket"])}
            jobledger.configure(web=web, policy={"budgets": BUDGETS}, **servers)
            time_commands(kind, jobledger)
            time_pages(kind, jobledger, store, int(count))


def timed(call, *arguments):
    seconds = []
    for _ in range(REPEATS):
        began = time.monotonic()
        call(*arguments)
        seconds.append(time.monotonic() - began)
    return f"{statistics.median(seconds):.2f} s ({seconds[0]:.2f})"


def time_commands(kind, jobledger):
    for words in COMMANDS:
        print(f"{kind}: jobs {words}: {timed(jobledger, 'jobs', *words.split())}", flush=True)


def time_pages(kind, jobledger, store, count):
    service = jobledger.start("serve")
    service.wait_for_log("Listening")

    def get(path, viewer="root"):
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(jobledger.folder / WEB["socket"]))
            connection.request("GET", path, headers={"X-Remote-User": viewer})
            answer = connection.getresponse()
            if answer.status != http.client.OK:
                sys.exit(f"{path} gave {viewer} the status {answer.status}.")
            return answer.read()

    # These have nothing to add up. In SQLite they wait for the search for damage with which `serve` starts.
    began = time.monotonic()
    for report in ("usage", "usage/failures"):
        get(f"/api/{report}?from=2001-01&to=2001-02")
    print(f"{kind}: the first reports after a start: {time.monotonic() - began:.2f} s", flush=True)
    lines = json.loads(get("/api/jobs?owner=user0&fold=yes"))["lines"]
    large = max(lines, key=lambda line: line["count"])["cluster"]
    folded = sum(line["count"] for line in lines if line["cluster"] == large)
    confirm(f"{kind}: the large cluster's lines count {folded:,} jobs", folded == min(LARGE_CLUSTER, count // 100))
    node = next(job for job in json.loads(get("/api/jobs?owner=user1&limit=1000"))["jobs"] if job["dag"])
    names = {"job": f"/jobs/{quote(node['id'])}", "dag": f"/jobs/{quote(node['dag']['parent'])}"}
    names["month"] = time.strftime("%Y-%m", time.gmtime(time.time() - 15 * 24 * HOUR))
    for page in PAGES:
        # As at a site whose producers run. A silent scheduler's running jobs are fetched one by one.
        index_events(store, [e.Heartbeat("htcondor", f"ap{n}", time.time(), e.Position("queue_log")) for n in range(4)])
        store.refresh()
        figures = (f"{viewer} {timed(get, page.format(**names), viewer)}" for viewer in VIEWERS)
        print(f"{kind}: {page}: {', '.join(figures)}", flush=True)
    service.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
