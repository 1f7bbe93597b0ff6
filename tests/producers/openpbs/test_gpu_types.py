"""The type of a run's GPUs, from a site's own resource."""

import pytest

from jobledger_consumers.ledger.runs import reconcile_runs
from jobledger_producers.openpbs.jobs.gpu_types import gpu_type_of
from tests.support.folding import states_of
from tests.support.openpbs import T0, append, life, pbs_events, pbs_source, read_apart, record, spool_line

SELECT = "Resource_List.select"


def typed(name):
    return {"resources": f"Resource_List.gpu_type={name} "}


def types_of(events):
    (state,) = states_of(events).values()
    return [each.run.gpu_type for each in reconcile_runs(state, None, running=False)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({SELECT: "1:ngpus=1"}, None),
        ({SELECT: "1:ngpus=1", "Resource_List.gpu_type": "gp100"}, "gp100"),
        ({"Resource_List.gputype": 3090}, "3090"),
        ({"Resource_List.gpu_model": "x" * 999}, "x" * 255),
        ({SELECT: "2:ngpus=1:gpu_model=a100", "Resource_List.gpu_model": "t4"}, "a100"),
        ({SELECT: "1:ngpus=1:gpu_type=t4", "resource_assigned.gpu_type": "a100"}, "a100"),
        ({SELECT: "1:ngpus=1:gpu_type=t4", "exec_vnode": "(n[0]:ncpus=1+n[1]:ngpus=1:gpu_type=a100)"}, "a100"),
        ({SELECT: '1:ncpus=4:ngpus=0+2:ngpus=1:GPU_TYPE="RTX 6000"'}, "RTX 6000"),
        ({SELECT: "1:ncpus=4:gpu_type=a100"}, "a100"),
        ({SELECT: "1:ngpus=1:gpu_type=t4+1:ngpus=1:gpu_type=a100"}, None),
        ({SELECT: "1:ngpus=1:gpu_type=t4+8:ngpus=4", "Resource_List.gpu_type": "t4"}, None),
        ({SELECT: "1:ncpus=1:gpu_type=t4+8:ngpus=4"}, None),
        ({SELECT: '1:ngpus=4:note="x:gpu_type=t4"'}, None),
        ({SELECT: "1:ngpus=4:my_gpu_type=t4"}, None),
    ],
)
def test_what_was_assigned_wins_and_must_hold_for_all_gpus(fields, expected):
    assert gpu_type_of(fields) == expected


def test_each_run_has_the_type_of_its_start_across_a_restart(tmp_path):
    day = tmp_path / "accounting/20261222"
    append(day, record("S", **typed("t4")) + record("R", status=-11, **typed("t4")))
    source = pbs_source(day.parent)
    list(iter(source.read, None))
    checkpoint = source.checkpoint()
    source.close()
    second = {"start": T0 + 500, "run_count": 2}
    append(day, record("S", **second, **typed("a100")) + record("E", **second, **typed("t4")))
    assert types_of(pbs_events(day.parent, checkpoint=checkpoint)) == ["t4", "a100"]
    assert types_of(pbs_events([day])) == ["t4", "a100"]


@pytest.mark.parametrize(("in_log", "in_hook"), [(typed("a100"), None), ({}, "a100")])
def test_either_of_the_log_and_the_hook_can_give_it(tmp_path, in_log, in_hook):
    call = spool_line(**{"Resource_List.ngpus": 2, "Resource_List.gpu_type": in_hook})
    log, hook = read_apart(tmp_path, [life(**in_log), call])
    assert types_of(log + hook) == types_of(hook + log) == ["a100"]


def test_a_run_without_gpus_has_no_type(tmp_path):
    (events,) = read_apart(tmp_path, [spool_line(**{"Resource_List.ncpus": 1, "Resource_List.gpu_type": "a100"})])
    assert [run.gpu_type for run in events[-1].runs] == [None]


def test_a_dropped_type_is_in_no_event(tmp_path):
    append(day := tmp_path / "accounting/20261222", life(**typed("a100")))
    assert "a100" not in repr(pbs_events(day.parent, drop=("*gpu_type",)))
