import json
import re
import shutil

import pytest

from jobledger_producers.htcondor.node.measure import cgroups
from jobledger_producers.htcondor.node.measure.cgroups import find_cgroup
from jobledger_producers.htcondor.node.measure.oom import OomKillCounter
from tests.support.cgroup_trees import CAPTURED, SLOT, events, write_cgroup

STARTER = "0::/system.slice/condor.service\n"


def test_every_figure_is_read(tmp_path):
    cgroup = write_cgroup(tmp_path / SLOT, oom_kills=2, pids=[11])
    write_cgroup(tmp_path / SLOT / "made/by the job", pids=[12, 13])
    values, waited = cgroup.read()
    assert values == {
        "cpu_seconds": 12.5,
        "memory_bytes": 4096,
        "memory_peak_bytes": 9500,
        "swap_bytes": 512,
        "oom_kills": 2,
        "processes": 3,
        "read_bytes": 101,
        "written_bytes": 22,
    }
    assert waited == {"cpu_pressure": 1, "memory_pressure": 0, "io_pressure": 100}


def test_a_missing_controller_leaves_its_figures_out_but_an_idle_one_gives_0(tmp_path):
    cgroup = write_cgroup(tmp_path)
    for file in [*tmp_path.glob("memory.*"), *tmp_path.glob("*.pressure")]:
        file.unlink(missing_ok=True)
    (tmp_path / "io.stat").write_text("")
    assert cgroup.read() == ({"cpu_seconds": 12.5, "read_bytes": 0, "written_bytes": 0}, {})
    (tmp_path / "io.stat").unlink()
    assert cgroup.read() == ({"cpu_seconds": 12.5}, {})


@pytest.mark.parametrize(
    "lines",
    [
        ["253:0 {moved}", "8:0 {moved}"],
        ["253:1 {moved}", "253:0 {moved}", "7:0 {moved}", "8:0 {moved}"],
        ["253:1 7:0 8:0 {moved}", "8:16 253:0 {moved}", "8:32 "],
        ["(unknown) {moved}", "253:0 {moved}"],
    ],
    ids=["a volume", "a volume on a loop device", "idle devices share a line", "a hidden path to a disk"],
)
def test_a_transfer_counts_once_however_many_devices_it_passes(tmp_path, monkeypatch, lines):
    for folder in ("8:0/slaves", "8:16/slaves", "253:0/slaves/sda2", "253:1/slaves/loop0", "7:0/slaves", "7:0/loop"):
        (tmp_path / "block" / folder).mkdir(parents=True)
    monkeypatch.setattr(cgroups, "_BLOCK_DEVICES", tmp_path / "block")
    cgroup = write_cgroup(tmp_path / SLOT)
    moved = "rbytes=300 wbytes=40 rios=1 wios=2 dbytes=7 dios=1"
    (tmp_path / SLOT / "io.stat").write_text("\n".join(lines).format(moved=moved))
    values = cgroup.read().values
    assert (values["read_bytes"], values["written_bytes"]) == (300, 40)


@pytest.mark.parametrize(
    ("level", "degraded", "layout", "on_each_disk"),
    [("raid1", 0, 0, [40, 40]), ("raid1", 1, 0, [40, 0]), ("raid10", 0, 258, [20] * 4), ("raid0", 0, 0, [20, 20])],
)
def test_a_write_to_a_mirror_counts_once(tmp_path, monkeypatch, level, degraded, layout, on_each_disk):
    raid = tmp_path / "block/9:0"
    (raid / "slaves/sda2").mkdir(parents=True)
    (raid / "md").mkdir()
    for name, value in {
        "level": level,
        "raid_disks": len(on_each_disk),
        "degraded": degraded,
        "layout": layout,
    }.items():
        (raid / "md" / name).write_text(f"{value}\n")
    monkeypatch.setattr(cgroups, "_BLOCK_DEVICES", tmp_path / "block")
    cgroup = write_cgroup(tmp_path / SLOT)
    disks = "".join(f"8:{16 * number} rbytes=0 wbytes={count}\n" for number, count in enumerate(on_each_disk))
    (tmp_path / SLOT / "io.stat").write_text(f"9:0 rbytes=0 wbytes=40\n{disks}8:96 rbytes=0 wbytes=2\n")
    assert cgroup.read().values["written_bytes"] == 42


def test_the_slots_next_job_is_not_read(tmp_path):
    cgroup = write_cgroup(tmp_path / SLOT)
    (tmp_path / SLOT).rename(tmp_path / "gone")
    write_cgroup(tmp_path / SLOT)
    assert cgroup.read() == ({}, {})


@pytest.mark.parametrize(
    ("process_is_in", "expected"),
    [
        (f"/htcondor/{SLOT}", f"/htcondor/{SLOT}"),
        (f"/system.slice/htcondor/{SLOT}.slice/{SLOT}.scope", f"/system.slice/htcondor/{SLOT}.slice"),
        (f"/htcondor/{SLOT}/its_own/x_slot1_1", f"/htcondor/{SLOT}"),
        ("/htcondor/condor_execute_slot1_10@node", None),
        ("/system.slice/condor.service", None),
        ("/user.slice/user-1000.slice", None),
    ],
)
def test_the_jobs_cgroup_is_the_outermost_named_after_its_slot(tmp_path, process_is_in, expected):
    write_cgroup(tmp_path / process_is_in[1:])
    found = find_cgroup(tmp_path, f"1:name=systemd:/other\n0::{process_is_in}\n", STARTER, "slot1_1")
    assert (found and found.path) == (expected and f"{tmp_path}{expected}")


def test_neither_a_pilots_cgroup_nor_one_of_version_1_is_the_jobs(tmp_path):
    write_cgroup(tmp_path / SLOT / "inner")
    assert find_cgroup(tmp_path, f"0::/{SLOT}/inner\n", f"0::/{SLOT}/inner\n", "slot1_1") is None
    assert find_cgroup(tmp_path, f"4:memory:/{SLOT}\n0::/\n", "0::/\n", "slot1_1") is None


@pytest.fixture
def node(tmp_path):
    write_cgroup(tmp_path, oom_kills=5)
    job, kills = write_cgroup(tmp_path / SLOT, oom_kills=1), OomKillCounter()
    write_cgroup(tmp_path / "neighbour")
    kills.follow(job)
    return job, kills


@pytest.mark.parametrize("seen_before_removal", [False, True])
def test_a_kill_at_the_last_moment_is_found_in_the_cgroup_above(tmp_path, node, seen_before_removal):
    job, kills = node
    (tmp_path / "memory.events").write_text(events(6))
    (tmp_path / SLOT / "memory.events").write_text(events(2))
    if seen_before_removal:
        kills.poll(100)
    shutil.rmtree(job.path)
    assert kills.kills_in_removed(job, 100.5) == 2


def test_a_neighbours_kill_is_not_this_jobs(tmp_path, node):
    job, kills = node
    (tmp_path / "memory.events").write_text(events(6))
    (tmp_path / "neighbour/memory.events").write_text(events(1))
    shutil.rmtree(job.path)
    assert kills.kills_in_removed(job, 100) == 1


def test_nor_is_that_of_a_job_which_went_earlier(tmp_path, node):
    job, kills = node
    (tmp_path / "memory.events").write_text(events(6))
    shutil.rmtree(tmp_path / "neighbour")
    kills.poll(100)
    shutil.rmtree(job.path)
    assert kills.kills_in_removed(job, 110) == 1


@pytest.mark.parametrize("name", ["busy", "holder", "writer", "hog", "sleeper"])
def test_the_real_cgroup_of_a_job_is_found_and_shows_what_the_job_did(tmp_path, monkeypatch, name):
    monkeypatch.setattr(cgroups, "_BLOCK_DEVICES", tmp_path / "block")
    job = json.loads(CAPTURED.read_text())[name]
    for path, text in job["files"].items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    slot = re.search(r"slot1_\d", job["of_job"])[0]
    assert find_cgroup(tmp_path, job["of_job"], job["of_starter"], "slot1") is None
    values, waited = find_cgroup(tmp_path, job["of_job"], job["of_starter"], slot).read()
    # Beyond what Python itself takes.
    assert values["memory_bytes"] == pytest.approx(300e6 * (name == "holder"), abs=10e6)
    assert values["written_bytes"] == pytest.approx(50e6 * (name == "writer"), abs=1e6)
    assert values["memory_peak_bytes"] >= values["memory_bytes"]
    assert values["cpu_seconds"] > 0
    assert (values["processes"], values["oom_kills"], values["swap_bytes"]) == (1, 0, 0)
    assert waited.keys() == {"cpu_pressure", "memory_pressure", "io_pressure"}
