"""`[log] format = "json"`."""

import json
import subprocess
import sys
from datetime import datetime

import pytest

from tests.servers.machine import free_port

ODD_NAME = 'a"b\\c\n{"level": "info"}\x1b[2J %s é'


def records_in(text):
    records = [json.loads(line) for line in text.splitlines()]
    assert text.isascii()
    for record in records:
        assert datetime.fromisoformat(record["time"]).utcoffset().total_seconds() == 0
        assert record.keys() - {"exception"} == {"time", "level", "logger", "message"}
    return records


def test_a_service_logs_nothing_but_json_and_names_stay_as_they_are(jobledger, log, tmp_path):
    spool = log.path.parent.rename(tmp_path / ODD_NAME)
    jobledger.configure(
        log={"format": "json"},
        kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}", "properties": {"debug": "all"}},
    )
    producer = jobledger.start("produce", "schedd", JOBLEDGER_SCHEDD_QUEUE_LOG=str(spool / "job_queue.log"))
    producer.wait_for_log("Waiting for the topic")
    producer.stop()
    levels = {record["message"].split(" into ")[0]: record["level"] for record in records_in(producer.log)}
    assert levels[f"Following {spool}/job_queue.log"] == "info"
    assert "warning" in levels.values()


@pytest.mark.parametrize(
    ("settings", "environment", "words"),
    [
        ({"log": {"format": "json"}}, {}, "needs Kafka"),
        ({"log": {"format": "json"}, "labelz": []}, {}, "Unknown setting labelz"),
        ({}, {"JOBLEDGER_LOG_FORMAT": "json", "JOBLEDGER_CONFIG": "missing.toml"}, "Cannot read the settings"),
    ],
)
def test_the_last_error_is_json_even_if_it_is_in_the_settings(jobledger, settings, environment, words):
    jobledger.configure(**settings)
    (record,) = records_in(jobledger("consume", status=2, **environment).stderr)
    assert record["level"] == "critical"
    assert words in record["message"]


def test_text_is_for_commands_that_run_once_and_for_whoever_overrides_the_file(jobledger):
    jobledger.configure(log={"format": "json"})
    assert "There is no" in jobledger.error("export", "jobs", status=1)
    assert "needs Kafka" in jobledger.error("consume", status=2, JOBLEDGER_LOG_FORMAT="text")


def test_tracebacks_warnings_and_the_lines_of_libraries_are_json():
    script = """
import ctypes, logging, os, threading, warnings
from confluent_kafka import Producer
from jobledger_runtime.service.logs import start_logging
start_logging(service=True, as_json=True)
Producer({})
warnings.warn("deprecated")
logging.info("a file named %s", os.fsdecode(b"\\xff"))
thread = threading.Thread(target=lambda: 1 / 0)
thread.start(), thread.join()
# More than the pipe holds, written with the interpreter's lock held.
ctypes.PyDLL(None).write(2, b"\\n" * 1_100_000, 1_100_000)
os.set_blocking(2, True)
os.write(2, b"raw \\xff, and no end of line")
raise KeyError("two\\nlines")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1
    records = records_in(done.stderr)

    def only(words):
        (record,) = (each for each in records if words in each["message"])
        return record

    assert only("bootstrap.servers")["logger"] == only("raw \\xff, and no end")["logger"] == "stderr"
    assert only("deprecated")["level"] == "warning"
    assert only("a file named")["message"] == "a file named \\udcff"
    assert "ZeroDivisionError" in only("A thread has crashed")["exception"]
    assert only("The service has crashed")["exception"].startswith("Traceback")
