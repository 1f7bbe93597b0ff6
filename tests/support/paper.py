"""Jobs as one writes them on paper, for figures that are worked out by hand."""

from datetime import UTC, datetime
from itertools import count

import msgspec
from msgspec.structs import replace

from jobledger_consumers.ledger.policy import Policy, PolicySettings
from jobledger_schemas import events as e
from jobledger_schemas.terms import Outcome, RunEnding, State

HOUR, GIB, MIB = 3600, 2**30, 2**20
_numbers = count(1)


def at(text):
    moment = datetime.fromisoformat(text if len(text) > 5 else f"2026-03-02T{text}")
    return int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


def run(start, end, ended="exited", *, cores=1, cpu=0.0, host="node1", code=0, **more):
    """A time without a date is on 2 March 2026. With no end it is running."""
    given = {"hosts": (host,), "cores": cores, "gpus": 0} | more
    if end is None:
        return e.Run(at(start), 0, **given)
    usage = {"end_time": at(end), "wall_seconds": float(at(end) - at(start)), "cpu_seconds": cpu}
    return e.Run(at(start), 0, ended=RunEnding(ended), exit_code=code if ended == "exited" else None, **usage | given)


def job(*runs, outcome="succeeded", submitted=None, memory=GIB, holds=(), end=None, ad=None, **described):
    """The one event that tells all of it."""
    runs = tuple(replace(each, attempt=number) for number, each in enumerate(runs, 1))
    born, number = at(submitted) if submitted else runs[0].start_time, f"{next(_numbers)}.0"
    described = {"scheduler": "ap1", "owner": "alice", "request": e.Resources(1, 0, memory)} | described
    about = e.Job(f"{described['scheduler']}#{number}#{born}", "htcondor", job_id=number, submit_time=born, **described)
    source = {"position": e.Position("queue_log", 1, 1, 1), "observed": True, "read_time": 0}
    if runs and runs[-1].ended is None:
        return e.RunStarted(about, e.Status(State.RUNNING, runs[-1].start_time, len(runs)), **source, run=runs[-1])
    last = runs[-1] if runs else e.Run(born, 0, end_time=born)
    ending = e.End(Outcome(outcome), last.end_time, last.exit_code, last.exit_signal)
    status = e.Status(State.FINISHED, ending.time, len(runs), len(holds))
    return e.Finished(
        about, status, **source, end=replace(ending, **end or {}), runs=runs, ad=e.Ad(ad or {}, {}), holds=holds
    )


def policy(zone=UTC, **settings):
    return Policy(msgspec.convert(settings, PolicySettings), zone)
