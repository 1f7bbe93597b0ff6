"""The captures of a real OpenPBS server, its hook on the oldest Python that it must run on, and made-up records."""

import gzip
import json
import subprocess
import tempfile
import time
from functools import cache
from itertools import chain, permutations
from pathlib import Path

from jobledger_producers.openpbs.hook.installation import hook_text
from jobledger_producers.openpbs.jobs.describe import Describer
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_producers.openpbs.source import OpenPbsSource
from tests.servers.machine import old_python
from tests.support.folding import read_all, records_of

CAPTURE = Path(__file__).parent.parent / "data/openpbs"
T0 = 1_798_000_000


@cache
def captured_calls(capture=CAPTURE):
    return [json.loads(line) for line in gzip.decompress((capture / "hook-jobobit.jsonl.gz").read_bytes()).splitlines()]


def replay(hook, calls, python=None):
    """What the hook logged, and how long each call took."""
    command = [python or old_python("3.6"), "-I", "-S", Path(__file__).with_name("pbs_server.py"), hook]
    lines = "".join(json.dumps(call) + "\n" for call in calls)
    done = subprocess.run(command, input=lines, env={}, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def write_hook(spool, **settings):
    hook = spool.with_name("hook.py")
    hook.write_text(hook_text(OpenPbsSettings(spool=spool, **settings)))
    return hook


def fill_spool(spool, calls):
    spool.mkdir(exist_ok=True)
    assert replay(write_hook(spool), calls)["logged"] == []
    return spool


def pbs_source(accounting=None, spool=None, checkpoint=None, *, wait_seconds=0, labels=(), drop=(), **options):
    source = OpenPbsSource(accounting, spool, Describer(None, labels, drop), wait_seconds, **options)
    if checkpoint:
        source.restore(checkpoint)
    return source


def pbs_events(accounting=None, spool=None, **options):
    source = pbs_source(accounting, spool, **options)
    try:
        return read_all(source)
    finally:
        source.close()


def append(path, text):
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode(errors="surrogateescape"))


def line(kind, job_id, at, text):
    """The server's zone is five hours behind UTC."""
    return f"{time.strftime('%m/%d/%Y %H:%M:%S', time.gmtime(at - 5 * 3600))};{kind};{job_id};{text}\n"


def after_account(kind, born=T0, *, start=None, wall=100, status=0, run_count=1, resources="", more=""):
    start = born + 10 if start is None else start
    text = f"project=_pbs_project_default jobname=sim queue=workq ctime={born} qtime={born} etime={born} {more}"
    if kind != "Q":
        text += f"start={start} exec_host=n1/0*2+n2/0*2 exec_vnode=(n1:ncpus=2:ngpus=1)+(n2:ncpus=2:ngpus=1) "
    text += f"Resource_List.mem=2gb Resource_List.ncpus=4 {resources}Resource_List.select=2:ncpus=2:ngpus=1 "
    if kind in "ER":
        text += (
            f"session=7 end={(start or born) + wall} Exit_status={status} resources_used.cput=00:01:00 "
            f"resources_used.mem=1024kb resources_used.walltime={wall // 3600:02}:{wall // 60 % 60:02}:{wall % 60:02} "
            f"run_count={run_count}"
        )
    return text


def record(kind, job_id="1.pbs1", born=T0, *, user="alice", account=None, start=None, wall=100, **more):
    """A Q, S, E or R record. The job starts 10 seconds after it is born."""
    began = born + 10 if start is None else start or born
    head = f"user={user} group=physics " + ("" if account is None else f'account="{account}" ')
    text = head + after_account(kind, born, start=start, wall=wall, **more)
    return line(kind, job_id, {"Q": born, "S": began}.get(kind, began + wall), text)


def life(job_id="1.pbs1", born=T0, **options):
    return "".join(record(kind, job_id, born, **options) for kind in "QSE")


def spool_line(job_id="1.pbs1", born=T0, *, wall=100, **changes):
    """What the hook writes at the end of `life`."""
    job = {"euser": "alice", "ctime": born, "stime": born + 10, "obittime": born + 10 + wall, "run_count": 1}
    job |= {"job_state": 5, "substate": 53, "Exit_status": 0, "resources_used.walltime": wall} | changes
    fields = {name: str(value) for name, value in job.items() if value is not None}
    call = {"jobledger_jobobit": 1, "time": born + 10 + wall, "id": job_id, "job": fields}
    return f"\n{json.dumps(call, separators=(',', ':'))}\n"


START = T0 + 10


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def placed_on(hosts):
    """`hosts` has the cores of each vnode of each host. Every 8 cores come with a GPU."""
    chunks = (
        "+".join(f"{host}[{index}]:ncpus={cores}:ngpus={cores // 8}" for index, cores in enumerate(vnodes))
        for host, vnodes in hosts.items()
    )
    exec_host = "+".join(f"{host}/0*{sum(vnodes)}" for host, vnodes in hosts.items())
    return {"exec_host": exec_host, "exec_vnode": "+".join(f"({chunk})" for chunk in chunks)}


def run_record(kind, after, hosts, *, wall=None, cput=60, status=0, assigned=None, account=None, more="", start=START):
    """A record of job 1.pbs1, written that long after its run began, as the server's source lays it out."""
    text = "user=alice group=physics " + ("" if account is None else f'account="{account}" ')
    text += f"project=_pbs_project_default jobname=sim queue=workq ctime={T0} qtime={T0} etime={T0} start={start} "
    text += "".join(f"{name}={value} " for name, value in placed_on(hosts).items())
    cores = sum(map(sum, hosts.values()))
    text += f"Resource_List.ncpus={cores} {more}Resource_List.select={len(hosts)} "
    used = "" if wall is None else f"resources_used.cput={clock(cput)} resources_used.walltime={clock(wall)} "
    if kind in "Scs":
        text += f"resource_assigned.ncpus={assigned or cores} "
    elif kind in "ue":
        text += f"session=7 run_count=1  {used.strip()}"
    else:
        text += f"session=7 end={start + after} Exit_status={status} {used}run_count=1"
    return line(kind, "1.pbs1", start + after, text)


def read_apart(folder, texts):
    """The events of each text, read as a file that has no other beside it."""
    paths = [Path(tempfile.mkdtemp(dir=folder)) / "20261222" for _ in texts]
    for path, text in zip(paths, texts, strict=True):
        append(path, text)
    return [
        pbs_events(spool=[path]) if text.startswith("\n{") else pbs_events([path])
        for path, text in zip(paths, texts, strict=True)
    ]


def run_in_any_order(folder, *texts):
    """The one run that these logs and spools tell of, which must not depend on the order in which they are read."""
    first, *others = (records_of(chain.from_iterable(order)) for order in permutations(read_apart(folder, texts)))
    assert all(other == first for other in others)
    (run,) = first[1]
    return run
