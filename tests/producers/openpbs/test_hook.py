"""The real hook on Python 3.6, against a stand-in for the server; and the spool between it and the producer."""

import ast
import os
import shutil
from pathlib import Path

import pytest

from jobledger_producers.openpbs.hook.installation import hook_text
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_producers.pipeline.follow import CheckpointedSource
from jobledger_runtime.errors import InputError
from jobledger_runtime.storage.state_files import StateFile
from jobledger_schemas.events import Finished
from tests.support.captures import DATA
from tests.support.folding import fields, read_all, records_of
from tests.support.openpbs import (
    T0,
    append,
    captured_calls,
    fill_spool,
    life,
    pbs_events,
    pbs_source,
    replay,
    spool_line,
    write_hook,
)

CALL = captured_calls()[0]
RELEASED = DATA / "released_openpbs"


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


def test_it_needs_only_the_standard_library_and_no_network():
    nodes = list(ast.walk(ast.parse(hook_text(OpenPbsSettings()))))
    assert not any(isinstance(node, ast.ImportFrom) for node in nodes)
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported == {"json", "os", "stat", "time", "pbs"}


def test_no_environment_or_argument_is_written(captured_spool):
    written = b"".join(file.read_bytes() for file in captured_spool.iterdir())
    assert written.count(b"jobledger_jobobit") == 52
    assert "PBS_O_" in CALL["job"]["Variable_List"]["str"]
    assert not [word for word in (b"PBS_O_", b"jsdl", b"/home/") if word in written]
    assert {file.stat().st_mode & 0o007 for file in captured_spool.iterdir()} == {0}


def test_a_missing_spool_is_logged(spool):
    spool.rmdir()
    answer = replay(write_hook(spool), [CALL])
    assert answer["python"] == [3, 6]
    (logged,) = answer["logged"]
    assert logged.startswith(f"jobledger: 9.pbs1 was not written to {spool}: [Errno 2]")


def test_a_full_spool_is_logged_and_can_still_be_emptied(spool):
    (old := spool / "20200101.jobobit").write_bytes(b"\n" * 1024**2)
    hook = write_hook(spool, spool_megabytes=1)
    assert "it is full" in replay(hook, [CALL])["logged"][0]
    read_all(source := pbs_source(spool=spool, cleans_spool=True))
    source.checkpoint()
    source.remove_read_input()
    source.close()
    assert not old.exists()
    assert replay(hook, [CALL])["logged"] == []


@pytest.mark.parametrize("make", [os.symlink, os.link, lambda _, name: os.mkfifo(name)])
def test_it_writes_to_no_file_but_its_own(spool, tmp_path, make):
    (other := tmp_path / "other").write_text("kept")
    make(other, spool / "29990101.jobobit")
    assert len(replay(write_hook(spool), [CALL])["logged"]) == 1
    assert other.read_text() == "kept"


def test_a_value_that_raises_costs_no_other_and_the_alarm_is_swallowed(spool):
    odd = CALL | {"job": CALL["job"] | {"queue": {"error": "Bad"}, "Job_Name": {"type": "str", "str": "a\udce9"}}}
    alarmed = CALL | {"job": CALL["job"] | {"queue": {"error": "KeyboardInterrupt"}}}
    assert len(replay(write_hook(spool), [alarmed, odd])["logged"]) == 1
    (job,), _ = records_of(pbs_events(spool=spool))
    assert fields(job, "owner", "queue", "name", "outcome") == ("carol", None, "a?", "succeeded")


def test_a_line_that_a_crash_tore_costs_no_other(spool):
    append(spool / "29990101.jobobit", spool_line()[:60])
    source = pbs_source(spool=fill_spool(spool, [CALL]))
    assert [job["job_id"] for job in records_of(read_all(source))[0]] == ["9.pbs1"]
    assert source.stats.damaged_lines == 1
    source.close()


def test_a_newer_spool_stops_the_reader(spool):
    append(spool / "20260101.jobobit", spool_line().replace('jobobit":1', 'jobobit":2'))
    with pytest.raises(InputError, match="format 2"):
        pbs_events(spool=spool)


class SlowSink:
    sent = acknowledged = 0

    def send(self, events):
        self.sent += len(events)


def test_the_spool_is_cleaned_only_behind_acknowledged_work(spool, tmp_path):
    for day in (1, 2, 3):
        append(spool / f"2026010{day}.jobobit", spool_line(f"{day}.pbs1"))
    feed, sink = (
        CheckpointedSource(pbs_source(spool=spool, cleans_spool=True), StateFile(tmp_path / "state"), 0),
        SlowSink(),
    )
    while feed.read_into(sink):
        feed.save_if_acknowledged(sink)
    feed.take_checkpoint(sink)
    sink.acknowledged = sink.sent - 1
    feed.save_if_acknowledged(sink)
    assert len(list(spool.iterdir())) == 3
    sink.acknowledged = sink.sent
    feed.save_if_acknowledged(sink)
    assert [file.name for file in spool.iterdir()] == ["20260103.jobobit"]
    feed.source.close()


def test_an_end_waits_for_the_other_source_but_not_for_ever(spool, tmp_path):
    def ends(events):
        return [fields(job, "job_id", "cores") for job in records_of(e for e in events if isinstance(e, Finished))[0]]

    append(spool / "20260101.jobobit", spool_line("1.pbs1") + spool_line("2.pbs1"))
    source = pbs_source(tmp_path / "accounting", spool, wait_seconds=600)
    assert ends(read_all(source)) == []
    assert source.bytes_unread() > 0
    append(tmp_path / "accounting/20261222", life("1.pbs1"))
    assert ends(read_all(source)) == [("1.pbs1", 4)]
    assert ends(pbs_events(tmp_path / "accounting", spool, checkpoint=source.checkpoint())) == [("2.pbs1", None)]
    source.close()


def test_the_released_spool_and_checkpoint(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (job,), _ = records_of(pbs_events(spool=[Path("spool/20260101.jobobit")]))
    assert fields(job, "job_id", "owner", "cores", "wall_seconds") == ("9.pbs1", "carol", 1, 0)
    append(Path("accounting/20261222"), "12/22/2026 23:30:00;D;1.pbs1;requestor=alice@pbs1\n")
    checkpoint = Path("checkpoint.v1.json").read_bytes()
    jobs, _ = records_of(pbs_events(Path("accounting"), Path("spool"), checkpoint=checkpoint))
    assert [fields(job, "id", "outcome", "wall_seconds") for job in jobs] == [
        (f"pbs1#1.pbs1#{T0}", "removed", 100),
        ("pbs1#9.pbs1#1798174788", "succeeded", 0),
    ]
