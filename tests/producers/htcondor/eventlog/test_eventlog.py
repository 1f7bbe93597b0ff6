"""Job event logs, from files to records."""

import os
import pwd
import random
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import msgspec
import pytest

from jobledger_producers.htcondor.eventlog.files import current_log_of, may_be_event_log
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import CheckpointError, DamagedCheckpointError
from jobledger_runtime.errors import InputError
from tests.support.captures import DATA, NAMES, assert_no_canary, expected_jobs
from tests.support.folding import fields, read_all, records_of

LOGS = DATA / "eventlogs"
RERUNS = (LOGS / "reruns.log").read_bytes()
SUBMIT = "Job submitted from host: <10.0.0.1:9618?alias=ap.example.org>"
EXECUTE = "Job executing on host: <10.0.0.2:9618>"
USAGE = "\t\tUsr 0 00:00:07, Sys 0 00:00:01  -  {} Usage\n"
RUN_USAGE = USAGE.format("Run Remote") + USAGE.format("Run Local")
TERMINATED = f"Job terminated.\n\t(1) Normal termination (return value 0)\n{RUN_USAGE}" + RUN_USAGE.replace(
    "Run", "Total"
).rstrip("\n")


@pytest.fixture(autouse=True)
def zone():
    with pytest.MonkeyPatch.context() as patch:

        def use(name):
            patch.setenv("TZ", name)
            time.tzset()

        use("UTC")
        yield use
    time.tzset()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "my.log"


def source_of(path, checkpoint=None, *, name=None, labels=(), **attributes):
    source = EventLogSource(path, name, labels, AttributeSettings(**attributes))
    if checkpoint:
        source.restore(checkpoint)
    return closing(source)


def events_of(path, **settings):
    with source_of(path, **settings) as source:
        events = read_all(source)
        assert source.stats.is_whole
        return events


def event(kind, when, text, cluster=1):
    when = f"2024-05-06 07:00:{when:02}" if isinstance(when, int) else when
    return f"{kind:03} ({cluster:03}.000.000) {when} {text}\n...\n"


def job_of(log, *events, **settings):
    log.write_text("".join(events))
    (job,), runs = records_of(events_of(log, **settings))
    return job, runs


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def parts_of(data, count):
    events = [each + b"...\n" for each in data.split(b"...\n")[:-1]]
    size = -(-len(events) // count)
    return [b"".join(events[start : start + size]) for start in range(0, len(events), size)]


def whole():
    return records_of(events_of(LOGS / "reruns.log"))


def told(run):
    figure = run["exit_signal"] or run["exit_code"]
    words = {"exited": f"exit:{figure}", "signalled": f"signal:{figure}", "evicted": "vacated"}
    return words.get(run["ended"], run["ended"])


@pytest.mark.parametrize("name", NAMES)
def test_captures_give_what_their_jobs_did(name):
    jobs, runs = records_of(events_of(LOGS / f"{name}.log"))
    expected = {job["job_id"]: job for job in expected_jobs(name).values()}
    assert sorted(job["job_id"] for job in jobs) == sorted(expected)
    differ = {"exit:7+held": "exit:None", "held_before_exec": "not_started", "shadow_killed": "lost"}
    for job in jobs:
        wanted = expected[job["job_id"]]
        failed = wanted["exit_code"] or wanted["exit_signal"]
        outcome = "removed" if not wanted["completed"] else "failed" if failed else "succeeded"
        assert fields(job, "outcome", "exit_code", "exit_signal", "owner", "scheduler") == (
            *(outcome, wanted["exit_code"], wanted["exit_signal"]),
            *(None, "localhost"),
        )
        assert (job["dag"] or {}).get("node") == wanted.get("dag_node"), job["id"]
        # Jobs that were submitted on hold, and never released by a user, have no event for it.
        unlogged = (name, job["job_id"]) in {("reruns", "15.0"), ("reruns", "22.0")}
        assert job["hold_count"] == wanted["holds"] - unlogged, job["id"]
        own = sorted((run for run in runs if run["job"] == job["id"]), key=lambda run: run["number"])
        # Nor has a claim that the slot refused.
        assert [*map(told, own)] == [differ.get(word, word) for word in wanted["runs"] if word != "not_started"]
        if len(wanted.get("run_user_cpu", ())) == len(own):
            for run, user in zip(own, wanted.get("run_user_cpu", ()), strict=True):
                assert run["cpu_seconds"] is None or 0 <= run["cpu_seconds"] - user <= 2, job["id"]
        if wanted["universe"] == 7:
            assert job["cpu_seconds"] is None


def test_figures_of_a_run_and_of_a_parallel_job():
    jobs = {job["job_id"]: job for job in whole()[0]}
    assert jobs["25.0"]["id"] == "eventlog:localhost#25.0#1798174216"
    names = "cores", "gpus", "wall_seconds", "cpu_seconds", "memory_requested_bytes", "memory_allocated_bytes"
    assert fields(jobs["25.0"], *names) == (1, 0, 21, 3, 64 << 20, 128 << 20)
    assert fields(jobs["26.0"], "cores", "run_count", "core_seconds") == (2, 1, 6)


@pytest.mark.parametrize(
    "data",
    [RERUNS.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + RERUNS, b"\n" + RERUNS.replace(b"\n", b"\n\n"), RERUNS[:-1]],
    ids=["crlf", "bom", "blank lines", "no last newline"],
)
def test_other_spellings_give_the_same_records(log, data):
    log.write_bytes(data)
    assert may_be_event_log(data[:4096])
    assert records_of(events_of(log)) == whole()


@pytest.mark.parametrize("seed", range(4))
def test_growth_rotation_and_restarts_anywhere(log, seed):
    chance, events, checkpoint = random.Random(seed), [], None
    for part in parts_of(RERUNS, 5):
        for number in (4, 3, 2, 1, 0):
            older = log.with_name(f"my.log.{number}") if number else log
            if older.exists():
                older.rename(log.with_name(f"my.log.{number + 1}"))
        while part:
            cut = chance.randint(1, 1500)
            append(log, part[:cut])
            part = part[cut:]
            if chance.random() < 0.5:
                with source_of(log, checkpoint) as source:
                    events += source.read() or []
                    checkpoint = source.checkpoint() or checkpoint
                    assert (source.stats.gaps, source.stats.is_whole) == (0, True)
    with source_of(log, checkpoint) as source:
        events += read_all(source)
    assert len(events) == len(events_of(LOGS / "reruns.log"))
    assert records_of(events) == whole()


@pytest.mark.parametrize("how", ["rename", "delete", "truncate", "copy and truncate"])
def test_following_through(log, how):
    with source_of(log) as source:
        assert (source.read(), source.checkpoint(), source.scheduler) == (None, None, None)
        events = []
        for part in parts_of(RERUNS, 4):
            append(log, part[:3000])
            events += read_all(source)
            append(log, part[3000:])
            if how == "rename":
                log.replace(f"{log}.old")
            elif how == "delete":
                log.unlink()
            else:
                if how == "truncate":
                    events += read_all(source)
                else:
                    log.with_name("my.log.1").write_bytes(log.read_bytes())
                log.write_bytes(b"")
            events += read_all(source)
        assert records_of(events) == whole()
        assert (source.scheduler, source.bytes_read(), source.bytes_unread()) == ("localhost", len(RERUNS), 0)
        assert source.stats.gaps == (3 if how == "truncate" else 0)


@pytest.mark.parametrize("restart", [False, True])
def test_a_running_job_ends_in_the_file_that_was_rotated_under_it(log, restart):
    log.write_text(event(0, 1, SUBMIT) + event(1, 2, EXECUTE))
    with source_of(log) as first:
        events = read_all(first)
        old = log.replace(f"{log}.old")
        log.write_text(event(0, 3, SUBMIT, cluster=2))
        events += read_all(first)
        append(old, event(5, 12, TERMINATED).encode())
        with source_of(log, first.checkpoint()) as restarted:
            events += read_all(restarted if restart else first)
    jobs, (run,) = records_of(events)
    assert ([job["outcome"] for job in jobs], run["wall_seconds"]) == (["succeeded", None], 10)


def test_a_log_that_is_copied_over_or_edited_counts_nothing_twice(log):
    with source_of(log) as source:
        events = []
        for data in (RERUNS[:30_000], RERUNS[:9000], RERUNS[:40_000], RERUNS.replace(b"\n", b"\r\n")):
            log.write_bytes(data)
            events += read_all(source)
    assert len(events) == len(events_of(LOGS / "reruns.log"))
    assert records_of(events) == whole()


def test_the_header_is_rewritten_at_rotation(log):
    first, second = parts_of(RERUNS, 2)
    log.write_bytes(first)
    with source_of(log) as source:
        events, checkpoint = read_all(source), source.checkpoint()
    log.with_name("my.log.old").write_bytes(first.replace(b"size=0", b"size=9", 1).replace(b"12/25", b"12/31", 1))
    log.write_bytes(second)
    with source_of(log, checkpoint) as source:
        assert records_of(events + read_all(source)) == whole()
        assert source.stats.gaps == 0


@pytest.mark.parametrize("suffixes", [(".old", ".10", ".2", ""), (".2", ".1", ".old", "")])
def test_order_of_rotated_files(log, suffixes):
    for suffix, part in zip(suffixes, parts_of(RERUNS, 4), strict=True):
        path = log.with_name(log.name + suffix)
        path.write_bytes(part)
        os.utime(path, (1798180000, 1798180000))
    assert records_of(events_of(log)) == whole()
    assert {current_log_of(path) for path in log.parent.iterdir()} == {log}


def test_a_log_named_by_its_cluster_is_not_rotated(tmp_path):
    (tmp_path / "job.57").touch()
    assert current_log_of(tmp_path / "job.57") == tmp_path / "job.57"


def test_an_earlier_view_of_the_jobs_changes_nothing(log):
    later, expected = events_of(LOGS / "reruns.log"), whole()
    for cut in random.Random(1).sample(range(len(RERUNS)), 8):
        log.write_bytes(RERUNS[:cut])
        earlier = events_of(log)
        assert records_of(earlier + later) == records_of(later + earlier) == expected


def test_the_owner_of_a_users_log_wins_over_the_global_logs_none(log):
    log.write_bytes(RERUNS.split(b"...\n", 1)[1])
    jobs, _ = records_of(events_of(log) + events_of(LOGS / "reruns.log"))
    assert [job["owner"] for job in jobs] == [pwd.getpwuid(os.geteuid()).pw_name] * 35


def test_a_job_without_its_submit_event_is_left_out_and_counted(log, caplog):
    log.write_text(event(1, 1, EXECUTE) + event(5, 2, TERMINATED))
    with source_of(log) as source:
        assert (source.read(), source.stats.failed_jobs) == ([], 1)
    assert "Job 1.0 is left out" in caplog.text


def test_noop_nodes_and_scripts_are_no_jobs(log):
    noop = event(0, 1, "Job submitted from host: <dummy-submit-for-noop-job>", 0) + event(5, 1, TERMINATED, 0)
    script = event(16, 2, "POST Script terminated.\n\t(1) Normal termination (return value 2)", 2)
    job, _ = job_of(log, noop, script, event(0, 3, SUBMIT), name="ce1")
    assert fields(job, "id", "scheduler", "state") == ("eventlog:ce1#1.0#1714978803", "ce1", "idle")


def test_a_number_that_is_used_again_is_another_job(log):
    log.write_text(event(0, 1, SUBMIT) + event(1, 2, EXECUTE) + event(0, 9, SUBMIT) + event(9, 10, "Job was aborted."))
    jobs, _ = records_of(events_of(log))
    assert [fields(job, "outcome", "wall_seconds") for job in jobs] == [("unknown", None), ("removed", 0)]


def test_an_old_eviction_tells_the_slot(log):
    evicted = (
        f"Job was evicted.\n\t(0) Job was not checkpointed.\n{RUN_USAGE}"
        "\t0  -  Run Bytes Sent By Job\n\t0  -  Run Bytes Received By Job\n"
        "\tPartitionable Resources :    Usage  Request Allocated Assigned\n"
        "\t   Cpus                 :                 3         4\n"
        '\t   Gpus (Average)       :     0.50        2         2 "0,1"\n'
        "\t   Memory (MB)          :        4       64       128"
    )
    _, (run,) = job_of(log, event(0, 0, SUBMIT), event(1, 1, EXECUTE), event(4, 11, evicted))
    assert fields(run, "host", "core_seconds", "gpu_seconds", "cpu_seconds") == ("10.0.0.2", 40, 20, 8)


def test_many_runs(log):
    runs = [event(1, n, EXECUTE) + event(7, n + 1, "Shadow exception!\n\tgone") for n in range(0, 58, 2)]
    job, _ = job_of(log, event(0, 0, SUBMIT), *runs, event(9, 59, "Job was aborted."))
    assert fields(job, "run_count", "wall_seconds", "cpu_seconds") == (29, 29, None)


def test_no_secret_comes_out(log):
    quoting = "Failed to execute '/bin/x' with arguments --token CANARYTOKEN: (errno=2: 'No such file')"
    information = "Job ad information event triggered.\nTriggerEventTypeNumber = "
    attributes = 'Env = "A=CANARYTOKEN"\nClaimId = "CANARYSECRET"\nMine = "CANARYTOKEN"\nPortalId = "p1"'
    log.write_text(
        event(0, 0, f"{SUBMIT}\n    \n    CANARYTOKEN")
        + event(28, 0, f'{information}0\n{attributes}\nUserNotes = "CANARYTOKEN"\nProjectName = "x"')
        + event(28, 1, f'{information}7\nMessage = "{quoting}"')
        + event(12, 1, f"Job was held.\n\t{quoting}\n\tCode 6 Subcode 2")
        + event(9, 2, "Job was aborted.\n\thttps://example.org/?sig=CANARYTOKEN")
    )
    with source_of(log, labels=["PortalId"], drop=("mine",)) as source:
        events = read_all(source)
        assert_no_canary(msgspec.json.encode(events) + source.checkpoint())
    (job,), _ = records_of(events)
    assert fields(job, "labels", "project", "hold_code") == ({"PortalId": "p1"}, "x", 6)
    assert job["ad"] == {"PortalId": "p1", "ProjectName": "x"}


def test_years_come_from_the_file_and_not_from_today(log):
    log.write_text(
        event(0, "12/31 23:59:00", SUBMIT)
        + event(1, "12/31 23:59:50", EXECUTE)
        + event(5, "01/01 00:00:10", TERMINATED)
    )
    modified = datetime(2014, 3, 1, tzinfo=UTC).timestamp()
    os.utime(log, (modified, modified))
    (job,), _ = records_of(events_of(log))
    assert fields(job, "submit_time", "wall_seconds") == ("2013-12-31T23:59:00Z", 20)
    append(log, event(28, "01/01 00:00:10", 'Job ad information event\nEventTime = "2014-01-01T00:00:10"').encode())
    assert records_of(events_of(log))[0] == [job]


def test_local_time_and_the_repeated_hour(log, zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    times = "2024-10-27T00:40:00Z", "2024-10-27 02:50:00", "2024-10-27 02:10:00"
    job, _ = job_of(log, *map(event, (0, 1, 5), times, (SUBMIT, EXECUTE, TERMINATED)))
    assert fields(job, "submit_time", "start_time", "wall_seconds") == (times[0], "2024-10-27T00:50:00Z", 1200)


def test_damage_is_skipped_and_counted(log):
    first, second = parts_of(RERUNS, 2)
    torn = b"005 (001.000.000) 12/25 04:50:20 Job terminated.\n"
    log.write_bytes(first + b"\xff junk\n...\n" + torn + b"\tjunk\n...\n" + torn + second)
    with source_of(log) as source:
        assert records_of(read_all(source)) == whole()
        assert source.stats.damaged_lines == 4


@pytest.mark.parametrize(("data", "cause"), [(b"hello\nworld\n", "no job event log"), (b"<c>\n", "XML or JSON")])
def test_other_files_are_refused(log, data, cause):
    log.write_bytes(data)
    assert not may_be_event_log(data)
    with source_of(log) as source, pytest.raises(InputError, match=cause):
        source.read()


def test_unusable_checkpoints(log):
    with pytest.raises(DamagedCheckpointError):
        source_of(log, b'{"version": 1')
    with pytest.raises(CheckpointError, match="format 99"):
        source_of(log, b'{"version": 99}')


@pytest.mark.parametrize("configuration", [{}, {"CONDOR_CONFIG": "/nonexistent"}])
def test_the_bindings_are_silent_without_a_configuration(configuration):
    script = (
        "import sys, pathlib\n"
        "from jobledger_producers.htcondor.eventlog.source import AttributeSettings, EventLogSource\n"
        "assert EventLogSource(pathlib.Path(sys.argv[1]), None, (), AttributeSettings()).read()"
    )
    command = [sys.executable, "-c", script, LOGS / "basic.log"]
    done = subprocess.run(command, env=configuration, capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_date_at_the_end_of_the_calendar_does_not_stop_the_reader(log):
    log.write_text(event(8, "01/01 00:00:01", "Note") + event(8, "9999-12-31 00:00:01", "Note") + event(0, 0, SUBMIT))
    with source_of(log) as source:
        assert [each.job.job_id for each in read_all(source)] == ["1.0"]
