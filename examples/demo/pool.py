"""Invents a month in the life of a pool. Lives are planned to their end, which for some is still to come."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import Enum, auto

HOUR, DAY = 3600, 86_400
DAYS = 30
DOMAIN = "demo.example"
SCHEDULER = f"ap.{DOMAIN}"
BAD_NODE = "node13"


@dataclass(frozen=True)
class Work:
    """A kind of job that one account submits again and again. Its usage is typical, and each run's differs."""

    owner: str
    group: str
    name: str
    submits_a_day: float = 0
    most_procs: int = 1
    hours: float = 1
    cores: int = 1
    gpus: int = 0
    asked_gib: int = 4
    used_gib: float = 2.6
    cpu_efficiency: float = 0.9
    failure_rate: float = 0.02


class Ending(Enum):
    """Why a run ends. The last two put the job on hold."""

    EXITED = auto()
    EVICTED = auto()
    OUT_OF_MEMORY = auto()
    INPUT_MISSING = auto()


@dataclass(frozen=True)
class Run:
    """One stay on a node."""

    start: int
    end: int
    node: str
    busy_cores: float
    peak_gib: float
    ending: Ending = Ending.EXITED
    exit_code: int = 0


@dataclass
class Cluster:
    """One submit, with the runs of each of its jobs. A DAGMan job has `nodes`, and each of those a `node_name`."""

    work: Work
    time: int
    jobs: list[list[Run]]
    nodes: list["Cluster"] = field(default_factory=list)
    node_name: str = ""
    number: int = 0


MEMORY_HOG = Work("hippo", "dragonology", "genome-assembly", 1.5, 4, hours=5, cores=4, asked_gib=16, used_gib=14.5)
_EVERY_DAY = (
    MEMORY_HOG,
    Work("wombat", "alchemy", "lead-to-gold", 4, 16, hours=3, cores=4, asked_gib=8, used_gib=5),
    Work("axolotl", "alchemy", "elixir-screen", 3, 20, hours=0.7, failure_rate=0.1),
    Work("narwhal", "dragonology", "train-flame-net", 4, 3, hours=4, cores=4, gpus=1, asked_gib=32, used_gib=21),
    Work("pangolin", "dragonology", "wing-airflow", 2.5, 3, hours=6, cores=16, asked_gib=32, used_gib=20),
    Work("capybara", "timetravel", "paradox-search", 3, 12, hours=2.5, cores=8, asked_gib=16, used_gib=9),
    Work("sloth", "timetravel", "wait-for-tuesday", 1.5, 4, hours=5, cores=8, asked_gib=64, cpu_efficiency=0.12),
    Work("puffin", "moonfarming", "crater-yield", 3, 10, hours=2, cores=2),
    Work("platypus", "moonfarming", "cheese-detector", 2, 2, hours=2, cores=2, gpus=2, asked_gib=16, used_gib=10),
)
_DAG_WORK = Work("quokka", "moonfarming", "harvest.dag", cores=4)
_DAG_STAGES = (["survey"], [f"field{number}" for number in range(1, 7)], ["weigh"])
DAG_SIZE = sum(map(len, _DAG_STAGES))


def _demand(time: int) -> float:
    """Highest on a weekday's afternoon, and 1 on average."""
    moment = datetime.fromtimestamp(time, UTC).astimezone()
    return (1 + 0.85 * math.cos((moment.hour - 14) / 24 * math.tau)) * (0.4 if moment.weekday() >= 5 else 1.24)


class Pool:
    """The jobs of the month that ends at `now`."""

    def __init__(self, now: int) -> None:
        self._now = now
        self._random = random.Random(1)
        self.failed_dag = self._dag(now - DAY - HOUR, failing_node="field4")
        dags = [self.failed_dag, *(self._dag(now - days * DAY - HOUR) for days in range(DAYS) if days != 1)]
        made = [*self._daily_work(), *self._troubles(), *dags, *(node for dag in dags for node in dag.nodes)]
        self.clusters = sorted((each for each in made if each.time <= now), key=lambda each: each.time)
        # Above the real capture's numbers, so that each short id means one job.
        for number, cluster in enumerate(self.clusters, 1001):
            cluster.number = number

    def _daily_work(self) -> Iterator[Cluster]:
        for hour in range(self._now - DAYS * DAY, self._now, HOUR):
            for work in _EVERY_DAY:
                if self._random.random() < work.submits_a_day / 24 * _demand(hour):
                    time, procs = hour + self._random.randrange(HOUR), self._random.randint(1, work.most_procs)
                    yield Cluster(work, time, [self._life(work, time) for _ in range(procs)])

    def _troubles(self) -> Iterator[Cluster]:
        """What the support desk is asked about today, and a busy queue even on a Sunday night."""
        hog, steady, buggy, gpu = _EVERY_DAY[:4]
        now = self._now

        def submit(work: Work, hours_ago: float, procs: int, ending: Ending = Ending.EXITED, code: int = 0) -> Cluster:
            time = now - round(hours_ago * HOUR)
            return Cluster(work, time, [[self._run(work, time + 40 * (n + 1), ending, code)] for n in range(procs)])

        yield submit(replace(hog, hours=2), 9, 3, Ending.OUT_OF_MEMORY)
        yield Cluster(replace(hog, asked_gib=900), now - 14 * HOUR, [[]])
        yield submit(buggy, 20, 3, code=3)
        yield submit(buggy, 5, 2, Ending.INPUT_MISSING)
        yield submit(replace(steady, hours=6), 2, 12)
        yield submit(gpu, 1, 3)
        yield Cluster(buggy, now - 600, [[] for _ in range(8)])

    def _dag(self, submitted: int, failing_node: str = "") -> Cluster:
        nodes: list[Cluster] = []
        time = submitted + 15
        for names in _DAG_STAGES:
            work = replace(_DAG_WORK, hours=2 if len(names) > 1 else 0.2)
            runs = {
                name: self._run(work, time + self._random.randint(20, 300), exit_code=2 if name == failing_node else 0)
                for name in names
            }
            nodes += [Cluster(work, time, [[run]], node_name=name) for name, run in runs.items()]
            time = max(run.end for run in runs.values()) + 10
            if failing_node in names:
                break
        dagman = Run(submitted + 2, time, "", busy_cores=0.001, peak_gib=0.02, exit_code=1 if failing_node else 0)
        return Cluster(replace(_DAG_WORK, cores=1), submitted, [[dagman]], nodes)

    def _life(self, work: Work, submitted: int) -> list[Run]:
        chance = self._random.random
        wait = self._random.lognormvariate(5, 1) * (0.2 + _demand(submitted) ** 2) * (4 if work.gpus else 1)
        run = self._run(work, submitted + 5 + round(wait), exit_code=1 if chance() < work.failure_rate else 0)
        if not work.gpus and run.start > self._now - 6 * DAY and chance() < 0.08:
            # A node that fails jobs at once is soon free again, and so takes more than its share.
            end = run.start + self._random.randint(3, 40)
            return [replace(run, end=end, node=BAD_NODE, busy_cores=0.1, peak_gib=0.01, exit_code=127)]
        if run.peak_gib > work.asked_gib:
            return [self._run(work, run.start, Ending.OUT_OF_MEMORY)]
        if chance() < 0.06:
            evicted = replace(run, end=self._random.randint(run.start + 1, run.end), ending=Ending.EVICTED)
            return [evicted, *self._life(work, evicted.end)]
        return [run]

    def _run(self, work: Work, start: int, ending: Ending = Ending.EXITED, exit_code: int = 0) -> Run:
        between = self._random.uniform
        seconds = work.hours * HOUR * self._random.lognormvariate(0, 0.35) * (between(0.1, 0.7) if exit_code else 1)
        number = self._random.randint(1, 4 if work.gpus else 12)
        node = f"{'gpu' if work.gpus else 'node'}{number:02}"
        busy_cores = work.cores * work.cpu_efficiency * between(0.85, 1.05)
        peak_gib = work.used_gib * between(0.8, 1.2)
        if ending is Ending.OUT_OF_MEMORY:
            peak_gib = work.asked_gib * between(1.01, 1.04)
        elif ending is Ending.INPUT_MISSING:
            seconds, busy_cores, peak_gib = 2, 0, 0
        return Run(start, start + round(seconds), node, busy_cores, peak_gib, ending, exit_code)
