"""A running job goes on writing to its log after that is renamed or deleted."""

import os
from contextlib import closing

import msgspec
import pytest

from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.settings import AttributeSettings
from tests.servers.machine import wait_for
from tests.support.folding import fields, read_all, records_of

SUBMIT = "Job submitted from host: <10.0.0.1:9618?alias=ap.example.org>"
EXECUTE = "Job executing on host: <10.0.0.2:9618>"
USAGE = "".join(
    f"\n\t\tUsr 0 00:00:07, Sys 0 00:00:01  -  {span} {side} Usage"
    for span in ("Run", "Total")
    for side in ("Remote", "Local")
)
TERMINATED = f"Job terminated.\n\t(1) Normal termination (return value 0){USAGE}"


def event(kind, cluster, second, text):
    return f"{kind:03} ({cluster:03}.000.000) 2024-05-06 07:00:{second:02} {text}\n...\n".encode()


def source_of(log, checkpoint=None):
    source = EventLogSource(log, None, (), AttributeSettings())
    if checkpoint:
        source.restore(checkpoint)
    return source


@pytest.mark.parametrize(
    ("new_name", "restarts"),
    [("my.log.1", ()), ("elsewhere", ()), (None, ()), ("my.log.old", (1,)), ("my.log.old", (2,)), ("my.log.1", (1, 2))],
    ids=str,
)
def test_its_end_is_read_from_the_old_file(tmp_path, new_name, restarts):
    log, events = tmp_path / "my.log", []
    source = source_of(log)

    def go_on(step):
        nonlocal source
        events.extend(read_all(source))
        if step in restarts:
            checkpoint = source.checkpoint()
            source.close()
            source = source_of(log, checkpoint)

    with log.open("ab", buffering=0) as shadow:
        shadow.write(event(0, 1, 0, SUBMIT) + event(1, 1, 1, EXECUTE))
        go_on(1)
        log.rename(tmp_path / new_name) if new_name else log.unlink()
        log.write_bytes(event(0, 2, 5, SUBMIT) + event(1, 2, 6, EXECUTE))
        go_on(2)
        shadow.write(event(5, 1, 31, TERMINATED))
        go_on(3)
    with closing(source):
        jobs = [fields(job, "job_id", "outcome", "run_count") for job in records_of(events)[0]]
        assert jobs == [("1.0", "succeeded", 1), ("2.0", None, 1)]
        assert (records_of(events)[0][0]["wall_seconds"], source.stats.gaps) == (30, 0)
        # With no job left from its time, the old file is let go.
        assert msgspec.json.decode(source.checkpoint())["place"]["earlier"] == {}
        held = [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]  # noqa: PTH208
        assert [name for name in held if name.startswith(str(tmp_path))] == [str(log)]


def test_a_real_shadow_writes_to_the_renamed_log(pool):
    waits = (
        "executable = /bin/sh\narguments = \"-c 'until [ -e go ]; do sleep 0.2; done'\"\nshould_transfer_files = no\n"
    )
    log, events = pool.work / "my.log", []

    def outcomes():
        events.extend(read_all(source))
        return {job["job_id"]: job["outcome"] or job["state"] for job in records_of(events)[0]}

    with closing(source_of(log)) as source:
        first = pool.submit("alice", "waits", f"{waits}log = my.log\nqueue")
        wait_for(lambda: outcomes() == {first: "running"}, "the first job's start")
        old = log.rename(pool.work / "my.log.old")
        second = pool.submit("alice", "quick", "executable = /bin/true\nlog = my.log\nqueue")
        wait_for(lambda: second in outcomes(), "the new log")
        (pool.work / "go").touch()
        wait_for(lambda: outcomes() == {first: "succeeded", second: "succeeded"}, "both ends")
    assert b"Job terminated" in old.read_bytes()
