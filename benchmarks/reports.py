"""How long `report` takes over a month of 1,000,000 jobs, in SQLite and in real Elasticsearch.

    .venv/bin/python -m benchmarks.reports [JOBS]

The jobs are made up: 200 owners in 20 groups on 1,000 hosts, with scores and prices. One in six runs twice and one in
ten fails; a run lasts 3 hours on average, so that an eighth cross a midnight.
"""

import json
import random
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from tests.servers import search
from tests.support.command import Jobledger
from tests.support.paper import GIB, HOUR, at, job, policy, run

MONTH = ("--from", "2026-03", "--to", "2026-04", "--timezone", "Europe/Berlin", "--format", "json")
REPORTS = ("usage --by owner", "usage --by day", "usage --by day,group", "usage --by day,owner", "usage --by host")
OTHER_REPORTS = ("waste", "efficiency", "waits", "failures", "hosts")


def jobs(count, first=None, seconds=31 * 24 * HOUR):
    dice, first, like = random.Random(1), first or at("2026-03-01T00:00"), run("10:00", "11:00")

    def one_run(start, **ending):
        wall, cores = round(dice.expovariate(1 / (3 * HOUR))), dice.choice([1, 1, 4, 8])
        usage = {"wall_seconds": float(wall), "cpu_seconds": float(round(wall * cores * dice.random()))}
        place = {"hosts": (f"node{dice.randrange(1000)}",), "cores": cores, "memory_peak_bytes": dice.randrange(GIB)}
        return replace(like, start_time=start, end_time=start + wall, **usage, **place, **ending)

    for number in range(count):
        start, owner, fails = first + number * seconds // count, dice.randrange(200), dice.random() < 0.1
        runs = [one_run(start, ended=type(like.ended).EVICTED, exit_code=None)] if dice.random() < 1 / 6 else []
        runs.append(one_run(runs[0].end_time + 60 if runs else start, exit_code=int(fails)))
        yield job(*runs, outcome="failed" if fails else "succeeded", owner=f"user{owner}", group=f"group{owner % 20}")


def main(count=1_000_000):
    site = policy(prices=[{"core_hour": 0.013}], scores=[{"per_core": 11.7}])
    with ExitStack() as stack:
        server = stack.enter_context(closing(search.elasticsearch("8.19.20")))
        jobledger = Jobledger(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())))
        jobledger.configure(elasticsearch={"url": server.url})
        with (
            closing(SqliteStore(folder / "ledger.db", site, writable=True)) as file,
            closing(ElasticsearchStore(ElasticsearchSettings(server.url), {}, site)) as indices,
        ):
            events = jobs(int(count))
            while batch := list(islice(events, 5000)):
                index_events(file, batch)
                index_events(indices, batch)
            indices.refresh()
        compare(jobledger, "--db", "ledger.db")


def compare(jobledger, *of_sqlite):
    """Each three times. Elasticsearch answers the later ones from its cache."""
    for words in (*REPORTS, *OTHER_REPORTS):
        seconds, answers = [], []
        for store in (of_sqlite, ()):
            for _ in range(3):
                began = time.monotonic()
                answer = jobledger("report", *words.split(), *MONTH, *store).stdout
                seconds.append(time.monotonic() - began)
            answers.append(json.loads(answer)["rows"])
        apart = max(
            abs(ours - theirs)
            for row, other in zip(*answers, strict=True)
            for ours, theirs in zip(row.values(), other.values(), strict=True)
            if isinstance(ours, int | float)
        )
        print(
            f"{words}: SQLite {min(seconds[:3]):.1f} s, Elasticsearch {min(seconds[3:]):.1f} s "
            f"(first {seconds[3]:.1f} s); {len(answers[0])} rows, at most {apart:.3f} apart",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
