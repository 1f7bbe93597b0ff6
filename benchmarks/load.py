"""A seeded generator of queue logs and history files, which multiplies the real captures.

Each job lives a captured job's life, record for record, on a slower clock of its own, and with its own owner, files,
machine and usage. About a fifth are in DAGs, a quarter are clusters of one, and the rest come in clusters of up to 50.
One in seven of those outside DAGs is run again, held or removed.
"""

import heapq
import random
import re
from functools import cache
from itertools import count
from typing import NamedTuple

from benchmarks import captured_lives
from benchmarks.captured_lives import TIME, LogWrite

SCHEDULER = "ap1.example.org"
START = 1_780_000_000
# HTCondor's defaults: ALIVE_INTERVAL and SHADOW_QUEUE_UPDATE_INTERVAL.
LEASE_SECONDS, UPDATE_SECONDS = 300, 900
USERS, MACHINES = 80, 2000

_DURATIONS = re.compile(r"Activation\w*Duration|(Committed|Cumulative)(Slot)?Time|\w*WallClockTime|\w*StatsLifetime\w*")
_CPU_TIMES = re.compile(r"(Cumulative)?RemoteUserCpu")
_COUNTERS = re.compile(r"(Recent)?Block(Read|Write)\w+|ScratchDirFileCount")
_UPDATED = """BlockReadKbytes BlockReads BlockWriteKbytes BlockWrites CpusUsage DiskUsage_RAW DiskUsage ImageSize_RAW
    ImageSize RecentBlockReadKbytes RecentBlockReads RecentBlockWriteKbytes RecentBlockWrites ResidentSetSize_RAW
    ResidentSetSize"""


class RunFigures(NamedTuple):
    start_time: int
    end_time: int
    cores: int
    cpu_seconds: float | None


class JobFigures(NamedTuple):
    """What the generator made a job do, worked out with none of the product's code."""

    id: str
    owner: str
    group: str
    chargeable: bool
    outcome: str
    runs: tuple[RunFigures, ...]


class _Submit:
    """What the jobs of one cluster, or of one DAG, have in common."""

    def __init__(self, rng, scheduler, time):
        self.rng, self.scheduler, self.time = rng, scheduler, time
        # A few users submit most jobs.
        user = int(USERS * rng.random() ** 3)
        self.owner, self.group = f"user{user:02}", f"group_{user % 12}"
        self.folder = f"/home/{self.owner}/analysis/{rng.getrandbits(32):08x}"
        self.cores, self.memory = rng.choice((1, 1, 1, 2, 4, 8)), 512 * rng.randint(1, 32)
        # Captured numbers of a DAG's clusters, and those of the copy.
        self.numbers = {}

    def cluster_ad(self, life, number, procs, time):
        rng, owner, folder = self.rng, self.owner, self.folder
        ad = {name: re.sub(r"/pools/\w+/work", folder, value) for name, value in life.cluster.items()}
        ad |= {"ClusterId": number, "QDate": time, "EnteredCurrentStatus": time, "TotalSubmitProcs": procs}
        ad |= {"Owner": f'"{owner}"', "User": f'"{owner}@example.org"', "AcctGroupUser": f'"{owner}"'}
        ad |= {"AcctGroup": f'"{self.group}"', "AccountingGroup": f'"{self.group}.{owner}"'}
        ad |= {"ProjectName": f'"{self.group}-{rng.randrange(4)}"', "SubmitSite": '"Example"', "WantGPULab": "false"}
        ad |= {"Campaign": f'"c{rng.randrange(10**4)}"', "MaxRuntime": 3600 * rng.randint(24, 96)}
        ad |= {"DESIRED_Sites": f'"{",".join(f"Site{n}" for n in rng.sample(range(30), 3))}"'}
        ad |= {"SingularityImage": f'"/cvmfs/images.example.org/{self.group}/el9:{rng.randrange(20)}"'}
        ad |= {"PeriodicRemove": f"(JobStatus == 5) && (time() - EnteredCurrentStatus > {86400 * rng.randint(1, 9)})"}
        ad |= {"PeriodicRelease": f"(HoldReasonCode == 13) && (NumHolds < {rng.randint(2, 6)})"}
        ad |= {"TransferInput": f'"{folder}/config.yaml,{folder}/input.{number}.tar.gz"', "NiceUser": "false"}
        ad |= {"SubmitTag": f'"{rng.getrandbits(64):016x}"', "Experiment": f'"exp{rng.randrange(9)}"'}
        ad |= {"JobDurationCategory": rng.choice(('"Medium"', '"Long"')), "WantFlocking": "true"}
        if "DAGManJobId" in ad:
            ad["DAGManJobId"] = self.numbers[int(ad["DAGManJobId"])]
        ad |= {name: self.batch(ad[name]) for name in ("JobBatchId", "JobBatchName") if name in ad}
        if ad["JobUniverse"] == "5":
            ad |= {"RequestCpus": self.cores, "RequestMemory": self.memory, "RequestDisk": 1024 * rng.randint(99, 9999)}
            ad["UserLog"] = f'"{folder}/{number}.log"'
            ad["Environment"] = f'"HOME=/home/{owner} OMP_NUM_THREADS={self.cores} RUN={rng.getrandbits(40):x}"'
        return ad

    def batch(self, value):
        return re.sub(r"[0-9]+", lambda old: str(self.numbers.get(int(old[0]), old[0])), value, count=1)


class _Job:
    def __init__(self, submit, life, number, proc, pace, origin):
        """A captured second takes `pace` seconds, counted from the captured time `origin`."""
        self.submit, self.rng, self.life, self.pace, self.origin = submit, submit.rng, life, pace, origin
        self.number, self.proc, self.key = number, proc, f"{number}.{proc}"
        self.born = self.at(life.steps[0].time)
        self.id = f"{submit.scheduler}#{self.key}#{self.born}"
        self.busy = self.rng.uniform(0.05, 1) * submit.cores
        self.size = int(self.rng.uniform(0.05, 0.9) * submit.memory * 1024)
        self.match()
        self.ad, self.runs = {}, []

    def note(self, step):
        """A run is the life of one shadow."""
        start = self.ad.get("ShadowBday")
        self.ad.update(step.writes)
        if start and not self.ad["ShadowBday"]:
            end = int(start) + round(float(self.ad["LastRemoteWallClockTime"]))
            parts = [float(self.ad[name]) for name in ("RemoteUserCpu", "RemoteSysCpu") if name in self.ad]
            cpu = sum(parts) if parts else None
            self.runs.append(RunFigures(int(start), end, self.submit.cores if self.is_vanilla else 1, cpu))

    def figures(self):
        has_succeeded = self.ad.get("ExitCode") == "0" and self.ad["ExitBySignal"].lower() == "false"
        outcome = "removed" if self.ad["JobStatus"] == "3" else "succeeded" if has_succeeded else "failed"
        return JobFigures(self.id, self.submit.owner, self.submit.group, self.is_vanilla, outcome, tuple(self.runs))

    @property
    def is_vanilla(self):
        """Or else it is a DAGMan job."""
        return self.life.cluster["JobUniverse"] == "5"

    def at(self, captured):
        return self.submit.time + (int(captured) - self.origin) * self.pace

    def match(self):
        machine = self.rng.randrange(MACHINES)
        address, self.host = f"10.1.{machine // 250}.{machine % 250 + 1}", f"node{machine:04}.example.org"
        self.address, self.slot = address, self.rng.randint(1, 64)
        self.startd = f"<{address}:9618?addrs={address}-9618&alias={self.host}&noUDP&sock=startd_{machine + 2000}_9f3a>"
        self.claim = f"{self.startd}#{START - machine * 611}#{self.rng.randrange(10**5)}#"

    def submitted(self):
        own = [("GlobalJobId", f'"{self.id}"'), ("ProcId", self.proc), ("JobStatus", 1)]
        if self.is_vanilla:
            own += [("Args", f'"--seed {self.rng.getrandbits(31)} --part {self.proc}"')]
            own += [("Out", f'"out/{self.key}.out"'), ("Err", f'"out/{self.key}.err"')]
        return own

    def steps(self):
        """After the submit. A run of some length has its shadow's periodic updates."""
        began = update_due = None
        for time, in_transaction, writes in self.life.steps[1:]:
            now = max(self.at(time), self.born)
            while update_due and update_due < now:
                yield LogWrite(update_due, in_transaction=True, writes=self.update(update_due, update_due - began))
                update_due += UPDATE_SECONDS
            names = {name for name, _ in writes}
            if "ClaimId" in names and "ShadowBday" not in names:
                self.match()
            if "JobCurrentStartExecutingDate" in names:
                began, update_due = now, now + UPDATE_SECONDS
            elif not names.isdisjoint(("ActivationDuration", "ShadowBday")):
                update_due = None
            yield LogWrite(now, in_transaction, [(name, value and self._value(name, value)) for name, value in writes])

    def _value(self, name, captured):
        rewrite = _rewriter(name, captured)
        return rewrite(self) if rewrite else captured

    def update(self, now, seconds):
        cpu = f"{seconds * self.busy * 0.9:.0f}.0"
        writes = [(name, self._value(name, "0")) for name in _UPDATED.split()]
        writes += [("RemoteUserCpu", cpu), ("CumulativeRemoteUserCpu", cpu), ("LastJobLeaseRenewal", now)]
        return [*writes, ("ActivationExecutionDuration", seconds), ("StatsLifetimeStarter", seconds)]


def _transfer_stats(job):
    files, size = job.rng.randint(1, 9), job.rng.getrandbits(30)
    last = f"CedarFilesCountLastRun = {files}; CedarSizeBytesLastRun = {size}"
    return f"[ {last}; CedarFilesCountTotal = {files}; CedarSizeBytesTotal = {size} ]"


_BY_NAME = {
    "ClaimId": lambda job: f'"{job.claim}[Encryption=\\"YES\\";Integrity=\\"YES\\";]{job.rng.getrandbits(256):064x}"',
    "StartdIpAddr": lambda job: f'"{job.startd}"',
    "StartdPrincipal": lambda job: f'"execute-side@matchsession/{job.address}"',
    "CpusUsage": lambda job: job.busy * job.rng.uniform(0.9, 1),
    "MemoryProvisioned": lambda job: job.submit.memory,
    "DiskProvisioned": lambda job: job.rng.randrange(10**5, 10**7),
    "RemoteSysCpu": lambda job: f"{job.rng.randrange(job.pace // 10 + 1)}.0",
    "ResidentSetSize_RAW": lambda job: job.size + job.rng.randrange(9999),
    "ImageSize_RAW": lambda job: 2 * job.size + job.rng.randrange(9999),
    "DiskUsage_RAW": lambda job: job.size // 3 + job.rng.randrange(9999),
    # The schedd rounds these up.
    "ResidentSetSize": lambda job: (job.size // 25_000 + 2) * 25_000,
    "ImageSize": lambda job: (job.size // 12_500 + 2) * 25_000,
    "DiskUsage": lambda job: (job.size // 75_000 + 2) * 25_000,
    **dict.fromkeys(("PublicClaimId", "LastPublicClaimId"), lambda job: f'"{job.claim}..."'),
    **dict.fromkeys(("RemoteHost", "LastRemoteHost"), lambda job: f'"slot1_{job.slot}@{job.host}"'),
    **dict.fromkeys(("CpusProvisioned", "MachineAttrCpus0", "MachineAttrSlotWeight0"), lambda job: job.submit.cores),
    **dict.fromkeys(("BytesSent", "BytesRecvd"), lambda job: f"{job.rng.getrandbits(30)}.0"),
    **dict.fromkeys(("TransferInputStats", "TransferOutputStats"), _transfer_stats),
}


@cache
def _rewriter(name, captured):
    """A function from a job to its own value for this captured one; None if real jobs would share the value."""
    point = ".0" if "." in captured else ""
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name in ("JobBatchId", "JobBatchName"):
        return lambda job: job.submit.batch(captured)
    if _DURATIONS.fullmatch(name):
        return lambda job: f"{round(float(captured) * job.pace)}{point}"
    if _CPU_TIMES.fullmatch(name):
        return lambda job: f"{round((float(captured) + 0.5) * job.pace * job.busy)}.0"
    if _COUNTERS.fullmatch(name):
        return lambda job: int(job.rng.lognormvariate(8, 3))
    if name == "DAG_Stats":
        return lambda job: re.sub(r"[0-9]+\.[0-9]{6,}", lambda _: str(job.rng.random()), captured)
    if time := TIME.search(captured):
        return lambda job: f"{captured[: time.start()]}{job.at(time[0])}{captured[time.end() :]}"
    return None


class _Cluster(NamedTuple):
    number: int
    ad: dict
    jobs: list[_Job]


def _pace(rng):
    """Captured runs take a second or a few. This gives a median of a quarter of an hour, and a long tail."""
    return min(max(round(rng.lognormvariate(6, 1)), 5), 4000)


def _cluster(submit, number, size, troubled_share):
    rng = submit.rng
    kinds = (captured_lives.troubled if rng.random() < troubled_share else captured_lives.single_runs for _ in count())
    lives = [rng.choice(next(kinds)()) for _ in range(size)]
    jobs = [_Job(submit, life, number, proc, _pace(rng), life.steps[0].time) for proc, life in enumerate(lives)]
    return _Cluster(number, submit.cluster_ad(lives[0], number, size, submit.time), jobs)


def _clusters(jobs, seed, scheduler, start, jobs_per_hour):
    """With the time of their submit, or of their DAG's, in order."""
    rng, numbers, time = random.Random(seed), count(1), start
    while jobs:
        submit, kind = _Submit(rng, scheduler, int(time)), rng.random()
        if kind < 0.15 and len(family := rng.choice(captured_lives.dags())) <= jobs:
            submit.numbers, pace = {life.number: next(numbers) for life in family}, _pace(rng)
            members = [
                _Job(submit, life, submit.numbers[life.number], 0, pace, family[0].steps[0].time) for life in family
            ]
            made = [
                _Cluster(job.number, submit.cluster_ad(job.life, job.number, 1, job.born), [job]) for job in members
            ]
        else:
            made = [_cluster(submit, next(numbers), min(rng.randint(2, 50), jobs) if kind > 0.93 else 1, 1 / 7)]
        for cluster in made:
            yield submit.time, cluster
            jobs -= len(cluster.jobs)
            time += len(cluster.jobs) * rng.expovariate(jobs_per_hour / 3600)


def _happenings(clusters):
    """In order of time: a cluster that is submitted, a job's step, or a job that leaves, with None for its step."""
    due, turns = [], count()

    def until(time):
        while due and due[0][0] <= time:
            now, turn, subject, step, later = heapq.heappop(due)
            yield now, subject, step
            if isinstance(subject, _Cluster):
                for job in subject.jobs:
                    steps = job.steps()
                    first = next(steps)
                    heapq.heappush(due, (first.time, next(turns), job, first, steps))
            elif step:
                step = next(later, None)
                heapq.heappush(due, (step.time if step else now, turn, subject, step, later))

    for time, cluster in clusters:
        yield from until(time)
        heapq.heappush(due, (cluster.jobs[0].born, next(turns), cluster, None, None))
    yield from until(float("inf"))


def _records(key, writes):
    return "".join(f"104 {key} {name}\n" if value is None else f"103 {key} {name} {value}\n" for name, value in writes)


def _new_ad(key, writes):
    return f"101 {key} Job Machine\n{_records(key, writes)}"


def job_lives(jobs, seed=1, scheduler=SCHEDULER, start=START, jobs_per_hour=1800):
    """A queue log in pieces: its bytes, and the ids of the jobs that leave the queue at the end of each.

    The clock begins at `start`. The queue holds about as many jobs as are submitted in two hours.
    """
    return ((piece, [job.id]) for piece, job in lives_with_figures(jobs, seed, scheduler, start, jobs_per_hour))


def lives_with_figures(jobs, seed, scheduler, start, jobs_per_hour):
    """As `job_lives`, with the `JobFigures` of the one job that leaves at the end of each piece."""
    text = [f"107 1 CreationTimestamp {start}\n101 0.0 Job Machine\n103 0.0 NextClusterNum 1\n"]
    staying, leased, leases_due, left = {}, {}, start, 0
    for now, subject, step in _happenings(_clusters(jobs, seed, scheduler, start, jobs_per_hour)):
        while leases_due <= now:
            if leased:
                text += ["105 \n", *(f"103 {key} LastJobLeaseRenewal {leases_due}\n" for key in leased), "106 \n"]
            leases_due += LEASE_SECONDS
        if isinstance(subject, _Cluster):
            staying[subject.number] = len(subject.jobs)
            text += [f"105 \n103 0.0 NextClusterNum {subject.number + 1}\n"]
            text += [_new_ad(f"0{subject.number}.-1", subject.ad.items())]
            text += [*(_new_ad(job.key, job.submitted()) for job in subject.jobs), "106 \n"]
        elif step:
            subject.note(step)
            records = _records(subject.key, step.writes)
            text.append(f"105 \n{records}106 \n" if step.in_transaction else records)
            if " PublicClaimId " in records:
                leased[subject.key] = None
            elif " PublicClaimId\n" in records:
                leased.pop(subject.key, None)
        else:
            left += 1
            leased.pop(subject.key, None)
            staying[subject.number] -= 1
            text.append(f"105 \n102 {subject.key}\n103 0.0 TotalCompletedJobs {left}\n")
            text.append("106 \n" if staying[subject.number] else f"102 0{subject.number}.-1\n106 \n")
            yield "".join(text).encode(), subject.figures()
            text = []


def write_queue_log(path, jobs, seed=1, scheduler=SCHEDULER, start=START):
    """Whole lives, interleaved. The queue ends empty."""
    with path.open("wb") as file:
        file.writelines(piece for piece, _ in job_lives(jobs, seed, scheduler, start))


def write_history(path, jobs, seed=1, scheduler=SCHEDULER, start=START):
    """The history of the jobs that `write_queue_log` gives for the same arguments."""
    ads = {}
    with path.open("wb") as file:
        for _, subject, step in _happenings(_clusters(jobs, seed, scheduler, start, 1800)):
            if isinstance(subject, _Cluster):
                ads |= {job: subject.ad | dict(job.submitted()) for job in subject.jobs}
            elif step:
                ads[subject].update(step.writes)
            else:
                ad = {name: value for name, value in sorted(ads.pop(subject).items()) if value is not None}
                lines = "".join(f"{name} = {value}\n" for name, value in ad.items())
                place = f"Offset = {file.tell()} ClusterId = {subject.number} ProcId = {subject.proc}"
                banner = f"*** {place} Owner = {ad['Owner']} CompletionDate = {ad.get('CompletionDate', -1)}\n"
                file.write((lines + banner).encode())


def write_standing_queue(path, queued, running, clusters, seed=1, scheduler=SCHEDULER):
    """A queue log just after a compaction: `queued` jobs in `clusters` clusters, `running` of them well into a run."""
    rng = random.Random(seed)
    started = set(rng.sample(range(queued), running))
    numbers = iter(range(queued))
    with path.open("w") as file:
        file.write(f"107 2 CreationTimestamp {START}\n101 0.0 Job Machine\n")
        for number in range(1, clusters + 1):
            size = queued // clusters + (number <= queued % clusters)
            cluster = _cluster(_Submit(rng, scheduler, START + number * 86_400 // clusters), number, size, 0)
            file.write(_new_ad(f"0{number}.-1", cluster.ad.items()))
            for job in cluster.jobs:
                ad = dict(job.submitted()) | (_in_mid_run(job) if next(numbers) in started else {})
                file.write(_new_ad(job.key, ((name, value) for name, value in ad.items() if value is not None)))
        file.write(f"105 \n103 0.0 NextClusterNum {clusters + 1}\n106 \n")


def _in_mid_run(job):
    ad = {}
    for step in job.steps():
        ad.update(step.writes)
        if "JobCurrentStartExecutingDate" in ad:
            break
    return ad | dict(job.update(step.time + UPDATE_SECONDS, UPDATE_SECONDS))
