"""Wherever a read stops, and whether or not the process survives it, the records come out the same."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobledger_producers.source import CheckpointError, DamagedCheckpointError
from jobledger_schemas.events import Finished, Submitted
from tests.support import captures
from tests.support.folding import events_of, fields, read_all, records_of, source_of
from tests.support.queue_logs import T0, QueueLog, iso, job_id, text

LIVES_ON, RESTARTS, CRASHES, FORGETS = "lives on", "restarts", "crashes before saving", "loses its checkpoint"


class GrowingLog:
    """A capture written out again up to any byte, with its compactions where they were."""

    def __init__(self, folder, name):
        self.path = Path(folder, "job_queue.log")
        self._generations = captures.generations(name)
        self._current = self._written = 0
        self.size = sum(len(data) for _, data in self._generations)
        self.path.touch()

    def grow_to(self, total):
        while True:
            name, data = self._generations[self._current]
            wanted = total - sum(len(earlier) for _, earlier in self._generations[: self._current])
            with self.path.open("ab") as file:
                self._written += file.write(data[self._written : wanted])
            if wanted <= len(data):
                return
            self.path.rename(self.path.with_name(name))
            self.path.touch()
            self._current, self._written = self._current + 1, 0


@cache
def undisturbed(name):
    return records_of(events_of(captures.queue_log(name)))


def read_with_stops(folder, name, stops):
    log, checkpoint, events = GrowingLog(folder, name), None, []
    source = source_of(log.path)
    for cut, fate in [*sorted(stops), (log.size, RESTARTS)]:
        log.grow_to(cut)
        events += read_all(source)
        if fate != CRASHES:
            checkpoint = None if fate == FORGETS else source.checkpoint() or checkpoint
            captures.assert_no_canary(checkpoint or b"")
        if fate != LIVES_ON:
            source.close()
            source = source_of(log.path, checkpoint)
    return events


@pytest.mark.parametrize("name", captures.NAMES)
@settings(max_examples=15)
@given(st.randoms(use_true_random=True), st.integers(1, 10))
def test_cutting_the_log_at_any_byte_and_resuming_gives_the_same_records(name, random, count):
    size = sum(len(data) for _, data in captures.generations(name))
    stops = [
        (random.randrange(size), random.choice((LIVES_ON, RESTARTS, RESTARTS, CRASHES, FORGETS))) for _ in range(count)
    ]
    with tempfile.TemporaryDirectory() as folder:
        assert records_of(read_with_stops(folder, name, stops)) == undisturbed(name)


@pytest.mark.parametrize("name", captures.NAMES)
def test_a_read_after_every_line_gives_the_same_records(name, tmp_path):
    whole = b"".join(data for _, data in captures.generations(name))
    stops = [(index + 1, LIVES_ON) for index, byte in enumerate(whole) if byte == ord("\n")]
    assert records_of(read_with_stops(tmp_path, name, stops)) == undisturbed(name)


def test_a_restart_at_every_byte_of_a_job_and_a_compaction_gives_the_same_records(log, tmp_path):
    job = log.submit(1)
    log.start(job, 10)
    log.compact()
    log.complete(job, 110)
    wanted = log.records()
    old, new = Path(f"{log.path}.1").read_bytes(), log.path.read_bytes()
    copy = QueueLog(tmp_path / "copy").path
    for cut in range(len(old + new)):
        Path(f"{copy}.1").write_bytes(old if cut > len(old) else b"")
        copy.write_bytes(old[:cut] if cut <= len(old) else new[: cut - len(old)])
        events = read_all(source := source_of(copy))
        source.close()
        shutil.copytree(log.path.parent, copy.parent, dirs_exist_ok=True)
        events += read_all(resumed := source_of(copy, source.checkpoint()))
        resumed.close()
        assert records_of(events) == wanted, cut


def test_a_restart_sends_nothing_again(log):
    log.run_through(1)
    done = log.submit(2)
    log.start(done, 5)
    log.complete(done, 9, leave=False)
    running = log.submit(3)
    log.start(running, 10)
    read_all(source := source_of(log.path))
    log.compact()
    log.set("0.0", NextClusterNum=4)
    assert read_all(source_of(log.path, source.checkpoint())) == []


def test_a_job_that_stays_in_the_queue_is_finished_once_and_keeps_its_end(log):
    source, job = source_of(log.path), log.submit(1)
    log.start(job, 10)
    log.complete(job, 110, leave=False)
    events = read_all(source)
    assert fields(records_of(events)[0][0], "state", "outcome", "end_time") == ("finished", "succeeded", iso(110))
    log.compact()
    log.status(job, 3, 200_000)
    log.destroy(job)
    events += read_all(source)
    (record,), _ = records_of(events)
    assert fields(record, "outcome", "exit_code", "end_time") == ("succeeded", 0, iso(110))
    assert record["ad"]["JobStatus"] == 3
    assert sum(isinstance(event, Finished) for event in events) == 1


def test_the_end_of_a_rotated_file_is_read_even_after_it_is_deleted(log):
    source = source_of(log.path)
    events = read_all(source)
    log.run_through(1)
    log.compact(keep=False)
    log.run_through(2)
    jobs, _ = records_of(events + read_all(source))
    assert [fields(job, "outcome", "wall_seconds", "flags") for job in jobs] == [("succeeded", 100, [])] * 2
    assert source.stats.gaps == 0


def test_a_log_replaced_by_a_longer_copy_is_followed(log, tmp_path):
    source = source_of(log.path)
    log.run_through(1)
    read_all(source)
    shutil.copy(log.path, tmp_path / "copy").replace(log.path)
    log.run_through(2)
    assert {event.job.job_id for event in read_all(source)} == {"2.0"}


@pytest.mark.parametrize("copy_kept", [True, False])
def test_a_log_overwritten_in_place_by_the_next_generation_hides_nothing(log, copy_kept):
    source = source_of(log.path)
    log.submit(1)
    events = read_all(source)
    log.run_through(2)
    if copy_kept:
        shutil.copy(log.path, f"{log.path}.1")
    with log.path.open("r+b") as same_inode:
        log.compact(keep=False)
        log.run_through(3)
        same_inode.truncate(same_inode.write(log.path.read_bytes()))
    jobs, _ = records_of(events + read_all(source))
    wanted = (["1.0", "2.0", "3.0"], 0) if copy_kept else (["1.0", "3.0"], 1)
    assert ([job["job_id"] for job in jobs], source.stats.gaps) == wanted


def test_ids_and_dag_links_outlive_a_compaction_and_a_restart(log):
    dag = log.submit(1, JobUniverse=7, Cmd=text("/usr/bin/condor_dagman"))
    node = log.submit(2, DAGManJobId=1, DAGNodeName=text("A"))
    log.set(node, GlobalJobId=text("other#2.0#5"))
    log.status(dag, 3, 5)
    log.destroy(dag)
    source = source_of(log.path)
    read_all(source)
    log.compact(keep=False)
    read_all(source)
    log.start(node, 10)
    log.complete(node, 20)
    resumed = source_of(log.path, source.checkpoint())
    (job,), _ = records_of(read_all(resumed))
    assert (job["id"], job["dag"]["parent"], resumed.stats.gaps) == (job_id(node), job_id(dag), 0)


def test_over_a_gap_missed_runs_are_reconstructed_and_missed_ends_are_unknown(log):
    reruns, vanishes = log.submit(1, RequestCpus=2), log.submit(2)
    log.start(reruns, 0)
    log.use_cpu(reruns, 50)
    log.evict(reruns, 100)
    log.start(vanishes, 0)
    source = source_of(log.path)
    events = read_all(source)
    for start in (200, 400):
        log.start(reruns, start)
        log.use_cpu(reruns, 30)
        log.evict(reruns, start + 60)
    log.complete(vanishes, 500)
    log.start(reruns, 600)
    log.compact(keep=False)
    log.use_cpu(reruns, 7)
    log.complete(reruns, 610)
    resumed = source_of(log.path, source.checkpoint())
    (rerun, vanished), runs = records_of(events + read_all(resumed))

    assert resumed.stats.gaps == 1
    assert fields(rerun, "run_count", "wall_seconds", "cpu_seconds", "core_seconds") == (4, 230, 117, 460)
    (missed,) = (run for run in runs if run["reconstructed"])
    assert fields(missed, "number", "run_count", "start_time", "end_time", "wall_seconds") == (
        2,
        2,
        iso(100),
        iso(600),
        120,
    )
    assert fields(vanished, "state", "outcome", "end_time", "wall_seconds") == ("finished", "unknown", None, None)
    assert "end_not_seen" in vanished["flags"]


def test_a_run_whose_end_fell_in_a_gap_gets_the_time_that_the_schedd_credited(log):
    job = log.submit(1)
    log.start(job, 0)
    source = source_of(log.path)
    events = read_all(source)
    log.evict(job, 100)
    log.start(job, 500)
    log.complete(job, 510, leave=False)
    log.compact(keep=False)
    (record,), runs = records_of(events + read_all(source_of(log.path, source.checkpoint())))
    assert [fields(run, "ended", "wall_seconds") for run in runs] == [("unknown", 100), ("exited", 10)]
    assert "wall_estimated" in record["flags"]


def test_a_first_start_on_a_busy_schedd_takes_up_every_job_and_calls_none_of_it_observed(log):
    dag = log.submit(9, JobUniverse=7, Cmd=text("condor_dagman"))
    idle = log.submit(1, DAGManJobId=9, DAGNodeName=text("A"))
    held, running, done = log.submit(2), log.submit(3), log.submit(4)
    log.status(held, 5, 3, NumHolds=1, HoldReasonCode=1, HoldReason=text("by hand"))
    log.start(running, 10)
    log.start(done, 10)
    log.complete(done, 30, code=2, leave=False)
    log.compact(keep=False)
    events = events_of(log.path)
    jobs = {job["job_id"]: job for job in records_of(events)[0]}
    assert not any(event.observed for event in events)
    assert [jobs[each]["state"] for each in (idle, held, running, done)] == ["idle", "held", "running", "finished"]
    assert fields(jobs[held], "hold_count", "hold_reason") == (1, "by hand")
    assert fields(jobs[done], "outcome", "exit_code", "wall_seconds", "end_time") == ("failed", 2, 20, iso(30))
    assert jobs[idle]["dag"]["root"] == job_id(dag)


@pytest.mark.parametrize("first", range(2, 17))
def test_reading_from_a_later_snapshot_as_well_counts_nothing_twice(first, tmp_path):
    for name, data in captures.generations("compaction")[first - 1 :]:
        (tmp_path / name).write_bytes(data)
    late = events_of(tmp_path / "job_queue.log")
    jobs, runs = records_of(late + events_of(captures.queue_log("compaction")))
    captures.assert_as_expected(jobs, runs, "compaction")
    whole = {job["id"]: job for job in undisturbed("compaction")[0]}
    for job in records_of(late)[0]:
        figures = ("outcome", "run_count", "hold_count", "wall_seconds", "start_time", "end_time")
        assert fields(job, *figures) == fields(whole[job["id"]], *figures)


def test_a_queue_that_starts_again_reuses_numbers_for_other_jobs(log):
    log.start(log.submit(1), 0)
    source = source_of(log.path)
    events = read_all(source)
    log.path.unlink()
    QueueLog(log.path.parent, birth=T0 + 50).submit(1, at=60, owner="bob")
    jobs, _ = records_of(events + read_all(source))
    assert [fields(job, "owner", "state", "outcome") for job in jobs] == [
        ("alice", "finished", "unknown"),
        ("bob", "idle", None),
    ]


def test_after_a_power_cut_a_job_that_the_schedd_finishes_again_is_charged_once(log):
    job = log.submit(1)
    log.start(job, 0)
    synced = log.path.read_bytes()
    log.append("105 ", f"103 {job} ExitCode 0", f"103 {job} JobStatus 4", f"103 {job} EnteredCurrentStatus {T0 + 100}")
    log.append(f"103 {job} LastRemoteWallClockTime 100.0", f"104 {job} ShadowBday", f"102 {job}", "106 ")
    source = source_of(log.path)
    events = read_all(source)
    log.path.write_bytes(synced)
    log.compact()
    log.start_shadow(job, 130)
    log.complete(job, 130)
    (record,), runs = records_of(events + read_all(source_of(log.path, source.checkpoint())))
    assert fields(record, "outcome", "run_count", "wall_seconds") == ("succeeded", 1, 130)
    assert len(runs) == 1


def test_no_checkpoint_is_offered_part_way_through_a_large_transaction(log):
    source = source_of(log.path)
    log.submit(1, procs=2500)
    sent = 0
    for batch in iter(source.read, None):
        assert len(batch) <= 1000
        sent += sum(isinstance(event, Submitted) for event in batch)
        assert source.checkpoint() is None or sent == 2500
    assert sent == 2500


def test_checkpoints_that_must_not_be_used(log, tmp_path):
    log.submit(1)
    read_all(source := source_of(log.path))
    checkpoint = source.checkpoint()
    with pytest.raises(DamagedCheckpointError):
        source_of(log.path, checkpoint[:-9])
    with pytest.raises(CheckpointError, match="format 99"):
        source_of(log.path, checkpoint.replace(b'"version":4', b'"version":99'))
    with pytest.raises(CheckpointError, match="another schedd"):
        source_of(QueueLog(tmp_path / "other", birth=5).path, checkpoint)
    moved = shutil.copytree(log.path.parent, tmp_path / "moved")
    assert read_all(source_of(moved / "job_queue.log", checkpoint)) == []
