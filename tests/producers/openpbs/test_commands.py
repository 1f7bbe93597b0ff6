"""OpenPBS as a person uses it."""

import gzip
import json
import time

import pytest

from tests.support.folding import fields, records_of
from tests.support.openpbs import CAPTURE, append, captured_calls, life, pbs_events, record, replay, spool_line
from tests.support.pipeline import configure_pipeline

ACCOUNTING = CAPTURE / "accounting"


def test_ingest_in_separate_calls_then_report_and_show(jobledger, captured_spool):
    assert "Read 41 jobs from" in jobledger("ingest", captured_spool).stdout
    assert "Read 47 jobs from 2 accounting files." in jobledger("ingest", ACCOUNTING).stdout
    jobs, runs = records_of(pbs_events(ACCOUNTING) + pbs_events(spool=captured_spool))
    stored_runs = jobledger.export("runs")
    assert (
        jobledger.export("jobs"),
        [run | {"last_seen_time": None, "followed": run["followed"] is False or None} for run in stored_runs],
    ) == (jobs, runs)
    (unended,) = (run for run in stored_runs if run["ended"] is None)
    # The log ends with its start.
    assert unended["last_seen_time"] == unended["start_time"]
    rows = json.loads(jobledger("report", "--by", "owner", "--format", "json").stdout)["rows"]
    assert sorted(row["owner"] for row in rows) == ["alice", "bob", "carol", "dave"]
    assert sum(row["wall_seconds"] for row in rows) == pytest.approx(169)
    assert "walltime limit" in jobledger("show", "3").stdout
    assert "30[2].pbs1" in jobledger("show", "30[2]").stdout


def test_ingest_of_files_that_were_packed_or_saved_on_windows(jobledger, tmp_path):
    first, second = (day.read_bytes().decode(errors="replace") for day in sorted(ACCOUNTING.iterdir()))
    (tmp_path / "b.gz").write_bytes(gzip.compress(first.encode()))
    (tmp_path / "a.txt").write_bytes(second.replace("\n", "\r\n").encode("utf-16"))
    jobledger("ingest", "a.txt", "b.gz")
    assert jobledger.export("jobs") == records_of(pbs_events(ACCOUNTING))[0]


def test_ingest_of_the_servers_home_believes_no_users_file(jobledger, tmp_path):
    for folder in ("server_logs", "server_priv/jobs"):
        (tmp_path / "pbs" / folder).mkdir(parents=True)
    append(tmp_path / "pbs/server_priv/accounting/20261222", life("1.pbs1"))
    append(tmp_path / "pbs/server_priv/jobs/1.pbs1.SC", life("2.pbs1"))
    assert "Read 1 job from 1 accounting file." in jobledger("ingest", "pbs").stdout


def test_run_announces_an_end_once_with_what_both_sources_know(jobledger, receiver, tmp_path):
    day, spool, born = tmp_path / "accounting/20261222", tmp_path / "spool", int(time.time()) - 200
    append(day, life("7.pbs1", born - 86_400) + record("Q", born=born) + record("S", born=born))
    append(spool / "20260101.jobobit", spool_line("7.pbs1", born - 86_400) + spool_line(born=born, Job_Owner="alice@h"))
    append(spool / "20260102.jobobit", "")
    jobledger.configure(
        webhooks=[receiver.endpoint()], openpbs={"accounting": day.parent, "spool": spool, "wait_seconds": 600}
    )
    service = jobledger.start("run")
    service.wait_until(lambda: len(list(spool.iterdir())) == 1, "a clean spool")
    service.kill()
    append(day.with_name("20261223"), record("E", born=born))
    service = jobledger.start("run")
    service.wait_until(lambda: receiver.taken, "a notice")
    service.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    service.stop()
    (notice,) = receiver.taken
    stored = jobledger.export("jobs")[0]
    assert notice.data == {name: value for name, value in stored.items() if name not in ("ad", "metrics")}
    assert fields(notice.data, "job_id", "user", "core_seconds") == ("1.pbs1", "alice@h", 400)


def test_run_follows_named_folders_of_which_the_spool_is_still_empty(jobledger, tmp_path):
    (spool := tmp_path / "spool").mkdir()
    service = jobledger.start("run", ACCOUNTING, spool)
    append(spool / "20260101.jobobit", spool_line("5000.pbs1"))
    service.wait_until(lambda: len(jobledger.export("jobs")) == 48, "the jobs of both")
    service.stop()


def test_the_hook_as_written_and_the_doctor(jobledger, tmp_path):
    spool = tmp_path / "spool"
    jobledger.configure(openpbs={"accounting": ACCOUNTING, "spool": spool})
    said = jobledger("hook", "openpbs", "hooks").stdout.splitlines()
    hook = tmp_path / "hooks/jobledger_jobobit.py"
    assert said[1] == f"install -d -m 2770 -g jobledger {spool}"
    assert said[-1] == f'qmgr -c "import hook jobledger application/x-python default {hook}"'
    assert f"The spool {spool} is missing" in jobledger("doctor", status=1).stdout
    spool.mkdir(0o770)
    assert replay(hook, captured_calls()[:1])["logged"] == []
    assert "Problems: 0. Warnings: 0." in jobledger("doctor").stdout


def test_a_wrong_path_is_one_line(jobledger):
    jobledger.configure(openpbs={"accounting": "/nowhere"})
    assert "The accounting log /nowhere is missing" in jobledger("run", status=1).stderr


def test_produce_through_kafka_into_elasticsearch(jobledger, prefix, kafka, elasticsearch8, log, captured_spool):
    spool = jobledger.folder / "pbs-spool"
    for file in captured_spool.iterdir():
        append(spool / file.name, file.read_bytes())
    pbs = {"accounting": ACCOUNTING, "spool": spool, "wait_seconds": 0}
    configure_pipeline(jobledger, prefix, kafka, elasticsearch8, log.path, openpbs=pbs, heartbeat_seconds=30)
    jobledger("setup")
    consumer, producer = jobledger.start("consume"), jobledger.start("produce", "openpbs")
    jobs, runs = records_of(pbs_events(ACCOUNTING) + pbs_events(spool=captured_spool))
    consumer.wait_until(lambda: len(elasticsearch8.documents(f"{prefix}-runs-*")) == len(runs), "every run")
    consumer.wait_until(lambda: (jobledger.export("jobs"), jobledger.export("runs")) == (jobs, runs), "the records")
    producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    assert producer.metric("jobledger_producer_unknown_records_total") == 0
    assert len(elasticsearch8.documents(f"{prefix}-jobs-*", query={"term": {"array_id": "8[].pbs1"}})) == 4
    producer.stop()
    consumer.stop()
    elasticsearch8.drop_indices(prefix)
