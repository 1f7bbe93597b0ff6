"""Events of one job that no producer would send together."""

from msgspec.structs import replace

from jobledger_schemas import events as e
from jobledger_schemas.terms import Outcome, RunEnding, State
from tests.support.queue_logs import T0

JOB = e.Job(f"ap#1.0#{T0}", "htcondor", "ap", "1.0", owner="alice")


def arbitrary_event(random):
    """Few distinct values, so that events often tie and contradict each other."""

    def pick(*choices):
        return random.choice(choices)

    def flip():
        return random.choice((True, False))

    def run():
        start, wall = T0 + pick(0, 0, 100, 200), pick(None, 0.0, 1.0, 50.0, 500.0, -1.0, 1e300)
        end = start + int(wall) if wall is not None and wall < 1000 else None
        shape = {"reconnects": pick(0, 1), "observed": flip(), "cores": pick(None, 1, 4), "gpus": pick(0, 1)}
        usage = {"ended": pick(None, *RunEnding), "end_time": end, "wall_seconds": wall, "cpu_seconds": pick(None, 7.0)}
        later = {"saved_seconds": pick(None, 20.0), "attribution": pick(None, None, e.Attribution(project="z"))}
        later |= {
            "last_seen_time": pick(None, start + 30),
            "shares": pick((), (e.Share("a", 3, seconds=9.0), e.Share("b", 1))),
        }
        trust = pick(0, 0, 1, 2)
        return e.Run(start, random.randint(0 if trust else 1, 6), **shape, **usage, **later, trust=trust)

    dag = pick(None, e.Dag("A"), e.Dag("A", "p1", "r"), e.Dag("A", "p2", "r"))
    job = replace(JOB, project=pick("x", "y", None), dag=dag, chargeable=random.choice((True, True, False)))
    status = e.Status(pick(*State), T0 + pick(0, 5), random.randint(0, 2), random.randint(0, 30))
    common = (job, status, e.Position("queue_log", 1, 1, pick(1, 2)), flip(), pick(1.0, 2.0))
    earlier = pick(
        None, e.EarlierRuns(random.randint(1, 4), pick(None, T0 - 50, T0 + 150), pick(None, 80.0), pick(None, 9.0))
    )
    ad = pick(None, e.Ad({"a": pick(1, "1")}, {}), e.Ad({"a": 1}, {"b": 2}, truncated=True))
    return pick(
        e.Submitted(*common, ad),
        e.Updated(*common, ad),
        e.Held(*common, e.Hold(status.hold_count, reason=pick(None, "a", "b"))),
        e.Released(*common),
        e.RunStarted(*common, run(), earlier),
        e.RunEnded(*common, run(), earlier),
        e.Finished(
            *common, e.End(pick(*Outcome), T0 + pick(1, 2), trust=pick(0, 1, 2, 3)), (run(), run()), earlier, ad
        ),
    )
