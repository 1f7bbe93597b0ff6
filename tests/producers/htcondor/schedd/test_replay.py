"""A restart reads the log again up to its checkpoint, which must make no difference to any event."""

import gc
import re
import shutil

import pytest
from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_runtime.errors import InputError
from tests.support import captures
from tests.support.folding import read_all, source_of
from tests.support.queue_logs import QueueLog, text

CLUSTERS = 6


@pytest.fixture(autouse=True)
def _each_read_does_one_step(monkeypatch):
    monkeypatch.setattr("jobledger_producers.htcondor.schedd.source._BATCH_SECONDS", -1)
    monkeypatch.setattr("jobledger_producers.files.line_reader._CHUNK_BYTES", 2000)


@pytest.fixture
def log(tmp_path):
    """Just after a compaction."""
    log = QueueLog(tmp_path)
    for cluster in range(1, CLUSTERS + 1):
        log.submit(cluster, procs=2)
    log.start("3.1", 10)
    log.compact()
    log.set("0.0", NextClusterNum=CLUSTERS + 1)
    return log


def timeless(events):
    return [replace(event, read_time=0) for event in events]


def living_and_restarted(path):
    read_all(living := source_of(path))
    return living, source_of(path, living.checkpoint())


def mirrored(source):
    return {ad.job_id: ad.merged() for ad in source._mirrored()}


def test_a_change_is_sent_before_the_other_clusters_are_read_and_they_are_read_later(log):
    living, restarted = living_and_restarted(log.path)
    log.set("04.-1", JobBatchName=text("renamed"))
    log.complete("3.1", 100)
    first = next(filter(None, iter(restarted.read, None)))
    assert not {"2.0", "5.0", "6.1"} & mirrored(restarted).keys()
    events = first + read_all(restarted)
    assert {event.job.job_id for event in events} == {"4.0", "4.1", "3.1"}
    assert timeless(events) == timeless(read_all(living))
    assert mirrored(restarted) == mirrored(living)


@pytest.mark.parametrize("block_bytes", [100, 400, 1000])
@pytest.mark.parametrize("odd_line", ["", "nonsense\n", '103 6.0 JobBatchName "out of turn"\n', "103 4.0 NoValue\n"])
def test_neither_an_odd_line_nor_the_end_of_a_block_hides_an_ad(log, monkeypatch, block_bytes, odd_line):
    monkeypatch.setattr("jobledger_producers.htcondor.schedd.skimming._BLOCK_BYTES", block_bytes)
    log.path.write_text(log.path.read_text().replace("101 04.-1", f"{odd_line}101 04.-1"))
    living, restarted = living_and_restarted(log.path)
    assert read_all(restarted) == []
    assert len(mirrored(restarted)) == 2 * CLUSTERS
    assert mirrored(restarted) == mirrored(living)


@pytest.mark.parametrize("name", ["compaction", "crash"])
def test_a_restart_behind_each_real_snapshot_gives_the_same_events(name, tmp_path):
    path, compared = tmp_path / "job_queue.log", 0
    for _, data in captures.generations(name):
        if first_commit := re.search(rb"\n106 *\n", data):
            path.write_bytes(data[: first_commit.end()])
            living, restarted = living_and_restarted(path)
            path.write_bytes(data)
            events = read_all(living)
            assert timeless(read_all(restarted)) == timeless(events)
            compared += len(events)
    assert compared


def test_a_copy_may_replace_the_log_during_the_replay(log, tmp_path):
    living, restarted = living_and_restarted(log.path)
    restarted.read()
    log.status("5.0", 5, 50)
    shutil.copy(log.path, tmp_path / "copy").replace(log.path)
    assert timeless(read_all(restarted)) == timeless(read_all(living)) != []
    assert mirrored(restarted) == mirrored(living)


@pytest.mark.parametrize("change", [lambda data: data[:100], lambda data: data.replace(b"107 2 ", b"107 3 ")])
def test_a_log_that_is_overwritten_during_the_replay_is_read_anew(log, change):
    _, restarted = living_and_restarted(log.path)
    restarted.read()
    log.path.write_bytes(change(log.path.read_bytes()))
    read_all(restarted)
    read_all(fresh := source_of(log.path))
    assert restarted.stats.files == 2
    assert mirrored(restarted) == mirrored(fresh)


@pytest.mark.parametrize("change", [lambda data: data[:100], lambda data: data.replace(b"107 2 ", b"107 3 ")])
def test_skimmed_ads_are_never_read_from_an_overwritten_log(log, change):
    _, restarted = living_and_restarted(log.path)
    while not restarted._reader._skimmed:
        restarted.read()
    log.path.write_bytes(change(log.path.read_bytes()))
    with pytest.raises(InputError, match="overwritten"):
        list(restarted._reader._skimmed.some())


def test_a_compaction_frees_the_last_copy_of_the_queue_at_once(log):
    def ads_alive():
        return sum(type(each) is JobAd for each in gc.get_objects())

    read_all(source := source_of(log.path))
    gc.collect()
    gc.disable()
    try:
        before = ads_alive()
        log.compact()
        log.set("0.0", NextClusterNum=CLUSTERS + 1)
        read_all(source)
        assert ads_alive() == before
    finally:
        gc.enable()
