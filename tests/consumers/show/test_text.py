"""The lines that `show` prints, where the kind of store does not matter."""

import sqlite3
from contextlib import closing
from datetime import UTC

from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.samples import sample_record
from jobledger_consumers.show.chart import charts
from jobledger_consumers.show.details import JobDetails, load_details
from jobledger_consumers.show.text import job_lines
from jobledger_consumers.stores.sqlite.store import SqliteStore
from tests.support import captures
from tests.support.folding import events_of, history_events, states_of
from tests.support.queue_logs import T0
from tests.support.samples import watch


def test_every_captured_job_can_be_shown_and_every_dag_has_a_row(tmp_path):
    expected = captures.expected_jobs()
    with closing(SqliteStore(tmp_path / "past.db", writable=True)) as store:
        index_events(store, history_events(*(path for name in captures.NAMES for path in captures.history(name))))
        texts = [
            "\n".join(job_lines(load_details(store, state, T0), UTC, blocks=True)) for state in list(store.states())
        ]
    assert len(texts) == len(expected)
    assert not [shown for shown in texts if "None" in shown]
    with closing(sqlite3.connect(tmp_path / "past.db")) as connection:
        rows = connection.execute("SELECT id, cluster_id || '.0', nodes_failed FROM dags WHERE file LIKE '/%.dag'")
        assert sorted(rows) == sorted(
            (each, job["job_id"], job["dag"]["in_final_ad"].get("DAG_NodesFailed"))
            for each, job in expected.items()
            if "dag" in job
        )


def test_a_last_sample_without_memory_does_not_draw_it_as_zero(log):
    log.run_through(1)
    *alive, gone = watch("1.0", 10, [5.0] * 3)
    samples = [sample_record(sample) for sample in (*alive, replace(gone, values={}))]
    details = JobDetails(*derive(*states_of(events_of(log.path)).values()), [], samples, None)
    assert "         5 B |" + "#" * 60 in charts(details, UTC, blocks=False)
