"""The demo's pool: runs HTCondor, and has made-up users submit jobs that succeed, fail, wait and are held."""

import pwd
import random
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROUND_SECONDS = 90
# The accounting group and the project of each user.
USERS = {"alice": ("physics", "muons"), "bob": ("biology", "genomes"), "carol": ("physics", "lenses")}
# It does nothing for long enough to be flagged as stalled.
HANGING = ("executable = /bin/sleep", "arguments = 45")


def job(user: str, name: str, *more: str, share: float = 0.02, memory: int = 128, exit_code: int = 0) -> str:
    group, project = USERS[user]
    lines = (
        "executable = /opt/demo/work.py",
        f"arguments = {random.randint(10, 20)} {share} {random.randint(20, 80)} {exit_code}",
        f"batch_name = {name}",
        f"accounting_group = {group}",
        f'+ProjectName = "{project}"',
        f"request_memory = {memory}",
        "request_disk = 10MB",
        "should_transfer_files = YES",
        'transfer_output_files = ""',
        "periodic_remove = JobStatus != 2 && time() - QDate > 600",
        *more,
    )
    return "".join(f"{line}\n" for line in lines)


def run(user: str, *command: str, stdin: str = "") -> bool:
    account = pwd.getpwnam(user)
    done = subprocess.run(
        command,
        input=stdin,
        text=True,
        cwd=account.pw_dir,
        env={"PATH": "/usr/bin", "HOME": account.pw_dir},
        user=user,
        group=account.pw_gid,
        extra_groups=[],
        check=False,
    )
    return done.returncode == 0


def submit_round(number: int) -> None:
    for user, description in (
        ("alice", job("alice", "simulate", "queue 3", share=0.1)),
        ("alice", job("alice", "train", "request_gpus = 1", "request_cpus = 2", "queue")),
        ("alice", job("alice", "hang", *HANGING, "queue")),
        ("bob", job("bob", "align", "queue", memory=2048)),
        ("bob", job("bob", "crash", "max_retries = 1", "queue", exit_code=random.choice((1, 2, 127)))),
        ("bob", job("bob", "too-big", "request_cpus = 64", "queue")),
        ("carol", job("carol", "no-output", "transfer_output_files = missing.dat", "queue")),
    ):
        run(user, "condor_submit", "-terse", stdin=description)
    submit_dag("carol", f"survey-{number % 10}", fails=number % 3 == 2)


def submit_dag(user: str, name: str, *, fails: bool) -> None:
    home = Path(pwd.getpwnam(user).pw_dir)
    (home / "fit.sub").write_text(job(user, "survey", "queue"))
    (home / f"{name}.sub").write_text(job(user, "survey", "queue", exit_code=int(fails)))
    (home / f"{name}.dag").write_text(f"JOB a fit.sub\nJOB b fit.sub\nJOB merge {name}.sub\nPARENT a b CHILD merge\n")
    run(user, "condor_submit_dag", "-force", f"{name}.dag")


def main() -> int:
    subprocess.run(["install", "-d", "-o", "condor", "-g", "condor", "/run/condor", "/run/lock/condor"], check=True)
    master = subprocess.Popen(["condor_master", "-f"])
    signal.signal(signal.SIGTERM, lambda *_: master.send_signal(signal.SIGQUIT))
    rounds = 0
    while master.poll() is None:
        if is_up := run("alice", "condor_q", "-totals"):
            submit_round(rounds)
            rounds += 1
        with suppress(subprocess.TimeoutExpired):
            master.wait(ROUND_SECONDS if is_up else 2)
    return master.returncode


sys.exit(main())
