"""Made-up queue logs, in the steps that a real schedd writes, for what the captures do not show."""

from datetime import UTC, datetime

from tests.support.folding import events_of, records_of

BIRTH = 1_772_000_000
T0 = 1_772_445_600
SCHEDD = "ap.example.org"


def text(value):
    return '"' + value.replace('"', '\\"') + '"'


class QueueLog:
    """Values are given in ClassAd syntax; None deletes. Times are seconds after T0."""

    def __init__(self, folder, birth=BIRTH):
        folder.mkdir(exist_ok=True)
        self.path, self.history = folder / "job_queue.log", folder / "history"
        self._birth, self._generation, self._ads = birth, 1, {}
        self._begin_file()

    def append(self, *lines):
        with self.path.open("ab") as file:
            file.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))

    def append_generated(self, piece):
        """Whole lines that were made elsewhere, which a compaction must then reflect."""
        lines = piece.decode().splitlines()
        for line in lines:
            match line.split(" ", 3):
                case ["103", key, name, value] if key != "0.0":
                    self._ads.setdefault(key, {})[name] = value
                case ["104", key, name]:
                    self._ads[key].pop(name, None)
                case ["102", key]:
                    del self._ads[key]
        self.append(*lines)

    def set(self, key, **attributes):
        self.append("105 ", *self._records(key, attributes), "106 ")

    def set_bare(self, key, **attributes):
        self.append(*self._records(key, attributes))

    def submit(self, cluster, at=0, procs=1, owner="alice", JobStatus=1, **attributes):  # noqa: N803
        shared = {
            "ClusterId": cluster,
            "Owner": text(owner),
            "User": text(f"{owner}@example.org"),
            "QDate": T0 + at,
            "EnteredCurrentStatus": T0 + at,
            "JobUniverse": 5,
            "Cmd": text("/bin/work"),
            "RequestCpus": 1,
            "RequestMemory": 100,
            "RemoteWallClockTime": 0.0,
        } | attributes
        lines = self._records(f"0{cluster}.-1", shared)
        for proc in range(procs):
            own = {"GlobalJobId": text(job_id(f"{cluster}.{proc}", at)), "ProcId": proc, "JobStatus": JobStatus}
            lines += self._records(f"{cluster}.{proc}", own)
        self.append("105 ", *lines, "106 ")
        return f"{cluster}.0"

    def status(self, job, status, at, **attributes):
        self.set(job, JobStatus=status, EnteredCurrentStatus=T0 + at, **attributes)

    def start(self, job, at, host="node1", **slot):
        self.status(job, 2, at)
        last_start = self.get(job, "JobCurrentStartDate")
        dates = {"JobLastStartDate": last_start} if last_start else {"JobStartDate": T0 + at}
        self.start_shadow(job, at, JobCurrentStartDate=T0 + at, RemoteHost=text(f"slot1_1@{host}"), **dates)
        self.set(job, RemoteUserCpu=0.0, RemoteSysCpu=0.0, **slot)

    def start_shadow(self, job, at, **attributes):
        """By itself, a reconnect."""
        count = self.get(job, "JobRunCount", 0) + 1
        self.set(job, ShadowBday=T0 + at, JobRunCount=count, VacateReasonCode=None, **attributes)

    def use_cpu(self, job, seconds):
        total = self.get(job, "CumulativeRemoteUserCpu", 0) + seconds
        self.set(job, RemoteUserCpu=self.get(job, "RemoteUserCpu") + seconds, CumulativeRemoteUserCpu=total)

    def end_shadow(self, job, at):
        wall = float(T0 + at - self.get(job, "ShadowBday"))
        total = self.get(job, "RemoteWallClockTime") + wall
        self.set(job, LastRemoteWallClockTime=wall, RemoteWallClockTime=total, ShadowBday=None)

    def evict(self, job, at, code=1004):
        self.set(job, ExitBySignal="true", ExitSignal=15, LastVacateTime=T0 + at, VacateReasonCode=code)
        self.end_shadow(job, at)
        self.status(job, 1, at)

    def complete(self, job, at, code=0, *, leave=True):
        self.set(job, ExitBySignal="false", ExitCode=code, NumJobCompletions=self.get(job, "NumJobCompletions", 0) + 1)
        self.status(job, 4, at)
        self.end_shadow(job, at)
        if not self.get(job, "CompletionDate"):
            self.set_bare(job, CompletionDate=T0 + at)
        self.set_bare(job, JobFinishedHookDone=T0 + at)
        if leave:
            self.destroy(job)

    def run_through(self, cluster, **attributes):
        """A job that runs for 100 seconds, and succeeds."""
        job = self.submit(cluster, **attributes)
        self.start(job, 10)
        self.complete(job, 110)
        return job

    def destroy(self, job):
        cluster = job.split(".")[0]
        final = self._ads[f"0{cluster}.-1"] | self._ads.pop(job)
        with self.history.open("a", errors="surrogateescape") as file:
            file.write("".join(f"{name} = {value}\n" for name, value in final.items()) + "*** Offset = 0\n")
        last = not any(key.startswith(f"{cluster}.") for key in self._ads)
        if last:
            del self._ads[f"0{cluster}.-1"]
        self.append("105 ", f"102 {job}", *([f"102 0{cluster}.-1"] if last else []), "106 ")

    def compact(self, *, keep=True):
        if keep:
            self.path.rename(f"{self.path}.{self._generation}")
        else:
            self.path.unlink()
        self._generation += 1
        self._begin_file()

    def get(self, job, name, default=None):
        return self._ads[job].get(name, self._ads[f"0{job.split('.')[0]}.-1"].get(name, default))

    def records(self, **settings):
        return records_of(events_of(self.path, **settings))

    def only_job(self, **settings):
        (job,), runs = self.records(**settings)
        return job, sorted(runs, key=lambda run: run["number"])

    def _begin_file(self):
        lines = [f"107 {self._generation} CreationTimestamp {self._birth}", "101 0.0 Job Machine"]
        # A real snapshot is in no order; this one has jobs before their clusters, and nodes before their DAGs.
        for key, ad in reversed(self._ads.items()):
            lines += [f"101 {key} Job Machine", *(f"103 {key} {name} {value}" for name, value in ad.items())]
        self.append(*lines)

    def _records(self, key, attributes):
        lines = [] if key in self._ads else [f"101 {key} Job Machine"]
        ad = self._ads.setdefault(key, {})
        for name, value in attributes.items():
            if value is None:
                ad.pop(name, None)
                lines.append(f"104 {key} {name}")
            else:
                ad[name] = value
                lines.append(f"103 {key} {name} {value}")
        return lines


def job_id(job, at=0):
    return f"{SCHEDD}#{job}#{T0 + at}"


def iso(at):
    return f"{datetime.fromtimestamp(T0 + at, UTC):%Y-%m-%dT%H:%M:%SZ}"
