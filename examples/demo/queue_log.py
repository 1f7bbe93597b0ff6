"""Writes the pool's month as a schedd would, in a job_queue.log."""

import json
from collections.abc import Iterator

from examples.demo.pool import DAG_SIZE, DAY, DOMAIN, SCHEDULER, Cluster, Ending, Pool, Run

_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD = 1, 2, 3, 4, 5
_VANILLA_UNIVERSE, _SCHEDULER_UNIVERSE = 5, 7
# How long owners leave a job on hold before they remove it.
_PATIENCE = 2 * DAY

# A time, and the lines of the transaction that the schedd writes then.
Transaction = tuple[int, str]


def job_id(cluster: Cluster, proc: int) -> str:
    return f"{SCHEDULER}#{cluster.number}.{proc}#{cluster.time}"


def queue_log(pool: Pool, now: int) -> str:
    dag_of = {node.number: cluster for cluster in pool.clusters for node in cluster.nodes}
    transactions: list[Transaction] = []
    for cluster in pool.clusters:
        transactions.append((cluster.time, _submit(cluster, dag_of.get(cluster.number))))
        transactions += _dag_progress(cluster)
        lives = [list(_life(cluster, proc, now)) for proc in range(len(cluster.jobs))]
        transactions += (step for life in lives for step in life)
        if all(lives):
            transactions.append((max(life[-1][0] for life in lives), f"102 0{cluster.number}.-1\n"))
    transactions.sort(key=lambda each: each[0])
    start = f"107 1 CreationTimestamp {pool.clusters[0].time}\n101 0.0 Job Machine\n"
    return start + "".join(f"105 \n{lines}106 \n" for time, lines in transactions if time <= now)


def _set(key: str, **attributes: str | float | None) -> str:
    """None deletes an attribute. These values look the same in JSON and in a ClassAd."""
    return "".join(
        f"104 {key} {name}\n" if value is None else f"103 {key} {name} {json.dumps(value)}\n"
        for name, value in attributes.items()
    )


def _folder(cluster: Cluster) -> str:
    return f"/home/{cluster.work.owner}/run{cluster.number}"


def _submit(cluster: Cluster, dag: Cluster | None) -> str:
    work, key = cluster.work, f"0{cluster.number}.-1"
    lines = f"101 {key} Job Machine\n" + _set(
        key,
        ClusterId=cluster.number,
        QDate=cluster.time,
        Owner=work.owner,
        User=f"{work.owner}@{DOMAIN}",
        AcctGroup=work.group,
        JobBatchName=work.name,
        JobUniverse=_SCHEDULER_UNIVERSE if cluster.nodes else _VANILLA_UNIVERSE,
        Iwd=_folder(dag or cluster),
        Cmd="/usr/bin/condor_dagman" if cluster.nodes else f"/home/{work.owner}/bin/{work.name.removesuffix('.dag')}",
        RequestCpus=work.cores,
        RequestGPUs=work.gpus,
        RequestMemory=work.asked_gib * 1024,
    )
    if cluster.nodes:
        lines += _set(key, Arguments=f"-Dag {work.name}")
    if dag:
        lines += _set(key, DAGManJobId=dag.number, DAGNodeName=cluster.node_name)
    for proc in range(len(cluster.jobs)):
        key = f"{cluster.number}.{proc}"
        lines += f"101 {key} Job Machine\n" + _set(key, GlobalJobId=job_id(cluster, proc), ProcId=proc)
        lines += _set(key, Err=f"{key}.err", JobStatus=_IDLE, EnteredCurrentStatus=cluster.time)
    return lines


def _dag_progress(dag: Cluster) -> Iterator[Transaction]:
    key, done, failed = f"{dag.number}.0", 0, 0
    if dag.nodes:
        yield dag.time + 5, _set(key, DAG_NodesTotal=DAG_SIZE, DAG_NodesDone=0, DAG_NodesFailed=0, DAG_Status=0)
    for run in sorted((node.jobs[0][-1] for node in dag.nodes), key=lambda run: run.end):
        done, failed = done + (run.exit_code == 0), failed + (run.exit_code != 0)
        yield run.end + 5, _set(key, DAG_NodesDone=done, DAG_NodesFailed=failed, DAG_Status=2 if failed else 0)


def _life(cluster: Cluster, proc: int, now: int) -> Iterator[Transaction]:
    """What follows a job's submit. Its last transaction takes it out of the queue."""
    key, wall, cpu = f"{cluster.number}.{proc}", 0, 0
    for count, run in enumerate(cluster.jobs[proc], 1):
        yield run.start, _start(key, cluster, run, count)
        if run.start <= now < run.end:
            yield now, _set(key, LastJobLeaseRenewal=now, RemoteUserCpu=round(run.busy_cores * (now - run.start)))
        seconds = run.end - run.start
        used = round(run.busy_cores * seconds)
        wall, cpu = wall + seconds, cpu + used
        lines = _set(key, RemoteUserCpu=used, CumulativeRemoteUserCpu=cpu, ResidentSetSize=round(run.peak_gib * 2**20))
        lines += _set(key, ShadowBday=None, LastRemoteWallClockTime=seconds, RemoteWallClockTime=wall)
        yield run.end, lines + _set(key, EnteredCurrentStatus=run.end) + _ending(key, cluster, run)
        if run.ending is Ending.EXITED:
            yield run.end, f"102 {key}\n"
        elif run.ending is not Ending.EVICTED:
            time, reason = run.end + _PATIENCE, f"via condor_rm (by user {cluster.work.owner})"
            yield time, _set(key, JobStatus=_REMOVED, EnteredCurrentStatus=time, RemoveReason=reason)
            yield time, f"102 {key}\n"


def _start(key: str, cluster: Cluster, run: Run, count: int) -> str:
    work = cluster.work
    lines = _set(key, JobStatus=_RUNNING, EnteredCurrentStatus=run.start, JobCurrentStartDate=run.start)
    lines += _set(key, ShadowBday=run.start, JobRunCount=count, NumJobStarts=count, RemoteUserCpu=0, RemoteSysCpu=0)
    if count == 1:
        lines += _set(key, JobStartDate=run.start)
    if run.node:
        lines += _set(key, RemoteHost=f"slot1@{run.node}.{DOMAIN}", CpusProvisioned=work.cores)
        lines += _set(key, GPUsProvisioned=work.gpus, MemoryProvisioned=work.asked_gib * 1024)
    return lines


def _ending(key: str, cluster: Cluster, run: Run) -> str:
    match run.ending:
        case Ending.EXITED:
            return _set(key, JobStatus=_COMPLETED, ExitBySignal=False, ExitCode=run.exit_code, CompletionDate=run.end)
        case Ending.EVICTED:
            return _set(key, JobStatus=_IDLE, LastVacateTime=run.end, VacateReasonCode=1004)
        case Ending.OUT_OF_MEMORY:
            code, subcode = 34, 102
            reason = f"Job has gone over cgroup memory limit of {cluster.work.asked_gib * 1024} megabytes."
        case Ending.INPUT_MISSING:
            code, subcode = 13, 2
            reason = (
                f"Transfer input files failure at access point {SCHEDULER}. Details: reading from file "
                f"{_folder(cluster)}/recipe.dat: (errno 2) No such file or directory"
            )
    return _set(key, JobStatus=_HELD, NumHolds=1, HoldReason=reason, HoldReasonCode=code, HoldReasonSubCode=subcode)
