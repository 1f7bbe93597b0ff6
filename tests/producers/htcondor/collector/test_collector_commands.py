"""The commands, with a collector that never answers."""

import socket

import pytest

from tests.support.doctor import doctor

LOOPBACK = {"CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_NETWORK_INTERFACE": "127.0.0.1"}


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield {"address": f"127.0.0.1:{server.getsockname()[1]}", "timeout_seconds": 2}


def test_run_still_follows_this_hosts_schedd_and_records_no_zeros(jobledger, log, silent):
    log.run_through(1)
    jobledger.configure(collector=silent)
    service = jobledger.start("run", _CONDOR_JOB_QUEUE_LOG=str(log.path), **LOOPBACK)
    service.wait_until(lambda: jobledger.export("jobs"), "the job")
    service.wait_for_log("No reading from the collector .* it has not answered in 2 s")
    assert service.metric("jobledger_producer_resync_failures_total", source=f"the collector {silent['address']}") >= 1
    service.stop()
    assert jobledger.export("readings") == []


def test_doctor_checks_it_unasked_and_names_the_cause(jobledger, silent):
    jobledger.configure(collector=silent | {"timeout_seconds": 1})
    report = doctor(jobledger, status=1, **LOOPBACK)
    assert "collector" in report.parts
    assert "has not answered in 1 s" in report.problem


@pytest.mark.parametrize("setting", [{"interval_seconds": 0}, {"pool": "a#b"}, {"address": " "}])
def test_a_bad_setting_is_named(jobledger, setting):
    jobledger.configure(collector=setting)
    assert f"{next(iter(setting))} must" in jobledger.error("produce", "collector", status=2)
