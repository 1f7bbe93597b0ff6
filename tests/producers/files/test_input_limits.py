"""Input past a limit is refused, and the jobs around it are read. The limits are the real ones unless a test says."""

import gzip
import re

import pytest

from jobledger_producers.htcondor.schedd import parser
from tests.support import captures
from tests.support.ingesting import ingested

HISTORY = re.findall(rb"(?s).*?\n\*\*\* [^\n]*\n", (captures.CAPTURES / "basic/history").read_bytes())[:2]
JSON = gzip.decompress((captures.DATA / "queries/basic.jsonl.gz").read_bytes()).splitlines(keepends=True)[:2]
LONG = [ad.partition(b"***")[0] + b"\n" for ad in HISTORY]
EVENTS = (captures.DATA / "eventlogs/basic.log").read_bytes().partition(b"...\n001")
JOB = b"ClusterId = 99\nProcId = 0\nJobStatus = 4\nQDate = 1798174352\n"
HELD = b"012 (001.000.000) 12/25 04:50:20 Job was held.\n"


@pytest.mark.parametrize(
    ("around", "start", "piece", "count", "end", "words"),
    [
        (HISTORY, JOB, b"A = 1\n", 1_000_000, b"*** Offset = 0\n", "100,000 lines"),
        (HISTORY, JOB, b" A = 1\n", 1_000_000, b"*** Offset = 0\n", "100,000 lines"),
        (HISTORY, JOB, b"A = " + b"1" * 2**20 + b"\n", 33, b"*** Offset = 0\n", "32 MiB"),
        (HISTORY, b"", b"\n", 10_000_000, b"", None),
        ([b"", b"".join(HISTORY)], b"", b"A = 1\n", 1_000_000, JOB + b"*** Offset = 0\n", "100,000 lines"),
        (LONG, b"", b"A = 1\n", 1_000_000, b"\n", "100,000 lines"),
        (JSON, b'{"ClusterId":99,"A":[', b"{},", 2_000_000, b"1]}\n", "1,000,000 values"),
        (JSON, b'{"ClusterId":99,"A":', b"[", 100_000, b"\n", "too deep"),
        ([b"".join(JSON), b""], b"", b"{}\n", 1_000_000, b"", "1,000 ads in a row"),
        ([EVENTS[0] + b"...\n", b"001" + EVENTS[2]], HELD, b"\tA long reason\n", 400_000, b"...\n", "4 MiB"),
        ([EVENTS[0] + b"...\n", b"001" + EVENTS[2]], b"", b"\n", 5_000_000, b"", None),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_flood_in_a_file(tmp_path, caplog, around, start, piece, count, end, words):
    (tmp_path / "sound").write_bytes(b"".join(around))
    (tmp_path / "flooded").write_bytes(gzip.compress(around[0] + start + piece * count + end + around[1], 1))
    sound = ingested(tmp_path / "sound").jobs
    assert (ingested(tmp_path / "flooded"), len(sound) > 1) == ((sound, words is None), True)
    assert (words or "") in caplog.text


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(parser, "_MAX_LINES", 1000)
    monkeypatch.setattr(parser, "_MAX_ADS", 20_000)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize(
    "lines",
    [
        ["105 ", *["103 1.0 JobStatus 3", "103 9.0 JobStatus 3"] * 60_000],
        ["105 ", *["103 1.0 JobStatus 3"] * 120_000, "106 "],
        ["105 ", *(f"101 9.{proc} Job Machine" for proc in range(100_000))],
        [f"103 0.0 {'Long' * 20}{number} 1" for number in range(40_000)],
        ["", "no record"] * 200_000,
    ],
    ids=["without end", "one job", "too many jobs", "one ad", "no records"],
)
def test_a_flood_in_a_queue_log(log, lines, caplog):
    log.submit(1)
    log.append(*lines)
    log.run_through(2)
    found = ingested(log.path)
    assert ([job["state"] for job in found.jobs.values()], found.is_whole) == (["idle", "finished"], False)
    assert re.search("over the limit|no record", caplog.text)


@pytest.mark.usefixtures("low_limits")
def test_a_transaction_may_be_as_long_as_its_jobs_need(log):
    own = [f"103 1.{proc} {'Long' * 20}{number} 1" for proc in range(300) for number in range(60)]
    log.submit(1, procs=300)
    log.append("105 ", *own, *(f"103 1.{proc} JobStatus 5" for proc in range(300)), "106 ")
    found = ingested(log.path)
    assert ([job["state"] for job in found.jobs.values()], found.is_whole) == (["held"] * 300, True)
