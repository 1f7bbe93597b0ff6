"""Runs are charged for what they held: exclusive nodes whole, and released nodes until they were given back."""

import shutil
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobledger_consumers.ledger.runs import reconcile_runs
from jobledger_consumers.ledger.shares import host_allocations
from jobledger_consumers.ledger.state import encode_state
from jobledger_schemas import decode, encode
from jobledger_schemas.events import Finished
from tests.support.captures import DATA
from tests.support.folding import fields, read_all, records_of, states_of
from tests.support.openpbs import (
    START,
    T0,
    append,
    line,
    pbs_events,
    pbs_source,
    placed_on,
    read_apart,
    record,
    run_in_any_order,
    run_record,
    spool_line,
)

HOUR = 3600
FOUR = {name: [16, 16] for name in "abcd"}
ONE = {"a": [16, 16]}
EXCLUSIVE = {"more": "Resource_List.place=scatter:exclhost "}
LICENCE = line("L", "license", T0, "floating license hour:0")


def release(after, wall, before, following, **options):
    return run_record("u", after, before, wall=wall, **options) + run_record("c", after, following, **options)


def end(after, last_wall, first, last, **options):
    return run_record("e", after, last, wall=last_wall, **options) + run_record(
        "E", after, first, wall=after, **options
    )


def core_seconds_by_host(events):
    (state,) = states_of(decode(encode(event)) for event in events).values()
    held = Counter()
    for settled in reconcile_runs(state, T0, running=False):
        for each in host_allocations(settled.run, None):
            held[each.host] += each.cores * each.seconds(settled.run.wall_seconds)
    return held


def random_run(random):
    """Its records, one step at a time; the hook's line; and the core seconds of each host."""
    first = hosts = {name: [8 * random.randint(1, 3) for _ in range(random.randint(1, 2))] for name in "abcde"}
    account = {"account": random.choice([None, "grant 7", "two\nlines"])}
    steps, held, now = [run_record("S", 0, hosts, **account)], Counter(), 0
    for is_last in [False] * random.randint(1, 3) + [True]:
        now += (wall := random.randint(1, 5000))
        held.update({name: sum(vnodes) * wall for name, vnodes in hosts.items()})
        if not is_last:
            name = random.choice(list(hosts)[1:])
            kept = {each: vnodes[:-1] if each == name else vnodes for each, vnodes in hosts.items()}
            kept = {each: vnodes for each, vnodes in kept.items() if vnodes}
            steps.append(release(now, wall, hosts, kept, **account))
            hosts = kept
    if random.random() < 0.5:
        return [*steps, end(now, wall, first, hosts, **account)], spool_line(wall=now, **placed_on(hosts)), held
    hook = spool_line(wall=now, substate=63, Exit_status=-11, **placed_on(hosts), **{"resources_used.walltime": None})
    return [*steps, run_record("R", now, hosts, wall=now, status=-11, **account)], hook, held


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_releases_in_files_that_are_read_apart_and_in_any_order(tmp_path_factory, random):
    steps, hook, held = random_run(random)
    files = [steps[0]]
    for step in steps[1:]:
        files[-1:] = [files[-1] + step] if random.random() < 0.4 else [files[-1], step]
    # Another job's record shows the zone.
    readings = read_apart(tmp_path_factory.mktemp("apart"), [hook, *(text + record("Q", "2.pbs1") for text in files)])
    random.shuffle(readings)
    events = [event for event in chain(*readings) if event.job.job_id == "1.pbs1"]
    assert core_seconds_by_host(events) == held
    (run,) = records_of(events)[1]
    assert fields(run, "core_seconds", "gpu_seconds", "flags") == (held.total(), held.total() / 8, [])
    assert run["hosts"] == list("abcde")


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_releases_with_a_restart_and_a_new_day_after_each(tmp_path_factory, random):
    steps, hook, held = random_run(random)
    folder, events, checkpoint = tmp_path_factory.mktemp("followed"), [], None
    append(folder / "spool/20261222.jobobit", hook)
    for day, step in enumerate(steps):
        append(folder / f"accounting/2026122{day}", step)
        source = pbs_source(folder / "accounting", folder / "spool", checkpoint, wait_seconds=600)
        events += read_all(source)
        assert source.stats.is_whole
        checkpoint = source.checkpoint()
        source.close()
    assert core_seconds_by_host(events) == core_seconds_by_host(events[-1:]) == held


def test_the_last_phase_dates_a_release_whose_records_were_not_read(tmp_path):
    run = run_in_any_order(tmp_path, end(4 * HOUR, 3 * HOUR, FOUR, ONE), LICENCE + release(HOUR, HOUR, FOUR, ONE))
    assert fields(run, "cores", "core_seconds") == (128, (128 + 96) * HOUR)


def test_a_rerun_begins_with_all_its_nodes_again(tmp_path):
    text = run_record("S", 0, FOUR) + release(100, 100, FOUR, ONE) + run_record("R", 300, ONE, wall=300, status=-11)
    text += run_record("S", 0, FOUR, start=START + 500) + run_record("E", 50, FOUR, wall=50, start=START + 500)
    (events,) = read_apart(tmp_path, [text])
    for told in (events, [event for event in events if isinstance(event, Finished)]):
        assert [run["core_seconds"] for run in records_of(told)[1]] == [128 * 100 + 32 * 200, 128 * 50]


def test_a_release_after_a_suspension_is_dated_by_the_clock_if_the_node_is_far_off(tmp_path):
    text = run_record("S", 0, FOUR) + line("z", "1.pbs1", START + 600, "") + line("r", "1.pbs1", START + 1600, "")
    text += release(2000, 0, FOUR, ONE) + run_record("E", 3000, FOUR, wall=2000)
    assert fields(run_in_any_order(tmp_path, text), "core_seconds", "flags") == (128 * 1000 + 32 * 1000, [])


def test_spare_nodes_that_are_dropped_at_the_start(tmp_path):
    text = run_record("S", 0, FOUR) + run_record("s", 5, ONE) + run_record("E", 1000, FOUR, wall=1000)
    assert run_in_any_order(tmp_path, text)["core_seconds"] == 128 * 5 + 32 * 995


def test_a_release_swallows_no_record_between_it_and_its_start(tmp_path):
    text = run_record("S", 0, FOUR, account="a") + record("E", "2.pbs1") + release(900, 900, FOUR, ONE, account="a")
    jobs, _ = records_of(*read_apart(tmp_path, [text]))
    assert [fields(job, "state", "flags") for job in jobs] == [("running", []), ("finished", [])]


def test_an_account_cannot_release_nodes(tmp_path):
    account = {"account": f"x\n{release(1, 1, FOUR, ONE)}y"}
    text = run_record("S", 0, FOUR, **account) + run_record("E", 1000, FOUR, wall=1000, **account)
    assert fields(run_in_any_order(tmp_path, text), "core_seconds", "flags") == (128_000, ["record_ambiguous"])


def test_exclusive_nodes_from_the_start_the_end_and_the_hook_in_any_order(tmp_path):
    hosts = {"a": [1], "b": [32]}
    start, ending = (
        run_record("S", 0, hosts, assigned=128, **EXCLUSIVE),
        run_record("E", 100, hosts, wall=100, **EXCLUSIVE),
    )
    hook = spool_line(**placed_on(hosts), **{"Resource_List.place": "scatter:exclhost"})
    for texts in ((start, ending, hook), (start + ending, ending, hook)):
        assert fields(run_in_any_order(tmp_path, *texts), "cores", "core_seconds", "flags") == (128, 12_800, [])
    assert core_seconds_by_host(chain(*read_apart(tmp_path, [start, hook]))) == {"a": 6400, "b": 6400}
    assert fields(run_in_any_order(tmp_path, ending, hook), "cores", "flags") == (33, ["cores_missing"])


@pytest.mark.parametrize("kept", [64, 96])
def test_exclusive_nodes_of_which_one_is_released(tmp_path, kept):
    both, one = {"a": [4], "b": [4]}, {"a": [4]}
    text = run_record("S", 0, both, assigned=128, **EXCLUSIVE) + release(
        1000, 1000, both, one, assigned=kept, **EXCLUSIVE
    )
    events = chain(*read_apart(tmp_path, [text, end(3000, 2000, both, one, **EXCLUSIVE)]))
    assert core_seconds_by_host(events) == {"a": kept * 3000, "b": (128 - kept) * 1000}


def test_hosts_that_gave_unlike_amounts_beyond_the_most_that_are_listed(tmp_path):
    hosts = {f"a-host-with-a-long-name-{index}": [1 + index % 2] for index in range(6000)}
    held = core_seconds_by_host(*read_apart(tmp_path, [run_record("E", 10, hosts, wall=10)]))
    assert (len(held), held[None], held["a-host-with-a-long-name-1"], held.total()) == (5001, 15_000, 20, 90_000)


def test_a_state_does_not_grow_by_every_host_at_every_release(tmp_path):
    phases = [{f"n{index}": [8] for index in range(count)} for count in range(200, 100, -1)]
    text = run_record("S", 0, phases[0])
    text += "".join(release(10 * turn, 10, *phases[turn - 1 : turn + 1]) for turn in range(1, 100))
    (events,) = read_apart(tmp_path, [text + end(1000, 10, phases[0], phases[-1])])
    assert core_seconds_by_host(events).total() == sum(80 * len(hosts) for hosts in phases)
    assert len(encode_state(*states_of(events).values())) < 250_000


@pytest.mark.parametrize("sample", ["checkpoint.v2.json", "checkpoint.v3.json"])
def test_the_released_checkpoint_of_a_suspended_run_that_gave_nodes_back(sample, tmp_path, monkeypatch):
    shutil.copytree(DATA / "released_openpbs/v2", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    append(Path("accounting/20261222"), line("r", "1.pbs1", START + 5000, "") + run_record("R", 6000, ONE, status=-11))
    (run,) = records_of(pbs_events(Path("accounting"), checkpoint=Path(sample).read_bytes()))[1]
    assert fields(run, "wall_seconds", "core_seconds") == (3000, 128 * 1000 + 32 * 2000)
