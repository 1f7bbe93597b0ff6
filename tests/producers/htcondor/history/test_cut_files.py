"""Stray lines, and files cut by `tail` or `head`, cost that line or ad, and never give a wrong job."""

import gzip
import re

import pytest

from jobledger_producers.htcondor.history import cuts
from jobledger_producers.openpbs.kind import ACCOUNTING
from jobledger_producers.recognition import find_inputs
from tests.support import captures
from tests.support.ingesting import ingested

DATA = captures.DATA
BANNER = rb"\n\*\*\* [^\n]*\n"
FORMS = {
    "history": ("captures/basic/history", BANNER),
    "history of 25": ("htcondor-25/history", BANNER),
    "epochs": ("captures/basic/epoch_history.gz", BANNER),
    "long": ("queries/basic.long.gz", rb"\n\n"),
    "json": ("queries/basic.json.gz", rb"\n}\n"),
    "jsonl": ("queries/basic.jsonl.gz", rb"\n"),
}
STRAY = [
    b"garbage\n",
    b"Warning: Permanently added 'ap1' (ECDSA) to the list of known hosts.\r\n",
    b"[alice@ap1 ~]$ condor_history -constraint 'Owner == \"x\"'\n",
    b"*********\n*** Authorized use only ***\n*********\n\nLast login: Mon\n" + b"Mind the rules.\n" * 300,
    b"==> history <==\n",
]


def content(name):
    data = (DATA / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def ads_of(form):
    name, end = FORMS[form]
    return re.findall(rb"(?s).*?" + end, content(name))


@pytest.fixture
def read(tmp_path):
    def of(data):
        (tmp_path / "saved").write_bytes(data)
        return ingested(tmp_path / "saved")

    return of


def test_the_stray_first_line_of_an_ssh_session(read):
    path = DATA / "awkward/stray-first-line.history"
    whole = read(path.read_bytes().partition(b"\n")[2])
    assert (ingested(path), len(whole.jobs)) == ((whole.jobs, False), 2)


@pytest.mark.parametrize("form", [*FORMS, "events", "queue"])
def test_stray_lines_cost_no_job(read, form, tmp_path):
    logs = {"events": "awkward/gz-event-log-in-folder/a.log", "queue": "captures/crash/job_queue.log"}
    data = content(logs[form]) if form in logs else b"".join(ads_of(form)[:3])
    whole = read(data)
    for stray in STRAY:
        assert read(stray + data) == (whole.jobs, False), stray
    assert read(STRAY[1] + data).jobs == ingested(tmp_path).jobs
    assert read(data + b"[alice@ap1 ~]$ ").jobs == whole.jobs != {}


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_in_the_first_ad_costs_that_ad(read, form):
    first, *others = ads_of(form)[:3]
    rest = b"".join(others)
    wanted = read(rest).jobs
    # Before these lines, an ad without banners' offsets begins as a whole one may.
    unseen = (b"AcctGroup ", b"ActivationDuration", b"Args") if form in ("epochs", "long") else (b"AcctGroup ",)
    lines = [found.end() for found in re.finditer(b"\n", first[:500]) if found.end() > len("[\n")]
    for cut in (*range(3, 330, 7), *lines, *range(len(first) - 130, len(first) - 12, 9)):
        if not first[cut:].lstrip().startswith(unseen):
            assert read(first[cut:] + rest).jobs == wanted, cut


def test_in_the_middle_of_history_the_offsets_show_a_cut_between_any_lines(read):
    ads = ads_of("history")
    start = next(number for number, ad in enumerate(ads) if number and ad.startswith(b"AccountingGroup"))
    first, rest = ads[start], b"".join(ads[start + 1 : start + 4])
    assert (len(read(first + rest).jobs), read(first + rest).is_whole) == (4, True)
    assert read(first[first.index(b"ActivationDuration") :] + rest) == (read(rest).jobs, False)


@pytest.mark.parametrize("form", ["long", "json", "jsonl"])
def test_a_cut_in_the_last_ad_costs_that_ad(read, form):
    *others, last = ads_of(form)[:3]
    start = b"".join(others)
    wanted = read(start).jobs
    for cut in (5, 22, 40, *range(100, len(last) - 100, 211)):
        found = read(start + last[:cut])
        assert (found.jobs, found.is_whole) == (wanted, False), cut


@pytest.mark.parametrize("form", ["history", "history of 25", "epochs", "long"])
def test_no_whole_ad_looks_cut_beside_any_other(form):
    ads = [cuts.names_in(ad.partition(b"\n***")[0]) for ad in ads_of(form)]
    assert [ad for ad in ads for other in ads if cuts.lacks_start(ad, other) or cuts.lacks_end(ad, other)] == []


def test_a_damaged_line_of_json_costs_only_its_ad(read):
    first, second, third = ads_of("jsonl")[:3]
    assert read(first + second[:900] + b"\n" + third) == (read(first + third).jobs, False)


def test_a_nested_ad_behind_a_cut_is_no_job(read):
    forged = b'1,\n  "Mine": [\n    {"ClusterId": 7, "ProcId": 0, "QDate": 1798174352, "JobStatus": 4}\n  ]\n}\n'
    rest = b"".join(ads_of("json")[1:3])
    assert read(forged + rest).jobs == read(rest).jobs


@pytest.mark.parametrize("cut", [1, 200, 1003, 9000])
def test_a_cut_global_log_gives_the_jobs_submitted_after_the_cut_and_no_owner(read, cut):
    data = content("eventlogs/basic.log")
    whole, found = read(data).jobs, read(data[cut:])
    assert found.jobs.items() <= whole.items()
    # The header is padded with blanks, and to lose only that is no damage.
    assert (len(found.jobs), found.is_whole) == (data.count(b"\n000 (", cut), data[cut:].lstrip().startswith(b"..."))


def test_a_queue_log_without_its_start_is_refused_and_stops_no_other_generation(log, caplog):
    log.run_through(1)
    log.compact()
    log.run_through(2)
    log.history.unlink()
    older = log.path.with_name("job_queue.log.1")
    older.write_bytes(older.read_bytes()[100:])
    found = ingested(log.path.parent)
    assert ([job["job_id"] for job in found.jobs.values()], found.is_whole) == (["2.0"], False)
    assert "job_queue.log.1 begins in the middle of a queue log" in caplog.text


@pytest.mark.parametrize("before", STRAY)
def test_an_accounting_log_is_recognised_after_stray_lines_and_a_cut(tmp_path, before):
    day = next(path for path in sorted((DATA / "openpbs").rglob("2*")) if path.name.isdigit())
    (tmp_path / "saved").write_bytes(before + day.read_bytes()[30:])
    assert find_inputs([tmp_path / "saved"]).of(ACCOUNTING) == [tmp_path / "saved"]


@pytest.mark.parametrize("name", ["ClusterId", "ProcId", "JobStatus", "GlobalJobId|QDate"])
@pytest.mark.parametrize("form", ["long", "jsonl"])
def test_an_ad_without_what_names_its_job_is_refused_by_that_attribute(read, form, name, caplog):
    projected = re.sub(rf'(?m)(^|")({name})\b'.encode(), rb"\1Other\2x", b"".join(ads_of(form)[:2]))
    assert read(projected) == ({}, False)
    assert re.search(f"lacks? {name.replace('|', ' or ')}", caplog.text)


@pytest.mark.parametrize("has_banners", [True, False])
@pytest.mark.parametrize("name", ["htcondor-25/epoch_history", "htcondor-25/made-up/epoch_history"])
def test_other_records_of_epoch_history_are_neither_jobs_nor_damage(read, name, has_banners):
    ads = re.findall(rb"(?s).*?" + BANNER, re.sub(rb"(?m)^\*\*\* (\w+)", rb'EpochAdType = "\1"\n\g<0>', content(name)))
    runs = [ad for ad in ads if b"*** EPOCH" in ad and b"ProcId = -1000" not in ad]
    data = b"".join(ads)
    if not has_banners:
        data = re.sub(rb"(?m)^\*\*\*.*", b"", data)
    assert len(ads) > len(runs) > 0
    assert read(data) == (read(b"".join(runs)).jobs, True)


def test_an_owner_cannot_hide_a_job_as_such_a_record(read):
    assert len(read(b'EpochAdType = "SPAWN"\n' + ads_of("long")[0]).jobs) == 1
