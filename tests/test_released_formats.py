"""What a release has stored opens whole in this one, and the work goes on from it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.state import decode_state, new_state
from jobledger_consumers.maintenance.backup import restore
from jobledger_consumers.notify.outbox import Outbox
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.pipeline.follow import CheckpointedSource
from jobledger_runtime.kafka.positions import Positions
from jobledger_runtime.kafka.subscriber import Expiry
from jobledger_runtime.storage.state_files import StateFile
from jobledger_schemas.records import JobRecord, RunRecord
from tests.support import captures, released
from tests.support.folding import as_json, events_of, fields, history_events, read_all, records_of, source_of

LOG = captures.queue_log(released.CAPTURE)
# As the first release stored a job that ran here and was then routed, and one that HTCondor 25 held once.
MISREAD = released.FOLDER / "misread-fold-states.v1.json"


def samples(pattern):
    return pytest.mark.parametrize("sample", sorted(released.FOLDER.glob(pattern)), ids=lambda path: path.name)


def events_after_the_cut():
    return [event for event in events_of(LOG) if event.position.offset > released.CUT]


@samples("checkpoint.*")
def test_a_checkpoint(sample, tmp_path):
    (tmp_path / "start").write_bytes(LOG.read_bytes()[: released.CUT])
    rest = read_all(source_of(LOG, sample.read_bytes()))
    assert min(event.position.offset for event in rest) > released.CUT
    captures.assert_as_expected(*records_of(events_of(tmp_path / "start") + rest), released.CAPTURE)


@samples("database.*")
def test_a_database(sample, tmp_path):
    with closing(SqliteStore(shutil.copy(sample, tmp_path / "copy"), writable=True)) as store:
        assert {job.state for job in store.records(JobRecord)} == {"idle", "running", "held", "finished"}
        index_events(store, events_after_the_cut())
        captures.assert_as_expected(
            as_json(store.records(JobRecord)), as_json(store.records(RunRecord)), released.CAPTURE
        )


@samples("fold-states.*")
def test_the_fold_states_in_index_documents(sample):
    stored = (decode_state(json.dumps(each["fold"]), each["ad"]) for each in json.loads(sample.read_bytes()))
    states = {state.id: state for state in stored}
    for event in events_after_the_cut():
        merge(states.setdefault(event.job.id, new_state(event.job.id)), event)
    records = [derive(state) for state in states.values()]
    jobs, runs = as_json(each.job for each in records), as_json(run for each in records for run in each.runs)
    captures.assert_as_expected(jobs, runs, released.CAPTURE)


@samples("backup.*")
def test_a_backup(sample, tmp_path):
    with closing(SqliteStore(tmp_path / "new", writable=True)) as store:
        restore(sample.name, sample.read_bytes().splitlines(), store)
        index_events(store, events_after_the_cut())
        captures.assert_as_expected(
            as_json(store.records(JobRecord)), as_json(store.records(RunRecord)), released.CAPTURE
        )


@samples("billing.*")
def test_closed_months_print_as_they_did_and_their_pruned_jobs_are_not_billed_again(sample, jobledger):
    jobledger("ingest", sample / "backup.jsonl")
    jobledger("ingest", released.BILLING_EXAMPLES / "history", released.BILLING_EXAMPLES / "late-history")
    statements = sorted(sample.glob("2026-*"))
    assert len(statements) == 4
    for path in statements:
        assert jobledger("statement", path.stem, "--format", path.suffix[1:]).stdout == path.read_text()
    assert json.loads(jobledger("statement", "2026-12", "--format", "json").stdout)["adjustments"] == []


@samples("event-log-checkpoint.*")
def test_an_event_logs_checkpoint(sample):
    with closing(released.event_log_source()) as source:
        source.restore(sample.read_bytes())
        rest, _ = records_of(read_all(source))
    outcomes = {job["job_id"]: job["exit_code"] for job in captures.expected_jobs("dags").values()}
    assert 0 < len(rest) < len(outcomes)
    assert all((job["state"], job["exit_code"]) == ("finished", outcomes[job["job_id"]]) for job in rest)


@samples("feed-checkpoint.*")
def test_what_a_feed_keeps_around_its_sources_checkpoint(sample, tmp_path):
    feed = CheckpointedSource(source_of(LOG), StateFile(Path(shutil.copy(sample, tmp_path))), heartbeat_seconds=0)
    assert min(event.position.offset for event in read_all(feed.source)) > released.CUT


@samples("kafka-position.*")
def test_a_readers_position_in_kafka(sample, tmp_path):
    saved = StateFile(Path(shutil.copy(sample, tmp_path)))
    expired = Expiry(0, first_offset=0, messages=100, after=None, is_first_reading=True)
    unread = Positions("events", lambda _: saved).unread(expired, "topic-id")
    assert unread == Expiry(0, first_offset=70, messages=30, after=1772445600)


@samples("outbox.*")
def test_an_outbox(sample, tmp_path):
    with closing(Outbox(Path(shutil.copy(sample, tmp_path)), create=True)) as outbox:
        assert outbox.backlogs()["portal"].waiting
        released.notifying(outbox, events_of(LOG))
        told = [json.loads(entry.body)["data"]["id"] for entry in outbox.due("portal", 2**40, 100, (), retries=False)]
    assert sorted(told) == sorted(captures.expected_jobs(released.CAPTURE))


def test_history_corrects_what_format_1_made_of_a_routed_job_and_of_holds():
    source, held = (decode_state(json.dumps(each["fold"]), each["ad"]) for each in json.loads(MISREAD.read_bytes()))
    assert fields(as_json([derive(held).job])[0], "hold_count", "held_seconds") == (1, 95)
    assert derive(source).job.core_seconds == 19_220
    for event in history_events(captures.DATA / "faults/ran-here-then-routed-in-history/history"):
        if event.job.id == source.id:
            merge(source, event)
    assert [run.core_seconds for run in derive(source).runs] == [3600]
