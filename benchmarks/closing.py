"""How long `close` takes for a month of 1,000,000 jobs, in SQLite and in real Elasticsearch.

    .venv/bin/python -m benchmarks.closing [JOBS] [sqlite|elasticsearch]

The jobs are those of `benchmarks.reports`, but of 2,000 owners in 100 groups. Each owner has two projects, and uses two
of four schedulers. Prices change in mid-month, and differ by group and host, so the month has about 30,000 lines. One
job in 200 runs on two hosts with different prices, and must be fetched by itself.

The next month is then closed after late jobs, which compares all of the first month with what was billed.
"""

import gc
import random
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import UTC
from pathlib import Path

from msgspec.structs import replace

from benchmarks.reports import jobs
from jobledger_consumers.billing.closing import billed_month
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas.events import Share
from tests.servers import search
from tests.support.command import Jobledger
from tests.support.paper import GIB, policy

PRICES = [
    {"core_hour": 0.013, "memory_gib_hour": 0.001},
    {"core_hour": 0.015, "memory_gib_hour": 0.001, "since": "2026-03-16"},
    {"core_hour": 0.02, "hosts": ["node9*"]},
    {"core_hour": 0.01, "groups": ["group1.*"]},
]
TWO_HOSTS = {
    "hosts": ("node1", "node900"),
    "cores": 8,
    "shares": (Share("node1", 4, 0, GIB), Share("node900", 4, 0, GIB)),
}


def varied_jobs(count):
    dice = random.Random(2)
    for event in jobs(count):
        owner = dice.randrange(2000)
        scheduler = f"ap{(owner + dice.randrange(2)) % 4}"
        about = replace(
            event.job,
            id=event.job.id.replace("ap1#", f"{scheduler}#"),
            scheduler=scheduler,
            owner=f"user{owner}",
            user=f"user{owner}@example.org",
            group=f"group{owner % 20}.team{owner % 100}",
            project=f"project{(owner + dice.randrange(2)) % 300}",
        )
        place = TWO_HOSTS if dice.random() < 1 / 200 else {}
        runs = tuple(replace(run, memory_allocated_bytes=2 * GIB, **place) for run in event.runs)
        yield replace(event, job=about, runs=runs)


def main(count=1_000_000, *kinds):
    # As the command does. It makes filling the store a quarter quicker.
    gc.set_threshold(100_000)
    for kind in kinds or ("sqlite", "elasticsearch"):
        with ExitStack() as stack:
            jobledger = Jobledger(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())))
            site = policy(prices=PRICES, scores=[{"per_core": 11.7}])
            if kind == "sqlite":
                store = SqliteStore(folder / "jobledger.db", site, writable=True)
            elif kind == "elasticsearch":
                server = stack.enter_context(closing(search.elasticsearch("8.19.20")))
                jobledger.configure(elasticsearch={"url": server.url})
                store = ElasticsearchStore(ElasticsearchSettings(server.url), {}, site)
            else:
                sys.exit(f"{kind} is neither sqlite nor elasticsearch.")
            measure(kind, jobledger, stack.enter_context(closing(store)), int(count))


def measure(kind, jobledger, store, count):
    for month, new_jobs in (("2026-03", count), ("2026-04", count // 1000)):
        began = time.monotonic()
        for batch in batched(varied_jobs(new_jobs), 5000):
            index_events(store, batch)
        filled = time.monotonic()
        jobledger("close", month)
        closed = time.monotonic()
        billed = billed_month(store, month, UTC, int(time.time()))
        print(
            f"{kind}: stored {new_jobs:,} jobs in {filled - began:.0f} s; close {month} took {closed - filled:.1f} s, "
            f"for {len(billed.lines):,} lines and {len(billed.adjustments):,} adjustments",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
