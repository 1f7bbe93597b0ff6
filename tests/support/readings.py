"""Readings of a made-up pool."""

from jobledger_schemas.events import Reading

GIB = 2**30


def reading(time, used, *, pool="cm", every=300, cores=100, wanted=0, **more):
    figures = {"gpus": 4, "used_gpus": 1, "memory_bytes": 400 * GIB, "used_memory_bytes": used * GIB, "idle_jobs": 2}
    return Reading(pool, int(time), every, cores, used, wanted_cores=wanted, **figures | more)
