"""Made-up samples, as a node agent sends them."""

from jobledger_schemas.events import Sample, SeriesTotals, Summary
from tests.support.queue_logs import T0, job_id


def watch(job, start, memory, *, every=10, owner="alice", host="node1", script=None, at=0, **summary):
    """The samples of the run that began at `start`, one for each value. The second and the last have totals."""
    samples, first = [], T0 + start + every
    for count, value in enumerate(memory, 1):
        totals = SeriesTotals(count, sum(memory[:count]), max(memory[:count]), value)
        is_last = count == len(memory)
        so_far = Summary(first, count, is_last, {"memory_bytes": totals}, {script: totals} if script else {}, **summary)
        samples.append(
            Sample(
                *(job_id(job, at), T0 + start, T0 + start + every * count, host, "slot1_1", owner),
                values={"memory_bytes": value},
                script_values={script: value} if script else {},
                summary=so_far if is_last or count == 2 else None,
            )
        )
    return samples
