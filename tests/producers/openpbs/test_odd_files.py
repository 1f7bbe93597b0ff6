"""Ids in several spellings, edits between runs, and files that are cut, compressed or far too large."""

import gzip
import random
from itertools import permutations

import pytest

from jobledger_schemas.events import RunEnded, RunStarted
from tests.support.folding import fields, read_all, records_of
from tests.support.openpbs import T0, append, life, line, pbs_events, pbs_source, read_apart, record, spool_line

MEGABYTE = 1024**2


@pytest.mark.parametrize("ids", list(permutations(("6", "6.pbs1", "6.pbs1.example.org"))))
def test_one_job_under_three_ids(tmp_path, ids):
    text = record("S", ids[0]) + line("D", ids[1], T0 + 109, "requestor=a@b") + record("E", ids[1], status=271)
    (job,), _ = records_of(*read_apart(tmp_path, [text + record("E", ids[2], status=271)]))
    assert fields(job, "job_id", "outcome", "core_seconds") == ("6.pbs1.example.org", "removed", 400)
    for name, job_id in zip("abc", ids, strict=True):
        append(tmp_path / name, life(job_id))
    (job,), _ = records_of(pbs_events([tmp_path / name for name in "abc"]))
    assert fields(job, "job_id", "core_seconds") == ("6.pbs1.example.org", 400)


def test_a_running_job_keeps_its_id_over_a_restart(tmp_path):
    append(day := tmp_path / "accounting/20261222", record("S", "6.pbs1"))
    events = read_all(source := pbs_source(day.parent))
    source.close()
    append(day, record("E", "6"))
    jobs, _ = records_of(events + pbs_events(day.parent, checkpoint=source.checkpoint()))
    assert [fields(job, "job_id", "state") for job in jobs] == [("6.pbs1", "finished")]


def test_one_number_of_another_server_owner_or_time_is_another_job(tmp_path):
    text = life("6.pbs1") + life("6.pbs10") + life("6", user="bob") + life("6", T0 + 1)
    assert len(records_of(*read_apart(tmp_path, [text]))[0]) == 4


def test_the_first_event_of_each_run_has_the_account_that_it_began_under(tmp_path):
    text = record("S", account="a") + record("R", account="b", status=-11)
    text += record("S", account="c", start=T0 + 200) + record("R", account="c", start=T0 + 200, status=-11)
    text += record("S", account="d", start=T0 + 400) + record("E", account="e", start=T0 + 400)
    (events,) = read_apart(tmp_path, [text])
    of_runs = [event for event in events if isinstance(event, RunStarted | RunEnded)]
    accounts = {event.run.start_time: event.job.account for event in reversed(of_runs)}
    assert accounts == {T0 + 10: "a", T0 + 200: "c", T0 + 400: "d"}


def test_an_account_that_is_unset(tmp_path):
    text = record("Q", account="a") + line("a", "1.pbs1", T0 + 1, "Account_Name=UNSET")
    assert records_of(*read_apart(tmp_path, [text]))[0][0]["account"] is None


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("of_hook", [False, True])
@pytest.mark.parametrize(("unit", "megabytes"), [(b"x", 40), (b"x\n", 8)], ids=["one line", "many lines"])
def test_bulk_costs_no_job(tmp_path, caplog, compress, of_hook, unit, megabytes):
    first, second = ((spool_line if of_hook else life)(f"{number}.pbs1").encode() for number in (1, 2))
    append(path := tmp_path / "file", compress(first + unit * (megabytes * MEGABYTE // len(unit)) + b"\n" + second))
    source = pbs_source(spool=[path]) if of_hook else pbs_source([path])
    assert [job["wall_seconds"] for job in records_of(read_all(source))[0]] == [100, 100]
    assert not source.stats.is_whole
    assert caplog.text.count("has a line of more than 16 MB") == (unit == b"x")


def test_a_compression_bomb_is_refused_and_the_next_day_is_read(tmp_path, caplog):
    append(tmp_path / "20261222.gz", gzip.compress(life().encode()))
    append(tmp_path / "20261222.gz", gzip.compress((b"x" * 1023 + b"\n") * 1024) * 5000)
    append(tmp_path / "20261223", life("2.pbs1"))
    source = pbs_source(sorted(tmp_path.iterdir()))
    assert len(records_of(read_all(source))[0]) == 2
    assert source.stats.failed_files == 1
    assert "unpacks to more than 200 times its size" in caplog.text


def test_a_compressed_day_of_the_spool_is_followed(tmp_path):
    append(tmp_path / "20261222.jobobit.gz", gzip.compress(spool_line().encode()))
    append(tmp_path / "20261223.jobobit", spool_line("2.pbs1"))
    assert len(records_of(pbs_events(spool=tmp_path))[0]) == 2


def test_a_cut_anywhere_in_the_first_record_costs_only_that(tmp_path):
    first = record("E", account="a b", resources=f"Resource_List.note={'x' * 9000} ")
    cuts = [*range(1, 120, 7), *random.Random(1).sample(range(120, len(first)), 10)]
    for events in read_apart(tmp_path, [first[cut:] + life("2.pbs1", account="c") for cut in cuts]):
        assert [fields(job, "job_id", "account", "flags") for job in records_of(events)[0]] == [("2.pbs1", "c", [])]


@pytest.mark.parametrize(
    ("text", "state"), [(life()[:-1], "finished"), (life()[:-15], "running"), (spool_line()[:-1], "finished")]
)
def test_a_last_line_without_its_newline_counts_only_if_it_is_whole(tmp_path, text, state):
    assert [job["state"] for job in records_of(*read_apart(tmp_path, [text]))[0]] == [state]


def test_a_record_with_too_many_fields_keeps_its_owner_and_usage(tmp_path):
    text = record("E", resources="".join(f"Resource_List.r{index}=1 " for index in range(30_000)))
    (job,), _ = records_of(*read_apart(tmp_path, [text]))
    assert fields(job, "owner", "core_seconds", "flags") == ("alice", 400, ["ad_truncated", "record_ambiguous"])
