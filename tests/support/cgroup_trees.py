"""Files laid out as the kernel's Documentation/admin-guide/cgroup-v2.rst describes them."""

from pathlib import Path

from jobledger_producers.htcondor.node.measure.cgroups import Cgroup

# Real files, of the jobs of `make test-host`, which writes this if it is missing.
CAPTURED = Path(__file__).parents[1] / "data/cgroups.json"
SLOT = "condor_var_lib_condor_execute_slot1_1@node.example.org"


def pressure(some_seconds):
    return (
        f"some avg10=1.00 avg60=2.00 avg300=3.00 total={round(some_seconds * 1e6)}\n"
        "full avg10=0.00 avg60=0.00 avg300=0.00 total=7\n"
    )


def events(oom_kills):
    return f"low 0\nhigh 3\nmax 40\noom 9\noom_kill {oom_kills}\noom_group_kill 0\n"


def write_cgroup(folder, cpu_seconds=12.5, waited=1, oom_kills=0, pids=()):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {
        "cpu.stat": f"usage_usec {round(cpu_seconds * 1e6)}\nuser_usec 1\nsystem_usec 2\nnr_periods 0\n",
        "memory.current": "9000\n",
        "memory.peak": "9500\n",
        "memory.stat": "anon 4000\nfile 5000\nkernel 30\nshmem 96\nanon_thp 0\n",
        "memory.swap.current": "512\n",
        "memory.events": events(oom_kills),
        "io.stat": "4095:0 rbytes=100 wbytes=20 rios=1 wios=2 dbytes=7 dios=1\n4095:16 rbytes=1 wbytes=2\n",
        "pids.current": "64\n",
        "cgroup.procs": "".join(f"{pid}\n" for pid in pids),
        "cpu.pressure": pressure(waited),
        "memory.pressure": pressure(0),
        "io.pressure": pressure(waited * 100),
    }.items():
        (folder / name).write_text(text)
    return Cgroup(str(folder), folder.stat().st_ino)
