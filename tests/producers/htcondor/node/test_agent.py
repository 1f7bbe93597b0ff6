import json
import os
import shutil
import socket
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from jobledger_consumers.indexer.store_sink import StoreSink
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.node import agent, source
from jobledger_producers.htcondor.node.hook import server as hook_server
from jobledger_producers.htcondor.node.measure import cgroups
from jobledger_producers.htcondor.node.protocol import MAX_MESSAGE_BYTES
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.pipeline.follow import CheckpointedSource, follow
from jobledger_producers.source import CheckpointError
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.shutdown import StopRequest
from tests.servers.machine import wait_for
from tests.support.captures import DATA
from tests.support.cgroup_trees import SLOT, events, write_cgroup
from tests.support.node_bench import JOB_ID, Node, message, this_process_as_starter

RELEASED = DATA / "released_node"


@pytest.fixture(autouse=True)
def _no_other_pools(monkeypatch):
    """Other tests run real starters on this machine."""
    monkeypatch.setattr(agent, "starter_at", lambda _: None)


@pytest.fixture
def node(socket_path, tmp_path, monkeypatch):
    monkeypatch.setattr(hook_server, "starter_of", this_process_as_starter)
    with closing(Node(socket_path, tmp_path)) as node:
        yield node


@pytest.fixture
def cgroup(node, monkeypatch):
    monkeypatch.setattr(cgroups, "membership_of", lambda pid: f"0::/htcondor/{SLOT}" if pid == node.job.pid else "0::/")
    write_cgroup(node.cgroup_root / "htcondor", oom_kills=4)
    return Path(write_cgroup(node.cgroup_root / "htcondor" / SLOT, pids=[node.job.pid]).path)


def test_the_last_sample_does_not_wait_for_the_interval_and_has_what_the_startd_and_the_hook_brought(node):
    node.start(interval_seconds=86_400)
    node.call()
    node.wait_for_samples(bool)
    assert "scratch_bytes" not in node.samples[0].values
    node.slot |= {"DiskUsage": 2, "GPUsAverageUsage": 0.75, "GPUsMemoryUsage": 3}
    node.wait_for_startd()
    node.call(watched={"size": 5, "changed": 1})
    node.end_job()
    last = node.wait_for_final()
    assert (last.id, last.owner, last.host, last.slot) == (JOB_ID, "alice", "node.example.org", "slot1_1")
    assert {name: value for name, value in last.values.items() if not name.startswith("cpu")} == {
        "scratch_bytes": 2048,
        "gpus_busy": 0.75,
        "gpu_memory_bytes": 3 << 20,
        "watched_file_bytes": 5,
    }
    assert last.summary.samples == 2
    assert last.summary.series["memory_bytes"].last > 0


def test_an_exit_is_noticed_on_a_kernel_without_pidfds(node, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    node.start(interval_seconds=86_400)
    node.call()
    node.wait_for_samples(bool)
    node.end_job()
    assert node.wait_for_final().summary.samples == 2


def test_a_cgroup_gives_rates_and_an_oom_kill_that_it_took_with_it(node, cgroup):
    node.start(interval_seconds=86_400)
    node.call()
    (first,) = node.wait_for_samples(bool)
    assert (first.values["cpu_seconds"], first.values["oom_kills"], "cpu_cores" in first.values) == (12.5, 0, False)
    write_cgroup(cgroup, cpu_seconds=14.5, waited=1.25, pids=[node.job.pid])
    node.start(node.source.checkpoint())
    second = node.wait_for_samples(lambda samples: len(samples) > 1)[1]
    # However long the interval really was, all rates are over the same one.
    assert second.values["cpu_cores"] == pytest.approx(2 / (second.time - first.time), rel=0.25)
    assert second.values["cpu_pressure"] == pytest.approx(second.values["cpu_cores"] / 8, abs=0.001)
    assert (second.values["memory_pressure"], second.values["io_pressure"]) == (0, 1)

    with node.source._agent.lock:
        (cgroup.parent / "memory.events").write_text(events(5))
        shutil.rmtree(cgroup)
        node.end_job()
    series = node.wait_for_final().summary.series
    assert (series["oom_kills"].last, series["cpu_seconds"].last, series["read_bytes"].last) == (1, 14.5, 101)


def test_an_oom_kill_that_was_seen_in_time_is_not_blamed_on_the_next_job_to_end(node, cgroup):
    neighbour = write_cgroup(cgroup.with_name("neighbour"))
    node.start(interval_seconds=86_400)
    node.call()
    node.wait_for_samples(bool)
    node.source.close()
    (monitor,), kills = node.source._agent.monitors.values(), node.source._agent._oom_kills
    (cgroup / "memory.events").write_text(events(1))
    (cgroup.parent / "memory.events").write_text(events(5))
    assert monitor.finish(monitor.sampled_at + 1, kills).values["oom_kills"] == 1
    shutil.rmtree(cgroup)
    shutil.rmtree(neighbour.path)
    assert kills.kills_in_removed(neighbour, monitor.sampled_at + 1) == 0


def test_a_cgroup_left_over_from_an_earlier_job_is_not_used(node, cgroup):
    write_cgroup(cgroup, pids=[1, node.job.pid])
    node.start()
    node.call()
    values = node.wait_for_samples(bool)[0].values
    assert (values["cpu_seconds"] < 1, values["processes"]) == (True, 1)


@pytest.mark.parametrize(("program", "ad"), [("gahp", {"JobUniverse": 13}), ("docker", {})])
def test_a_client_is_not_measured_in_place_of_the_job(node, tmp_path, program, ad):
    (tmp_path / program).symlink_to(sys.executable)
    node.replace_job(tmp_path / program, "-IS", "-c", "import time; time.sleep(900)")
    node.slot |= ad
    node.start()
    node.call()
    assert node.wait_for_samples(bool)[0].values == {}


def test_a_stall_is_summed_up_listed_and_chirped_when_it_begins_and_when_it_ends(node, socket_path, monkeypatch):
    def listed():
        return socket_path.with_name("stalled.ad").read_text()

    # This process has other children than the job.
    monkeypatch.setattr("jobledger_producers.htcondor.node.runs.monitor.children_of", lambda *_: [])
    monkeypatch.setattr(hook_server, "_CALLS_PER_SECOND", 1000)
    node.start(stall_seconds=0.5)
    wait_for(lambda: "Stalled=true" in node.call()[1][0], "the stall")
    assert node.call()[1] == ["chirp ChirpJobledgerStalledRun=1798174067 ChirpJobledgerStalled=true"]
    wait_for(lambda: 'StalledRuns = "slot1_1@node.example.org/1.0/1798174067"' in listed(), "the list")
    assert node.call(watched={"size": 1})[1] == ["chirp ChirpJobledgerStalledRun=0 ChirpJobledgerStalled=false"]
    wait_for(lambda: listed() == 'StalledRuns = ""\nStalledAt = 0\n', "an empty list")
    samples = node.wait_for_samples(bool)
    began = next(place for place, sample in enumerate(samples) if sample.stalled)
    ended = next(sample for sample in samples[began:] if not sample.stalled)
    assert samples[began].summary.stalled
    assert ended.summary.stalled


@pytest.mark.parametrize("why", ["a data slot", "another startd's"])
def test_a_starter_is_left_alone_if_it_is(node, monkeypatch, why):
    if why == "a data slot":
        node.slot["IsDataSlot"] = True
    else:
        node.startd_pid += 1
        monkeypatch.setattr(agent, "daemon_at", lambda pid, _: pid == node.startd_pid)
    node.start(interval_seconds=86_400)
    node.call()
    wait_for(lambda: not node.source._agent.monitors, "the startd's answer")
    assert (node.send(node.hello()), node.source.read()) == ([["refused not_its_job"]], None)


def test_a_saved_job_whose_pid_has_passed_to_another_process_is_ended(node):
    node.start()
    node.call()
    node.wait_for_samples(bool)
    node.source.close()
    saved = json.loads(node.source.checkpoint())
    saved["watches"][0]["job"][1] -= 1
    node.start(json.dumps(saved).encode())
    assert node.wait_for_final().values == {}


def test_a_stall_is_timed_anew_when_the_agent_has_been_away(node):
    node.start(stall_seconds=1000)
    node.call()
    node.wait_for_samples(lambda samples: len(samples) > 1)
    node.source.close()
    saved = json.loads(node.source.checkpoint())
    saved["watches"][0]["quiet"]["since"] -= 2000
    node.start(json.dumps(saved).encode(), stall_seconds=1000)
    assert node.call()[1] == ["chirp"]


def test_nothing_is_chirped_without_need(node):
    node.start()
    node.call()
    node.wait_for_samples(bool)
    assert node.call()[1] == ["chirp"]
    assert "ChirpJobledgerStalled=false" in node.call({"chirpjobledgerstalled": "true"})[1][0]


def test_scripts_are_due_once_in_their_interval_and_not_believed_otherwise(node):
    node.start()
    scripts = {"probe": {"ending": "exited", "output": "a 1"}}
    assert node.call(scripts=scripts)[0] == ["welcome", "scripts"]
    assert node.call(scripts=scripts) == [["welcome"], ["refused unreadable"]]
    node.wait_for_samples(bool)
    node.end_job()
    assert node.wait_for_final().summary.scripts["a"].count == 1


def test_a_new_job_waits_for_the_startd_and_a_known_one_does_not(node):
    node.startd_is_up = False
    node.start()
    node.call()
    wait_for(lambda: node.source.metrics.startd_failures, "a failed query")
    assert node.source.read() is None
    node.startd_is_up = True
    node.wait_for_samples(bool)
    node.startd_is_up = False
    node.wait_for_samples(lambda samples: len(samples) > 2)


def test_a_restart_goes_on_without_the_hook_and_counts_each_sample_once(node):
    node.start()
    node.call()
    node.wait_for_samples(bool)
    # It samples while nobody reads.
    wait_for(lambda: node.source.metrics.samples > len(node.samples), "an unread sample")
    node.source.close()
    node.start(node.source.checkpoint())
    node.wait_for_samples(lambda samples: len(samples) > 2)
    node.source.close()
    saved = node.source.checkpoint()
    node.end_job()
    node.start(saved)
    last = node.wait_for_final()
    assert last.summary.samples == len(node.samples) == len({sample.time for sample in node.samples})
    assert (last.summary.first_time, last.values) == (node.samples[0].time, {})


def test_it_can_feed_sqlite_and_keep_its_watches_there(node, jobledger):
    def follow_until(condition):
        node.start()
        with closing(SqliteStore(jobledger.folder / "jobledger.db", writable=True)) as store:
            feed = CheckpointedSource(node.source, store.checkpoint_of(str(node.source)), heartbeat_seconds=1)
            if node.job.poll() is None:
                node.call()
            stop = StopRequest()

            def on_stored(events):
                node.samples += events
                if condition(node.samples):
                    stop.set()

            follow([feed], StoreSink(store, on_stored, pytest.fail), CollectorRegistry(), stop)

    follow_until(bool)
    node.end_job()
    follow_until(lambda samples: any(sample.summary and sample.summary.final for sample in samples))
    assert len(jobledger.export("samples")) == node.samples[-1].summary.samples == len(node.samples)


def test_a_job_cannot_rewrite_its_record_by_ending_over_and_over(node):
    node.start(interval_seconds=86_400)
    node.call()
    node.wait_for_samples(bool)
    node.end_job()
    node.wait_for_final()
    node.replace_job("sleep", "900")
    assert node.send(node.hello()) == [["chirp"]]


def test_unread_samples_are_bounded_and_summaries_go_last(node, monkeypatch):
    monkeypatch.setattr(source, "_MAX_UNREAD", 1)
    node.start()
    node.call()
    wait_for(lambda: node.source.metrics.dropped, "a drop")
    (kept,) = node.source.read()
    assert kept.summary


@pytest.mark.parametrize(
    "line",
    [
        b"\xff\n",
        b"[" * 10_000 + b"\n",
        b"x" * (MAX_MESSAGE_BYTES + 1),
        message(kind="report"),
        message(kind="hello", ad={}, version=2),
        message(kind="hello", ad={"jobpid": "1e400", "globaljobid": '"a#1.0#1"', "jobcurrentstartdate": "1"}),
    ],
    ids=range(6),
)
def test_rubbish_is_refused_and_the_next_call_is_served(node, line):
    node.start()
    assert node.send(line) == [["refused unreadable"]]
    assert node.call()[0][0] == "welcome"
    assert not node.source.stats.failed_jobs


def test_a_starter_can_hold_only_a_few_connections(node, socket_path):
    node.start()
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(socket_path))
        assert node.send(node.hello()) == [["refused too_often"]]


def test_a_caller_that_no_starter_began_is_refused(socket_path, tmp_path):
    with closing(Node(socket_path, tmp_path)) as node:
        node.start()
        # More than one window's worth, so the server must accept again.
        assert {node.send(node.hello())[0][0] for _ in range(120)} == {"refused not_a_hook"}
        with pytest.raises(JobledgerError, match="Another agent listens"):
            source.NodeSource(NodeSettings(socket=socket_path), list)


def test_the_first_hooks_messages_are_still_understood(node, caplog):
    hello, report = (RELEASED / "hook-messages.v1.jsonl").read_bytes().splitlines(keepends=True)
    node.start()
    assert node.send(hello.replace(b'"10754"', b'"%d"' % node.job.pid), report)[0][0] == "welcome"
    node.wait_for_samples(bool)
    node.end_job()
    summary = node.wait_for_final().summary
    assert (summary.scripts["events"].last, summary.series["watched_file_bytes"].last) == (12, 5)
    assert summary.script_problems == {"MetricsScript": "it exited with code 3"}
    assert "runs users' scripts, though user_scripts is false" in caplog.text


@pytest.mark.parametrize("version", range(1, source.CHECKPOINT_VERSION + 1))
def test_each_releases_watches_are_finished_after_a_reboot(node, version):
    node.start((RELEASED / f"watches.v{version}.json").read_bytes())
    last = node.wait_for_final()
    assert (last.id, last.summary.samples, len(node.samples)) == (JOB_ID, 3, 3)
    assert last.run_start_time == 1798174067
    assert (last.summary.series["cpu_seconds"].last, last.summary.scripts["events"].last) == (12.5, 12)


def test_damaged_watches_are_ignored_but_a_newer_releases_are_not(node, caplog):
    node.start(b'{"version": 1, "wat')
    assert "taken up again" in caplog.text
    with pytest.raises(CheckpointError, match="format 3"):
        node.start(b'{"version": 3}')
