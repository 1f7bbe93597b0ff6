"""How far `report` counts a run that has not ended, for each way to read its log."""

import json
import time

import pytest

from tests.support import captures
from tests.support.openpbs import T0 as PBS_T0
from tests.support.openpbs import life
from tests.support.queue_logs import T0

OLD_QUEUE_LOG = captures.DATA / "faults/run-open-at-the-end-of-an-old-log/job_queue.log"
HOUR = 3600


def core_seconds(jobledger, *filters):
    return json.loads(jobledger("report", "--format", "json", *filters).stdout)["total"]["core_seconds"]


def event_log(tmp_path):
    """It ends with the last sign of life of a 4-core run that is 10 hours old."""
    text = (captures.DATA / "faults/event-log-run-whose-node-died/job.log").read_text()
    started = next(event for event in text.split("...\n") if event.startswith("001 (021."))
    alive = "006 (021.000.000) 2026-03-02 20:15:00 Image size of job updated: 100\n"
    submitted = next(event for event in text.split("...\n") if event.startswith("000 (021."))
    (path := tmp_path / "my.log").write_text("...\n".join((submitted, started, alive, "")))
    return path, 40 * HOUR


def accounting_log(tmp_path):
    """Job 1 starts on 4 cores, and the last record is job 2's submission two hours later."""
    queued, started, _ = life("1.pbs1").splitlines(keepends=True)
    later = life("2.pbs1", PBS_T0 + 2 * HOUR + 10).splitlines(keepends=True)[0]
    (folder := tmp_path / "accounting").mkdir()
    (folder / "20261222").write_text(queued + started + later)
    return folder, 8 * HOUR


def queue_log(_tmp_path):
    return OLD_QUEUE_LOG, 8 * HOUR + 1200


@pytest.mark.parametrize("old_log", [queue_log, event_log, accounting_log])
@pytest.mark.parametrize("command", ["ingest", "run"])
def test_an_old_log_vouches_for_its_latest_time_whether_it_is_read_once_or_followed(
    jobledger, tmp_path, command, old_log
):
    path, wanted = old_log(tmp_path)
    if command == "ingest":
        jobledger("ingest", path)
    else:
        service = jobledger.start("run", path)
        service.wait_until(lambda: jobledger.export("schedulers") and core_seconds(jobledger) == wanted, "a heartbeat")
        service.stop()
    assert core_seconds(jobledger) == wanted


def test_a_log_that_is_alive_vouches_for_the_present(jobledger, log):
    began = int(time.time()) - 5 * HOUR
    log.start(log.submit(1, at=began - T0), began - T0)
    service = jobledger.start("run", log.path)
    service.wait_until(lambda: (core_seconds(jobledger) or 0) >= 5 * HOUR, "the run to count up to now")
    assert core_seconds(jobledger) <= time.time() - began


def test_a_dump_of_the_queue_vouches_for_the_time_that_it_was_printed(jobledger, log, tmp_path):
    log.start(job := log.submit(1), 100)
    log.set(job, ServerTime=T0 + 100 + HOUR)
    log.destroy(job)
    (dump := tmp_path / "queue.txt").write_text(log.history.read_text().replace("*** Offset = 0", ""))
    jobledger("ingest", dump)
    assert core_seconds(jobledger) == HOUR
