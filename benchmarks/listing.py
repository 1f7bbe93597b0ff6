"""How long `jobs` and each page of the site take at 1,000,000 jobs, in SQLite and in real Elasticsearch.

    .venv/bin/python -m benchmarks.listing [JOBS] [sqlite|elasticsearch]

The jobs are those of `benchmarks.reports`, in the 31 days up to now, so the last are still running, idle or held. They
come in clusters of 1 to 500. Near the end, user0 submits one cluster of 10,000, and user1 a DAG of 1,000 nodes.
"""

import random
import time

from msgspec.structs import replace

from benchmarks import reports
from jobledger_schemas import events as e
from jobledger_schemas.terms import FailureClass, State
from tests.support.paper import HOUR, policy

SIZES = (*[1] * 10, 3, 10, 10, 50, 100, 100, 500)
LARGE_CLUSTER, DAG_NODES = 10_000, 1000
AD = e.Ad({"Cmd": "/home/user/analyse", "Iwd": "/home/user", "Err": "analyse.err", "RequestMemory": 1024}, {})
SITE = policy(
    prices=[{"core_hour": 0.013}],
    scores=[{"per_core": 11.7}],
)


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
