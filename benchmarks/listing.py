"""How long `jobs` and each page of the site take at 1,000,000 jobs, in SQLite and in real Elasticsearch.

    .venv/bin/python -m benchmarks.listing [JOBS] [sqlite|elasticsearch]

The jobs are those of `benchmarks.reports`, in the 31 days up to now, so the last are still running, idle or held. They
come in clusters of 1 to 500. Near the end, user0 submits one cluster of 10,000, and user1 a DAG of 1,000 nodes.

A command is timed whole, and a page as an admin, a group leader and a user get it. Each figure is the median of three,
followed by the first, which no cache has helped.
"""

import gc
import http.client
import json
import random
import socket
import statistics
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from msgspec.structs import replace

from benchmarks import reports
from benchmarks.rig import Rig, confirm, elasticsearch
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas import events as e
from jobledger_schemas.terms import FailureClass, State
from tests.support.paper import HOUR, policy

SIZES = (*[1] * 10, 3, 10, 10, 50, 100, 100, 500)
LARGE_CLUSTER, DAG_NODES = 10_000, 1000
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


def submissions(count):
    """The owner, the size and the place in the DAG of each cluster."""
    dice = random.Random(3)

    def ordinary(jobs):
        while jobs > 0:
            size = min(dice.choice(SIZES), jobs)
            jobs -= size
            yield dice.randrange(200), size, None

    large, nodes = min(LARGE_CLUSTER, count // 10), min(DAG_NODES, count // 10)
    last = count // 50
    yield from ordinary(count - large - nodes - 1 - last)
    yield 1, 1, e.Dag(manager=True, nodes_total=nodes, cluster_id=0, file="/home/user/all.dag")
    yield from ((1, 1, e.Dag(node=f"step{node}")) for node in range(nodes))
    yield 0, large, None
    yield from ordinary(last)


def clustered_jobs(count, now):
    events, dag_id = reports.jobs(count, now - 31 * 24 * HOUR), None
    for cluster, (owner, size, dag) in enumerate(submissions(count), 1):
        scheduler, submitted = f"ap{owner % 4}", None
        for proc in range(size):
            event = next(events)
            submitted = submitted or event.job.submit_time - 60
            job_id = f"{scheduler}#{cluster}.{proc}#{submitted}"
            if dag and dag.manager:
                dag_id, dag = job_id, replace(dag, cluster_id=cluster)
            elif dag:
                dag = replace(dag, parent=dag_id, root=dag_id)
            named = {"id": job_id, "scheduler": scheduler, "job_id": f"{cluster}.{proc}", "name": f"batch{cluster}"}
            payer = {"owner": f"user{owner}", "user": f"user{owner}@example.org"}
            payer["group"] = f"group{owner % 20}.team{owner % 100}"
            about = replace(event.job, **named, **payer, submit_time=submitted, dag=dag)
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


def main(count=1_000_000, *kinds):
    gc.set_threshold(100_000)
    now = int(time.time())
    for kind in kinds or ("sqlite", "elasticsearch"):
        with Rig() as rig:
            jobledger, servers = rig.jobledger(), {}
            if kind == "sqlite":
                store = SqliteStore(jobledger.folder / "jobledger.db", SITE, writable=True)
            elif kind == "elasticsearch":
                servers[kind] = {"url": rig.own(elasticsearch()).url}
                store = ElasticsearchStore(ElasticsearchSettings(**servers[kind]), {}, SITE)
            else:
                sys.exit(f"{kind} is neither sqlite nor elasticsearch.")
            rig.own(store)
            for batch in batched(clustered_jobs(int(count), now), 5000):
                index_events(store, batch)
            store.refresh()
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

    lines = json.loads(get("/api/jobs?owner=user0&fold=yes"))["lines"]
    large = max(lines, key=lambda line: line["count"])["cluster"]
    folded = sum(line["count"] for line in lines if line["cluster"] == large)
    confirm(f"{kind}: the large cluster's lines count {folded:,} jobs", folded == min(LARGE_CLUSTER, count // 10))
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
