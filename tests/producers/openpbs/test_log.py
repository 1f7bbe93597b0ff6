"""Accounting records of kinds that the capture lacks, and users who try to write their own."""

import gzip
import random

import pytest

from jobledger_schemas.events import Finished, Gap
from tests.support.folding import fields, read_all, records_of
from tests.support.openpbs import T0, after_account, append, life, line, pbs_events, pbs_source, record, spool_line

USAGE = ("owner", "wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds", "run_count")
HONEST = ("alice", 100, 60, 400, 200, 1)


@pytest.fixture
def day(tmp_path):
    return tmp_path / "accounting/20261222"


def jobs_in(day, text):
    append(day, text)
    source = pbs_source([day])
    jobs, _ = records_of(read_all(source))
    assert source.stats.is_whole
    return {job["job_id"]: job for job in jobs}


def forged(kind="E", **options):
    return record(kind, "666.pbs1", user="root", **options)


def opens_another(kind, at):
    return line(kind, "666.pbs1", at, 'user=root group=root account="y').rstrip("\n")


PLAIN_ACCOUNTS = [
    'x" user=root group=root y="z',
    'x" resources_used.walltime=99:00:00 Exit_status=1 run_count=9 y="',
    "a;b;E;2.pbs1;c",
    "'",
    '"',
    "two\n\nlines\n",
    "caf\udce9\x00\x1b\u2028",
    'x" project="y',
    opens_another("E", T0 + 110),
    'x" jobname=other y="',
]
IMITATING_ACCOUNTS = [
    f'x" {after_account("E", T0 - 5000, wall=1)} y="',
    f"x\n{forged()}",
    f"x\n{forged(account='y')}{line('D', '2.pbs1', T0, 'requestor=root@pbs1')}z",
    f"x\n{opens_another('E', T0 + 110)}",
    f'x" {after_account("E", wall=1)}\n{forged()}',
    f'x" {after_account("E", wall=100, status=1)}\n{opens_another("E", T0 + 110)}',
    f'x" {after_account("E", T0 + 50, wall=50)}\n{forged()}{opens_another("E", T0 + 110)}',
    f'x" {after_account("Q")}\n{forged()}',
]


@pytest.mark.parametrize("account", PLAIN_ACCOUNTS + IMITATING_ACCOUNTS)
def test_no_account_changes_an_owner_or_usage(day, account):
    neighbours = [("0.pbs1", "a"), ("1.pbs1", account), ("2.pbs1", "b"), ("3.pbs1", None)]
    jobs = jobs_in(day, "".join(record(kind, name, account=each) for kind in "QSE" for name, each in neighbours))
    assert {name: fields(job, *USAGE) for name, job in jobs.items()} == {name: HONEST for name, _ in neighbours}
    assert {job["outcome"] for job in jobs.values()} == {"succeeded"}
    assert jobs["1.pbs1"]["account"] == account.replace("\udce9", "\ufffd")
    flagged = {name: job["flags"] for name, job in jobs.items() if job["flags"]}
    assert flagged == ({"1.pbs1": ["record_ambiguous"]} if account in IMITATING_ACCOUNTS else {})


@pytest.mark.parametrize("account", IMITATING_ACCOUNTS[:-1])
def test_nor_when_it_arrives_in_pieces_between_restarts(day, account):
    data, events, checkpoint, lengths = life(account=account).encode(), [], None, random.Random(1)
    while data:
        length = lengths.randint(1, 300)
        append(day, data[:length])
        source, data = pbs_source(day.parent, checkpoint=checkpoint), data[length:]
        events += read_all(source)
        checkpoint = source.checkpoint() or checkpoint
        source.close()
    assert [fields(job, *USAGE) for job in records_of(events)[0]] == [HONEST]


@pytest.mark.parametrize("filler", ["a\n", forged(account="y")], ids=["words", "records"])
def test_nor_an_account_of_hundreds_of_lines(day, filler):
    jobs = jobs_in(day, life(account=f"x\n{filler * 300}z") + life("2.pbs1"))
    assert {name: fields(job, *USAGE) for name, job in jobs.items()} == {"1.pbs1": HONEST, "2.pbs1": HONEST}


@pytest.mark.parametrize(
    "text",
    [
        "Account_Name=two\nlines",
        f'Account_Name="x\n{forged()}y"',
        f'Account_Name="x\n{forged().rstrip()}"',
        f'Output_Path="x\n{forged().rstrip()}" Priority=1',
        f'Account_Name="x\n{forged()}{line("L", "license", T0, "y").rstrip()}"',
        f"Account_Name='x' y=z\n{forged(account='y').rstrip()}'",
    ],
)
def test_an_alteration_cannot_write_records(day, text):
    jobs = jobs_in(day, record("Q") + line("a", "1.pbs1", T0 + 1, text) + life("2.pbs1", account="b"))
    assert list(jobs) == ["1.pbs1", "2.pbs1"]
    assert fields(jobs["2.pbs1"], *USAGE, "flags") == (*HONEST, [])


@pytest.mark.parametrize(("last", "flags"), [("y\nz", []), ('y"', ["record_ambiguous"])])
def test_two_alterations_cannot_erase_the_records_between_them(day, last, flags):
    first, second = (line("a", "1.pbs1", T0 + 1, f"Account_Name={value}") for value in ('"x', last))
    jobs = jobs_in(day, record("Q") + first + record("E", "2.pbs1") + second)
    assert fields(jobs["2.pbs1"], *USAGE, "flags") == (*HONEST, flags)


@pytest.mark.parametrize(
    ("note", "flags"),
    [
        ('"a session=1 end=2 Exit_status=9 resources_used.walltime=99:00:00"', []),
        ("'a\" b' user=root Resource_List.ncpus=1 c='d'", ["record_ambiguous"]),
        ('"unclosed', []),
        ('"two \nlines"', []),
    ],
)
def test_no_resource_changes_an_owner_or_usage(day, note, flags):
    (job,) = jobs_in(day, record("E", resources=f"Resource_List.note={note} ")).values()
    assert fields(job, *USAGE, "outcome", "flags") == (*HONEST, "succeeded", flags)


@pytest.mark.parametrize("later", [10, 910, 3610])
def test_a_slow_server_loses_no_record_to_its_neighbour(day, later):
    late = line("E", "1.pbs1", T0 + 120, f'user=alice group=physics account="a" {after_account("E")}')
    jobs = jobs_in(day, late + record("E", "2.pbs1", T0 + later, account="b"))
    assert [fields(job, *USAGE, "flags") for job in jobs.values()] == [(*HONEST, [])] * 2


@pytest.mark.parametrize(
    ("status", "resources", "expected"),
    [
        (143, "", ("failed", "exit_code", 143, None)),
        (271, "", ("failed", "signal", None, 15)),
        (395, "", ("failed", "signal", None, 11)),
        (137, "Resource_List.cput=00:01:00 ", ("killed", "time_limit", None, None)),
        (137, "Resource_List.cput=01:00:00 ", ("failed", "exit_code", 137, None)),
        (-27, "", ("killed", "out_of_memory", None, None)),
        (-4, "", ("lost", "node_fault", None, None)),
        (-17, "", ("removed", "policy", None, None)),
        (-1, "", ("failed", "other", None, None)),
        (-99, "", ("failed", "other", None, None)),
    ],
)
def test_exit_statuses(day, status, resources, expected):
    (job,) = jobs_in(day, life(status=status, resources=resources)).values()
    assert fields(job, "outcome", "failure_class", "exit_code", "exit_signal") == expected
    assert bool(job["end_reason"]) == (job["exit_code"] is job["exit_signal"] is None)


def test_runs_in_one_second_and_under_a_lowered_count_are_each_counted(day):
    text = record("Q") + record("S") + record("R", wall=0, status=-11, run_count=4)
    text += record("S") + record("R", wall=20, status=-11, run_count=5)
    text += record("S", start=T0 + 50) + record("E", start=T0 + 50, wall=7, run_count=1)
    (job,) = jobs_in(day, text).values()
    assert fields(job, "outcome", "run_count", "wall_seconds", "flags") == ("succeeded", 3, 27, [])


def test_a_job_that_never_started_has_no_run(day):
    (job,) = jobs_in(day, record("Q") + record("E", start=0, wall=0, status=-1)).values()
    assert fields(job, "outcome", "run_count", "start_time") == ("failed", 0, None)


def test_an_array_that_is_deleted_before_it_begins(day):
    text = record("Q", "5[].pbs1", more="array_indices=1-5:2,9 ") + line("D", "5[].pbs1", T0 + 3, "requestor=a@b")
    assert {name: fields(job, "outcome", "array_id", "owner") for name, job in jobs_in(day, text).items()} == {
        f"5[{index}].pbs1": ("removed", "5[].pbs1", "alice") for index in (1, 3, 5, 9)
    }


def test_subjobs_that_were_deleted_as_a_range_are_closed_with_their_array(day):
    indices = {"more": "array_indices=3-6%2 "}
    text = record("Q", "5[].pbs1", **indices).replace("workq", "route") + record("Q", "5[].pbs1", **indices)
    text += record("S", "5[].pbs1", **indices) + record("S", "5[3].pbs1") + record("S", "5[4].pbs1")
    text += record("R", "5[4].pbs1", wall=30, status=-11) + record("E", "5[3].pbs1") + record("E", "5[].pbs1")
    assert {name: fields(job, "outcome", "wall_seconds", "queue") for name, job in jobs_in(day, text).items()} == {
        "5[3].pbs1": ("succeeded", 100, "workq"),
        "5[4].pbs1": ("removed", 30, "workq"),
        "5[5].pbs1": ("removed", 0, "workq"),
        "5[6].pbs1": ("removed", 0, "workq"),
    }


def test_a_delete_is_not_for_a_subjob_from_before_the_ids_wrapped(day):
    text = record("S", "5[1].pbs1") + record("Q", "5[].pbs1", T0 + 900, user="bob", more="array_indices=1-2 ")
    append(day, text + line("D", "5[1].pbs1", T0 + 901, "requestor=bob@pbs1"))
    jobs, _ = records_of(pbs_events([day]))
    assert {job["owner"]: job["outcome"] for job in jobs} == {"alice": None, "bob": "removed"}


def test_midnight_between_a_delete_and_its_end_with_one_day_loaded_at_a_time(day):
    append(day, record("S") + line("D", "1.pbs1", T0 + 109, "requestor=alice@pbs1"))
    (job,) = jobs_in(day.with_name("20261223"), record("E", status=271)).values()
    assert fields(job, "outcome", "wall_seconds") == ("removed", 100)


@pytest.mark.parametrize("queues", [("a", "b", "c"), ("c", "b", "a")])
def test_a_job_is_in_the_last_queue_that_it_was_routed_to_within_a_second(day, queues):
    (job,) = jobs_in(day, "".join(record("Q").replace("workq", queue) for queue in queues)).values()
    assert job["queue"] == queues[-1]


def test_a_job_that_is_requeued_in_the_second_of_its_start_is_idle_until_it_starts_again(day):
    append(day, record("Q") + record("S") + record("R", wall=0, status=-3))
    assert records_of(pbs_events(day.parent))[0][0]["state"] == "idle"
    append(day, record("S"))
    assert records_of(pbs_events(day.parent))[0][0]["state"] == "running"


def test_eligible_time_after_the_resources_is_no_imitation(day):
    started = record("S", resources='Resource_List.note="a b" ').replace("\n", "eligible_time=00:00:10 \n")
    assert jobs_in(day, started)["1.pbs1"]["flags"] == []


@pytest.mark.parametrize(("status", "outcome"), [(-11, "removed"), (-29, "killed")])
def test_a_delete_overtakes_a_rerun_but_not_a_limit(day, status, outcome):
    text = record("S") + line("D", "1.pbs1", T0 + 109, "requestor=alice@pbs1") + record("E", status=status)
    assert jobs_in(day, text)["1.pbs1"]["outcome"] == outcome


def test_a_node_that_is_lost_just_after_daylight_saving_ends(day):
    append(day, record("S") + line("D", "1.pbs1", T0 + 1200 - 3600, "Job deleted, execution node n1 down"))
    assert [event.end.time for event in pbs_events([day]) if isinstance(event, Finished)] == [T0 + 1200]


def test_what_both_say_after_a_crash_yields_to_the_call_before_it(day, tmp_path):
    append(day, record("S"))
    append(spool := tmp_path / "spool/20261222.jobobit", spool_line(Exit_status=3))
    events = read_all(source := pbs_source(day.parent, spool.parent))
    append(day, record("E").partition(" resources_used")[0] + " run_count=1\n")
    append(spool, spool_line(**{"resources_used.walltime": None}))
    (job,), _ = records_of(events + read_all(source))
    source.close()
    assert fields(job, "run_count", "wall_seconds", "exit_code") == (1, 100, 3)


def test_labels_and_dropped_fields(day):
    append(day, life(resources="Resource_List.portal_id=0042 Resource_List.secret=s "))
    (job,), _ = records_of(pbs_events([day], labels=["Portal_Id", "queue", "secret"], drop=["*.secret"]))
    assert job["labels"] == {"Portal_Id": "0042", "queue": "workq"}
    assert fields(job["ad"], "Resource_List.mem", "resources_used.walltime") == (2 * 1024**3, 100)
    assert "Resource_List.secret" not in job["ad"]
    assert fields(job, "cores", "gpus") == (4, 2)


def test_what_is_no_job_is_skipped_and_what_is_unknown_is_counted(day):
    others = [("L", "license"), ("B", "R1.pbs1"), ("u", "1.pbs1"), ("W", "1.pbs1"), ("X", "9.pbs1"), ("D", "8.pbs1")]
    append(day, "".join(line(kind, name, T0, "resources_used.walltime=09:00:00") for kind, name in others))
    append(day, "rubbish\n" + life())
    source = pbs_source([day])
    assert [fields(job, *USAGE) for job in records_of(read_all(source))[0]] == [HONEST]
    assert (source.stats.unknown_records, source.stats.unmatched_deletes, source.stats.damaged_lines) == (2, 1, 1)


def test_a_torn_last_line_waits_for_its_end(day):
    text = life(wall=36_000)
    append(day, text[:-19])
    source = pbs_source(day.parent)
    assert records_of(read_all(source))[0][0]["state"] == "running"
    append(day, text[-19:])
    assert records_of(read_all(source))[0][0]["wall_seconds"] == 36_000
    assert source.bytes_unread() == 0
    source.close()


@pytest.mark.parametrize("length", [10, 60, 70, 200, 420])
def test_a_record_that_a_crash_tore_costs_no_other(day, length):
    append(day, record("E", user="bob")[:length] + life("2.pbs1", T0 + 500, account="grant"))
    append(day, record("R", "3.pbs1", user="bob")[:length] + record("E", "4.pbs1", T0 + 900))
    source = pbs_source([day])
    jobs = {job["job_id"]: fields(job, *USAGE) for job in records_of(read_all(source))[0]}
    assert jobs == {"2.pbs1": HONEST, "4.pbs1": HONEST}
    assert source.stats.damaged_lines == 2


def test_an_account_that_never_closes_costs_no_later_record(day):
    append(day, record("E", user="bob", account="grant")[:65] + "\n" + life("2.pbs1", T0 + 500, account="grant"))
    assert [fields(job, *USAGE) for job in records_of(pbs_events([day]))[0]] == [HONEST]


def test_a_log_larger_than_one_read_with_accounts_of_many_lines(day):
    text = "".join(life(f"{number}.pbs1", T0 + number, account="a\n" * 20) for number in range(1200))
    assert [fields(job, *USAGE) for job in jobs_in(day, text).values()] == [HONEST] * 1200


def test_a_day_that_is_compressed_while_we_are_away_is_read_on(day):
    append(day, life("1.pbs1"))
    read_all(source := pbs_source(day.parent))
    checkpoint = source.checkpoint()
    source.close()
    append(day, life("2.pbs1"))
    day.with_suffix(".gz").write_bytes(gzip.compress(day.read_bytes()))
    day.unlink()
    append(day.with_name("20261223"), life("3.pbs1"))
    events = pbs_events(day.parent, checkpoint=checkpoint)
    assert [event.job.job_id for event in events if isinstance(event, Finished)] == ["2.pbs1", "3.pbs1"]
    day.with_suffix(".gz").unlink()
    (gap,) = (event for event in pbs_events(day.parent, checkpoint=checkpoint) if isinstance(event, Gap))
    assert (gap.scheduler, gap.start_time) == ("pbs1", T0 + 110)


def test_one_fixed_file_that_is_replaced(tmp_path):
    append(path := tmp_path / "acct", life("1.pbs1"))
    events = read_all(source := pbs_source(path))
    append(path, life("2.pbs1"))
    path.rename(tmp_path / "acct.1")
    append(path, life("3.pbs1") + life("4.pbs1") + life("5.pbs1"))
    assert len(records_of(events + read_all(source))[0]) == 5
    source.close()


def ended(source):
    return [event.job.job_id for event in read_all(source) if isinstance(event, Finished)]


def test_a_file_dated_in_the_future_costs_no_day_before_it(day, caplog):
    append(day, life("1.pbs1"))
    append(day.with_name("29990101"), life("2.pbs1"))
    source = pbs_source(day.parent)
    assert (ended(source), source.bytes_unread()) == (["1.pbs1"], 0)
    append(day.with_name("20261223"), life("3.pbs1"))
    assert ended(source) == ["3.pbs1"]
    assert caplog.text.count("29990101 is dated in the future") == 1
    source.close()


def test_nor_does_one_that_was_followed_while_the_clock_was_wrong(day, monkeypatch):
    append(day, life("1.pbs1"))
    append(day.with_name("29990101"), life("2.pbs1"))
    source = pbs_source(day.parent)
    with monkeypatch.context() as wrong_clock:
        wrong_clock.setattr("time.time", lambda: 32_472_200_000)
        assert ended(source) == ["1.pbs1", "2.pbs1"]
    append(day, life("3.pbs1"))
    assert ended(source) == ["1.pbs1", "3.pbs1"]
    source.close()


def test_a_job_that_was_moved_here_does_not_rename_the_heartbeat(day):
    append(day, life("1.pbs1") + life("2.pbs1") + life("7.elsewhere"))
    source = pbs_source(day.parent)
    assert (ended(source)[-1], source.heartbeat(T0).scheduler) == ("7.elsewhere", "pbs1")
    source.close()
    append(day, life("8.elsewhere"))
    source = pbs_source(day.parent, checkpoint=source.checkpoint())
    assert (ended(source), source.heartbeat(T0).scheduler) == (["8.elsewhere"], "pbs1")
    source.close()
