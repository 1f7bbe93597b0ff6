"""Compressed logs give what the plain ones give, and a spoilt archive costs no other file."""

import bz2
import codecs
import gzip
import lzma
import shutil
from contextlib import closing

import pytest

from jobledger_producers.files import archives
from jobledger_producers.files.line_reader import LineReader
from jobledger_producers.files.opening import open_file
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas.events import Gap
from tests.support import captures
from tests.support.dag_files import copy_of
from tests.support.folding import events_of, read_all, records_of, source_of
from tests.support.ingesting import ingested

PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lambda data: lzma.compress(data, preset=0)}
EVENTS = (captures.DATA / "eventlogs/reruns.log").read_bytes()
MIDDLE = EVENTS.index(b"...\n", len(EVENTS) // 2) + 4


def pack(path, suffix=".gz"):
    archive = path.with_name(path.name + suffix)
    archive.write_bytes(PACKERS[suffix](path.read_bytes()))
    shutil.copystat(path, archive)
    path.unlink()
    return archive


def rotated_event_log(folder):
    (folder / "my.log.1").write_bytes(EVENTS[:MIDDLE])
    (folder / "my.log").write_bytes(EVENTS[MIDDLE:])
    return folder / "my.log"


def spool(folder):
    shutil.copytree(captures.CAPTURES / "crash", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*history*"))
    return folder / "job_queue.log"


def history(folder):
    return folder / shutil.copy(captures.CAPTURES / "dags/history", folder)


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("make", [rotated_event_log, spool, history, lambda folder: copy_of("nested", folder)])
def test_archives_give_the_same_records_named_or_found(tmp_path, make, suffix):
    main = make(tmp_path)
    plain = ingested(main)
    assert (len(plain.jobs) > 3, plain.is_whole) == (True, True)
    for path in [path for path in tmp_path.rglob("*") if path.is_file() and path != main]:
        pack(path, suffix)
    assert ingested(main) == plain
    assert ingested(pack(main, suffix)) == ingested(tmp_path) == plain


def test_the_gzipped_log_in_a_folder():
    folder = captures.DATA / "awkward/gz-event-log-in-folder"
    plain, packed = ingested(folder / "a.log").jobs, ingested(folder / "b.log.gz").jobs
    assert (bool(packed), plain.keys() & packed.keys()) == (True, set())
    assert ingested(folder).jobs == plain | packed


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("make", [rotated_event_log, spool, history])
def test_a_log_saved_with_a_byte_order_mark(tmp_path, make, encoding, suffix):
    main = make(tmp_path)
    main.write_text(main.read_text(errors="replace"))
    plain = ingested(main)
    main.write_text(main.read_text(), encoding=encoding)
    assert ingested(pack(main) if suffix else main) == plain


def test_an_event_log_saved_with_a_space_after_each_line(tmp_path):
    (path := tmp_path / "my.log").write_bytes(EVENTS)
    plain = ingested(path)
    path.write_bytes(EVENTS.replace(b"\n", b" \n"))
    assert ingested(path) == plain


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_offsets_count_a_byte_order_mark_and_the_text_leaves_it_out(tmp_path, suffix):
    (path := tmp_path / "log").write_bytes(codecs.BOM_UTF8 + b"one\r\ntwo\n")
    with open_file(pack(path) if suffix else path) as file:
        assert (file.head(3), list(file.lines())) == (b"one", [b"one", b"two", b""])
        assert (file.size(), file.read_at(8, 3)) == (12, b"two")
        assert LineReader(file).read_lines() == (3, [b"one\r", b"two"])


def test_an_archive_can_be_read_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(archives, "_HEAD_BYTES", 100)
    monkeypatch.setattr(archives, "_KEPT_BEHIND_BYTES", 2000)
    (tmp_path / "log").write_bytes(EVENTS)
    with open_file(pack(tmp_path / "log")) as file:
        assert file.head(1500) == EVENTS[:1500]
        for offset in (1400, 30_000, 29_000, 0, 5000, len(EVENTS) - 10, len(EVENTS) + 10):
            assert file.read_at(offset, 2500) == EVENTS[offset : offset + 2500]


def test_a_producer_goes_on_in_a_generation_that_was_compressed_while_it_was_stopped(log):
    log.submit(1)
    log.compact()
    log.run_through(2)
    with closing(source_of(log.path)) as source:
        events, checkpoint = read_all(source), source.checkpoint()
    log.run_through(3)
    log.compact()
    log.run_through(4)
    wanted = log.records()
    pack(log.path.with_name("job_queue.log.2"))
    later = events_of(log.path, checkpoint=checkpoint)
    assert records_of(events + later) == wanted
    assert not any(isinstance(event, Gap) for event in later)


@pytest.mark.parametrize("restarts", [False, True])
def test_following_a_log_that_logrotate_compresses(tmp_path, restarts):
    log = rotated_event_log(tmp_path)
    wanted, older = ingested(log).jobs, tmp_path / "my.log.1"
    log.write_bytes(EVENTS[: MIDDLE // 2])
    older.unlink()
    source = EventLogSource(log, None, (), AttributeSettings())
    events = read_all(source)
    older.write_bytes(EVENTS[:MIDDLE])
    pack(older)
    log.write_bytes(b"")
    if restarts:
        checkpoint = source.checkpoint()
        source.close()
        source = EventLogSource(log, None, (), AttributeSettings())
        source.restore(checkpoint)
    with closing(source):
        events += read_all(source) + read_all(source)
        log.write_bytes(EVENTS[MIDDLE:])
        events += read_all(source)
    assert ({job["id"]: job for job in records_of(events)[0]}, source.stats.gaps) == (wanted, 0)


@pytest.mark.parametrize("make", [rotated_event_log, history])
def test_a_cut_archive_gives_what_comes_before_the_cut(tmp_path, make, caplog):
    main = make(tmp_path)
    whole, archive = ingested(main).jobs, pack(main)
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size * 3 // 4])
    cut = ingested(tmp_path)
    ended = {key: job for key, job in cut.jobs.items() if job["outcome"]}
    assert (0 < len(ended) < len(whole), cut.is_whole) == (True, False)
    assert all(job["wall_seconds"] == whole[key]["wall_seconds"] for key, job in ended.items())
    assert f"{archive} cannot be unpacked to its end" in caplog.text


@pytest.mark.parametrize("kept", [0.05, 0.5, 0.9])
def test_a_cut_generation_ends_no_job_and_stops_no_other(log, kept, caplog):
    queued = [log.submit(cluster, Note=f'"{cluster**40}"') for cluster in range(1, 40)]
    log.compact()
    log.run_through(50)
    log.compact()
    log.run_through(51)
    archive = pack(log.path.with_name("job_queue.log.2"))
    archive.write_bytes(archive.read_bytes()[: int(archive.stat().st_size * kept)])
    source = source_of(log.path)
    with closing(source):
        events = read_all(source)
    states = {job["job_id"]: job["state"] for job in records_of(events)[0]}
    assert states.items() >= (dict.fromkeys(queued, "idle") | {"51.0": "finished"}).items()
    assert (source.stats.failed_files, sum(isinstance(event, Gap) for event in events)) == (1, 1)
    assert f"{archive} cannot be unpacked" in caplog.text


@pytest.mark.parametrize("make", [rotated_event_log, history, spool])
def test_an_archive_with_changed_text_gives_nothing(tmp_path, make, caplog):
    (tmp_path / "made").mkdir()
    text = make(tmp_path / "made").read_bytes()
    stored = gzip.compress(text, compresslevel=0)
    place = stored.rindex(b"9", 0, len(stored) - 100)
    (tmp_path / "log.gz").write_bytes(stored[:place] + b"8" + stored[place + 1 :])
    assert ingested(tmp_path / "log.gz") == ({}, False)
    assert "none of it is read: CRC check failed" in caplog.text


def test_a_bomb_is_left_at_the_limit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(archives, "_UNPACKED_BYTES", 2**20)
    monkeypatch.setattr(archives, "_UNPACKED_PER_BYTE", 10)
    plain = ingested(main := history(tmp_path))
    archive = pack(main, ".bz2")
    archive.write_bytes(archive.read_bytes() + bz2.compress(b"\n" * 2**20) * 10_000)
    assert ingested(archive) == (plain.jobs, False)
    assert "times its size" in caplog.text
