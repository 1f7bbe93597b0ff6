"""The time that `export apel` takes for a month of 1,000,000 jobs, in SQLite and in real Elasticsearch.

    .venv/bin/python -m benchmarks.apel [JOBS] [sqlite|elasticsearch]

The jobs are those of `benchmarks.reports`, in 7 VOs.
"""

import gc
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import reports
from benchmarks.rig import Rig, confirm, elasticsearch
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from tests.support.paper import policy

SITE = policy(scores=[{"per_core": 11.7}], vo_of_owner={f"user{n}": f"vo{n % 7}" for n in range(200)})
COMMAND = (Path(sys.executable).with_name("jobledger"), "export", "apel", "--month", "2026-03", "--site", "EXAMPLE")


def main(count=1_000_000, *kinds):
    gc.set_threshold(100_000)
    for kind in kinds or ("sqlite", "elasticsearch"):
        with Rig() as rig:
            jobledger = rig.jobledger()
            if kind == "sqlite":
                store = SqliteStore(jobledger.folder / "jobledger.db", SITE, writable=True)
            else:
                server = {"url": rig.own(elasticsearch()).url}
                jobledger.configure(elasticsearch=server)
                store = ElasticsearchStore(ElasticsearchSettings(**server), {}, SITE)
            rig.own(store)
            for batch in batched(reports.jobs(int(count)), 5000):
                index_events(store, batch)
            store.refresh()
            began = time.monotonic()
            options = {"cwd": jobledger.folder, "env": jobledger.environment, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen([*COMMAND, "--out", "outgoing"], **options) as command:
                said = command.stderr.read()
                _, status, usage = os.wait4(command.pid, 0)
            seconds = time.monotonic() - began
            print(f"{said}{kind}: {seconds:.1f} s, of which {usage.ru_utime + usage.ru_stime:.1f} s of its own CPU")
            confirm(f"{kind}: the terms explain all of the difference", status == 0 and "other:" not in said)


if __name__ == "__main__":
    main(*sys.argv[1:])
