"""The benchmarks' load is only worth measuring if it is the same each time, and reads as real logs do."""

from benchmarks import load
from tests.support.folding import events_of, fields, history_events, read_all, records_of, source_of

JOBS = 200


def test_a_seed_gives_the_same_log_each_time():
    first, again, other = (list(load.job_lives(30, seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_every_job_arrives_from_the_log_and_from_history(tmp_path):
    load.write_queue_log(log := tmp_path / "job_queue.log", JOBS)
    load.write_history(history := tmp_path / "history", JOBS)
    ids = sorted(job_id for _, ended in load.job_lives(JOBS) for job_id in ended)
    (followed, _), (past, _) = records_of(events_of(log)), records_of(history_events(history))
    assert len(ids) == JOBS
    assert [job["id"] for job in followed] == ids
    compared = ("id", "outcome", "owner", "end_time", "wall_seconds", "run_count", "hold_count", "dag")
    assert [fields(job, *compared) for job in followed] == [fields(job, *compared) for job in past]
    assert min(len(job["ad"]) for job in past) >= 120
    assert {job["outcome"] for job in past} == {"succeeded", "failed", "removed"}
    assert any(job["run_count"] > 1 for job in past)
    assert any(job["hold_count"] for job in past)
    assert any(job["dag"] and job["dag"]["root"] for job in past)


def test_a_standing_queue_has_the_jobs_asked_for(tmp_path):
    load.write_standing_queue(log := tmp_path / "job_queue.log", queued=50, running=10, clusters=3)
    jobs, _ = records_of(read_all(source := source_of(log)))
    source.close()
    assert sorted(job["state"] for job in jobs) == ["idle"] * 40 + ["running"] * 10
    assert len({job["job_id"].partition(".")[0] for job in jobs}) == 3
