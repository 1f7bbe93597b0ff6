"""What Torque writes differently."""

import pytest

from tests.support.folding import fields, records_of
from tests.support.openpbs import START, T0, line, read_apart


def torque(kind, job_id="1.tq1", *, resources="exec_host=n1/0-1 ", status=0, start=START):
    text = f"user=alice group=physics jobname=sim queue=batch ctime={T0} qtime={T0} etime={T0} start={start} "
    text += f"owner=alice@login {resources}"
    if kind == "E":
        text += (
            f"session=7 end={start + 100} Exit_status={status} resources_used.cput=60 resources_used.walltime=00:01:40"
        )
    return line(kind, job_id, start + 100 * (kind == "E"), text)


def jobs_of(tmp_path, text):
    return records_of(*read_apart(tmp_path, [text]))[0]


@pytest.mark.parametrize(
    ("resources", "cores", "gpus"),
    [
        ("exec_host=a/0-3,8,10-11+b/5", 8, 0),
        ("exec_host=a/0+a/1+b/0 exec_gpus=a-gpu/0+a-gpu/1+b-gpu/3 Resource_List.nodes=2:gpus=1", 3, 3),
        ("exec_host=a.org/0-7 exec_gpus=a.org-gpu/0-2,5", 8, 4),
        ("exec_host=a/0+b/0 Resource_List.gpus=1 Resource_List.procs=2", 2, 2),
        ("Resource_List.gpus=2 Resource_List.ncpus=4", 4, 2),
        ("Resource_List.gpus=2 Resource_List.nodes=3:ppn=4", 12, 6),
        ("Resource_List.nodes=2:ppn=8:gpus=2:exclusive_process+big:ppn=4:gpus=1", 20, 5),
        ("Resource_List.gres=gpus:2 Resource_List.nodes=1:ppn=4", 4, 2),
        ("exec_host=a/0-3 Resource_List.neednodes=1:ppn=4:gpus=1", 4, 1),
        ("exec_host=a/0-3 Resource_List.nodect=1:ppn=4:gpu=4", 4, 4),
        ("Resource_Request_2.0=-L tasks=2:lprocs=4:gpus=1 -L tasks=1:lprocs=1:gpus=2", 9, 4),
    ],
)
def test_cores_and_gpus(tmp_path, resources, cores, gpus):
    (job,) = jobs_of(tmp_path, "".join(torque(kind, resources=f"{resources} ") for kind in "SE"))
    assert fields(job, "core_seconds", "gpu_seconds", "flags") == (100 * cores, 100 * gpus, [])


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (-4, ("lost", "node_fault")),
        (-9, ("failed", "other")),
        (-10, ("killed", "out_of_memory")),
        (-11, ("killed", "time_limit")),
        (-12, ("killed", "time_limit")),
        (-14, ("failed", "node_fault")),
        (-17, ("failed", "other")),
    ],
)
def test_exit_statuses_even_after_a_delete(tmp_path, status, expected):
    text = torque("S") + line("D", "1.tq1", START + 99, "requestor=root@tq1") + torque("E", status=status)
    assert [fields(job, "outcome", "failure_class") for job in jobs_of(tmp_path, text)] == [expected]


def test_subjobs_in_either_form(tmp_path):
    jobs = jobs_of(tmp_path, torque("E", "8-0.tq1") + torque("E", "8-12.tq1") + torque("E", "9[0].tq1"))
    assert {job["job_id"]: job["array_id"] for job in jobs} == {
        "8-0.tq1": "8[].tq1",
        "8-12.tq1": "8[].tq1",
        "9[0].tq1": "9[].tq1",
    }


def test_a_rerun_whose_record_is_empty_keeps_its_time(tmp_path):
    text = torque("S") + line("R", "1.tq1", START + 900, "") + "".join(torque(kind, start=START + 950) for kind in "SE")
    (job,) = jobs_of(tmp_path, text)
    assert fields(job, "run_count", "core_seconds", "outcome") == (2, 2000, "succeeded")
