"""The type of a run's GPUs, from each of HTCondor's sources, and what `doctor` says of it."""

from contextlib import closing
from dataclasses import replace

import pytest

from jobledger.settings.sections import Settings
from jobledger_consumers.ledger.runs import reconcile_runs
from jobledger_producers.htcondor import bindings, checks
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas.events import Finished
from tests.support.captures import DATA
from tests.support.doctor import found
from tests.support.folding import events_of, read_all, source_of, states_of
from tests.support.ingesting import read_events
from tests.support.queue_logs import T0, text

CAPTURE = DATA / "gpus"
A100, T4 = "NVIDIA A100", "Tesla T4"
# 1 and 5 were submitted with a type of their own. 2 had no GPU, and 5 had three of two models. The owner of 3 edited
# its type to T4 as it ran. 4 was held, and then ran on the other model.
TRUE_TYPES = {"1.0": [A100], "2.0": [None], "3.0": [A100], "4.0": [T4, A100], "5.0": [None]}
NO_TYPES = {job: [None] * len(types) for job, types in TRUE_TYPES.items()}


def types_of(events):
    return {
        state.description.job.job_id: [each.run.gpu_type for each in reconcile_runs(state, None, running=False)]
        for state in states_of(events).values()
    }


def sent_types(events):
    return [run.gpu_type for event in events if isinstance(event, Finished) for run in event.runs]


def logged_events(path, **attributes):
    with closing(EventLogSource(path, None, (), AttributeSettings(**attributes))) as source:
        return read_all(source)


def start(log, job, at, **attributes):
    log.status(job, 2, at)
    log.start_shadow(job, at, JobCurrentStartDate=T0 + at, RemoteHost=text("slot1@node1"), **attributes)


@pytest.mark.parametrize("name", ["job_queue.log", "epoch_history", "event.log"])
def test_a_source_that_shows_each_run_gives_its_true_type(name):
    assert types_of(read_events(CAPTURE / name)[0]) == TRUE_TYPES


def test_history_alone_has_only_the_last_runs_type_as_it_was_left():
    assert types_of(read_events(CAPTURE / "history")[0]) == TRUE_TYPES | {"3.0": [T4], "4.0": [None, A100]}


def test_a_start_that_was_seen_outweighs_an_edit_in_history_across_a_restart(tmp_path):
    whole, log = (CAPTURE / "job_queue.log").read_bytes(), tmp_path / "job_queue.log"
    log.write_bytes(whole[: whole.index(b'103 3.0 MachineAttrGPUs_DeviceName0 "Tesla T4"')])
    with closing(source_of(log)) as source:
        before, checkpoint = read_all(source), source.checkpoint()
    history = read_events(CAPTURE / "history")[0]
    assert types_of(before + history) == types_of(history + before) == TRUE_TYPES
    log.write_bytes(whole)
    with closing(source_of(log, checkpoint)) as source:
        assert types_of(read_all(source))["3.0"] == [A100]


def test_each_run_is_priced_by_its_type(jobledger):
    jobledger.configure(policy={"prices": [{"gpu_hour": 3.5}, {"gpu_types": ["*T4"], "gpu_hour": 1.5}]})
    jobledger("ingest", CAPTURE / "job_queue.log", CAPTURE / "history")
    priced = {(run["gpu_type"], run["tariff"]) for run in jobledger.export("runs") if run["gpus"]}
    assert priced == {(A100, "gpu_hour=3.5"), (T4, "gpu_hour=1.5"), (None, "gpu_hour=3.5")}


def test_a_dropped_type_is_in_no_event():
    drop = ("MachineAttr*",)
    for events in events_of(CAPTURE / "job_queue.log", drop=drop), logged_events(CAPTURE / "event.log", drop=drop):
        assert types_of(events) == NO_TYPES
        assert A100 not in repr(events)


@pytest.mark.parametrize(
    ("submitted", "written", "given", "expected"),
    [
        ({"RequestGpus": 1}, {"MachineAttrCUDADeviceName0": text(T4)}, 1, T4),
        ({}, {"MachineAttrGPUs_DeviceName0": text(T4)}, 2, T4),
        ({"RequestGpus": 1}, {"MachineAttrCUDADeviceName0": text(T4)}, 0, None),
        ({"RequestGpus": 1, "MachineAttrGPUs_DeviceName0": text(T4)}, {}, 1, None),
        ({"RequestGpus": 1, "Mine": text(T4)}, {"MachineAttrGPUs_DeviceName0": "Mine"}, 1, None),
        ({"RequestGpus": 1}, {"MachineAttrGPUs_DeviceName0": text("x" * 9999)}, 1, "x" * 255),
    ],
    ids=["older name", "not requested", "no GPU given", "preset", "expression", "long"],
)
def test_only_what_the_schedd_wrote_for_a_run_with_gpus_counts(log, submitted, written, given, expected):
    job = log.submit(1, **submitted)
    start(log, job, 10, **written)
    log.set(job, GPUsProvisioned=given)
    log.complete(job, 40)
    assert sent_types(events_of(log.path)) == [expected]


def test_a_start_that_the_owner_writes_keeps_the_type(log):
    job = log.submit(1, RequestGpus=1)
    start(log, job, 10, MachineAttrGPUs_DeviceName0=text(A100))
    log.start_shadow(job, 20, JobCurrentStartDate=T0 + 20, MachineAttrGPUs_DeviceName0=text(T4))
    log.complete(job, 40)
    assert sent_types(events_of(log.path)) == [A100, A100]


@pytest.mark.parametrize(("second", "expected"), [(A100, A100), (T4, None)])
def test_a_parallel_run_in_an_event_log_has_a_type_if_all_nodes_agree(tmp_path, second, expected):
    nodes = (
        f"014 (001.000.{node:03}) 2026-03-02 10:00:10 Node {node} executing on host: <10.0.0.{node}:9618>\n"
        f'\tCpus = 1\n\tGPUs = 1\n\tGPUs_GPU_{node} = [ Id = "GPU-{node}"; DeviceName = "{name}" ]\n...\n'
        for node, name in enumerate((A100, second))
    )
    (log := tmp_path / "my.log").write_text(
        "000 (001.000.000) 2026-03-02 10:00:00 Job submitted from host: <10.0.0.9:9618>\n...\n"
        + "".join(nodes)
        + "001 (001.000.000) 2026-03-02 10:00:10 Job executing on host: MPI_job\n...\n"
    )
    assert types_of(logged_events(log)) == {"1.0": [expected]}


def test_doctor_asks_for_the_type_to_be_copied_and_protected_if_prices_need_it(monkeypatch, log):
    configuration = {"JOB_QUEUE_LOG": log.path, "SYSTEM_JOB_MACHINE_ATTRS": "Cpus, gpus_devicename"}
    monkeypatch.setattr(bindings, "_configuration", lambda: configuration)
    assert "GPU" not in found(checks.check_configuration, log.path).text
    report = found(checks.check_configuration, log.path, prices_gpu_types=True)
    assert "does not copy CUDADeviceName to jobs" in report.problem
    assert "can edit a job's GPU type" in report.warning
    configuration["SYSTEM_JOB_MACHINE_ATTRS"] += " CUDADeviceName"
    configuration["PROTECTED_JOB_ATTRS"] = "MachineAttrGPUs_DeviceName0 MachineAttrCUDADeviceName0"
    report = found(checks.check_configuration, log.path, prices_gpu_types=True)
    assert "copies the type of their GPUs" in report.ok
    assert "GPU" not in report.problem + report.warning


def test_doctor_names_a_pattern_that_drops_the_type():
    context = Settings(attributes=AttributeSettings(drop=("*DeviceName*",))).source_context()
    assert not found(checks.check_machine_attributes_are_sent, context).problem
    report = found(checks.check_machine_attributes_are_sent, replace(context, prices_gpu_types=True))
    assert "no run gets its GPU type from GPUs_DeviceName" in report.problem
