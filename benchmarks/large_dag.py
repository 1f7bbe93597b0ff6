"""How long `show` takes for a DAG of 100,000 nodes, in SQLite and in real Elasticsearch.

.venv/bin/python -m benchmarks.large_dag
"""

import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas.events import Finished
from tests.servers import search
from tests.support import captures
from tests.support.command import Jobledger
from tests.support.folding import events_of

NODES, BATCH = 100_000, 2000


def batches():
    """A captured DAG, and copies of one of its nodes, with the whole ad."""
    ends = [event for event in events_of(captures.queue_log("dags")) if isinstance(event, Finished)]
    dag = next(each for each in ends if each.job.job_id == "1.0")
    node = next(each for each in ends if each.job.dag.parent == dag.job.id)
    scheduler, _, epoch = node.job.id.split("#")

    def copy(number):
        place = replace(node.job.dag, node=f"node{number}")
        return replace(
            node, job=replace(node.job, id=f"{scheduler}#{number}.0#{epoch}", job_id=f"{number}.0", dag=place)
        )

    yield [dag]
    for start in range(100, 100 + NODES, BATCH):
        yield [copy(number) for number in range(start, start + BATCH)]


def main():
    with ExitStack() as stack:
        server = stack.enter_context(closing(search.elasticsearch("8.19.20")))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        jobledger = Jobledger(folder)
        jobledger.configure(elasticsearch={"url": server.url})
        for store, arguments in (
            (SqliteStore(folder / "ledger.db", writable=True), ("--db", "ledger.db")),
            (ElasticsearchStore(ElasticsearchSettings(server.url), {}), ()),
        ):
            with closing(store):
                for batch in batches():
                    index_events(store, batch)
            server.ask("POST", "/_refresh")
            for options in ((), (), (), ("--json",)):
                began = time.monotonic()
                output = jobledger("show", "1.0", *arguments, *options).stdout
                assert output.count("node1") > NODES / 10
                print(f"{type(store).__name__} {' '.join(options)}: {time.monotonic() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main()
