#!/usr/bin/python3 -IS
"""jobledger's update hook for HTCondor's starter. `jobledger hook htcondor` writes it; run that again to change it.

It does for the node agent what only the job's user can do. It never signals the job, and writes no file. It stands
alone: it needs only Python 3.9, and imports nothing of jobledger.
"""

from __future__ import annotations

import json
import os
import re
import resource
import signal
import socket
import stat
import struct
import sys
import time
from collections.abc import Mapping

SETTINGS: dict[str, str] = {}
SCRIPTS: dict[str, str] = {}

VERSION = 1
# All that the agent learns of the ad.
FORWARDED = ("jobpid", "diskusage", "chirpjobledgerstalled")
USER_SCRIPT = "MetricsScript"
WAIT_SECONDS = 5
OWN_SECONDS = 20
MAX_OUTPUT_BYTES = 8192
MAX_SCRIPT_MEMORY_BYTES = 1 << 30


def main() -> None:
    if os.environ.get("JOBLEDGER_HOOK_CHECK"):
        print("ready" if sys.hexversion >= 0x03090000 else "this Python is older than 3.9")
        return
    # The starter sets no limit. The signal's default action also ends a wait for a dead file server.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(OWN_SECONDS)
    text = sys.stdin.buffer.read()
    chained = start_chained(text) if SETTINGS["chained"] else None
    try:
        close_inherited()
        ad = parse_ad(text)
        # Without a pid the job has not started, and the figures are those of its previous run.
        if "jobpid" in ad:
            report_to_agent(ad, text)
    except Exception as error:
        # Not the error's text, which may quote the ad.
        print("jobledger's hook gave up:", type(error).__name__, file=sys.stderr)
    if chained:
        # The site's hook has as long as it had without ours.
        signal.alarm(0)
        os.waitpid(chained, 0)


def start_chained(text: bytes) -> int | None:
    """Starts the site's own hook, with the arguments, environment and input that the starter would have given it."""
    if pid := os.fork():
        return pid
    try:
        exec_with_input(SETTINGS["chained"], sys.argv[1:], os.environb, text)
    finally:
        os._exit(127)


def exec_with_input(program: str, arguments: list[str], environment: Mapping[bytes, bytes], text: bytes) -> None:
    """Replaces this process with the program, which reads `text` as its standard input."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    rest = text[os.write(writing, text) :]
    if rest and not os.fork():
        # An ad larger than a pipe needs a writer of its own.
        try:
            for descriptor in (reading, 1, 2):
                os.close(descriptor)
            os.set_blocking(writing, True)
            while rest:
                rest = rest[os.write(writing, rest) :]
        finally:
            os._exit(0)
    os.dup2(reading, 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(program, [program, *arguments], environment)


def close_inherited() -> None:
    """Closes the sockets that the starter leaves open, which no script may have."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            os.closerange(descriptor, descriptor + 1)


def parse_ad(text: bytes) -> dict[str, str]:
    lines = (line.partition(" = ") for line in os.fsdecode(text).split("\n"))
    return {name.lower(): value for name, _, value in lines}


def path_in(ad: dict[str, str], name: str) -> str | None:
    """A file that the job names. HTCondor puts a transferred one at the top of the scratch folder."""
    named, folder = (string_in(ad, key) for key in (name, "iwd"))
    if not named:
        return None
    path = named if named.startswith("/") else f"{folder or scratch_folder()}/{named}"
    transferred = f"{scratch_folder()}/{named.rpartition('/')[2]}"
    return transferred if not exists(path) and exists(transferred) else path


def exists(path: str) -> bool:
    return os.access(path, os.F_OK)


def string_in(ad: dict[str, str], name: str) -> str:
    value = ad.get(name, "")
    return value[1:-1].replace('\\"', '"') if value.startswith('"') and value.endswith('"') else ""


def scratch_folder() -> str:
    return os.environ.get("_CONDOR_SCRATCH_DIR", "")


def report_to_agent(ad: dict[str, str], text: bytes) -> None:
    """Says hello to the agent, does as it instructs, and chirps what it finally replies."""
    agent = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    # With Python's own timeout it would not wait its turn when many hooks call at once.
    agent.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", WAIT_SECONDS, 0))
    agent.connect(SETTINGS["socket"])
    agent.settimeout(WAIT_SECONDS)
    names = [name for name in FORWARDED if name in ad and len(ad[name]) <= 400]
    # The agent would refuse a message with bytes that are not UTF-8.
    forwarded = {name: ad[name].encode(errors="replace").decode() for name in names}
    instructions = request(agent, {"version": VERSION, "kind": "hello", "ad": forwarded})
    if "welcome" not in instructions:
        return
    report: dict[str, object] = {"version": VERSION, "kind": "report"}
    if watched := path_in(ad, "metricswatchfile"):
        report["watched"] = describe_file(watched)
    if "scripts" in instructions:
        # The agent says only when. Were it to say what, its account could run anything as any user.
        report["scripts"] = run_scripts(ad, text)
    chirp(request(agent, report).get("chirp", []))


def request(agent: socket.socket, message: dict[str, object]) -> dict[str, list[str]]:
    """Sends a message. The reply is lines of words, ended by an empty line, and is returned by their first words."""
    agent.sendall(json.dumps(message, separators=(",", ":")).encode() + b"\n")
    reply = b""
    while not reply.endswith(b"\n\n") and len(reply) < 65536:
        if not (more := agent.recv(65536)):
            return {}
        reply += more
    return {words[0]: words[1:] for words in map(str.split, reply.decode("ascii").splitlines()) if words}


def read_small_file(path: str) -> bytes:
    """The start of a file, or nothing unless it is a plain file: the job may have put anything there."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
    except OSError:
        return b""
    try:
        return os.read(descriptor, 1024) if stat.S_ISREG(os.fstat(descriptor).st_mode) else b""
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def describe_file(path: str) -> dict[str, int]:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return {}
    return {"size": found.st_size, "changed": found.st_ctime_ns}


class Script:
    """Runs one metrics script in a child process, and collects its output."""

    def __init__(self, path: str, job_pid: str, text: bytes, seconds: int) -> None:
        self.output = b""
        self.pipe, writing = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            status = 126
            try:
                confine(seconds)
                os.dup2(writing, 1)
                os.dup2(os.open("/dev/null", os.O_WRONLY), 2)
                os.chdir(scratch_folder())
                exec_with_input(path, [job_pid], script_environment(job_pid), text)
            except FileNotFoundError:
                status = 127
            finally:
                os._exit(status)
        os.close(writing)
        os.set_blocking(self.pipe, False)

    def is_over(self) -> bool:
        # It stays unreaped, so that its pid can name no other group when `finish` kills by it.
        exited = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        try:
            self.output += os.read(self.pipe, MAX_OUTPUT_BYTES + 1)
        except BlockingIOError:
            return exited is not None
        return exited is not None or len(self.output) > MAX_OUTPUT_BYTES

    def finish(self) -> dict[str, object]:
        """Kills what is left of the script, and returns its result for the report."""
        over = self.is_over()
        exited = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        # It may not have its own group yet, or have become another user through sudo.
        for kill in (os.killpg, os.kill):
            try:
                kill(self.pid, signal.SIGKILL)
            except OSError:
                continue
        if len(self.output) > MAX_OUTPUT_BYTES:
            return {"ending": "flooded"}
        if not over or exited is None:
            return {"ending": "late"}
        if exited.si_code != os.CLD_EXITED:
            return {"ending": "signalled", "code": exited.si_status}
        output = re.sub(r"[^ -~\t\n\r]", "?", self.output.decode("utf-8-sig", errors="replace"))
        return {"ending": "exited", "code": exited.si_status, "output": output}


def confine(seconds: int) -> None:
    """Limits this process for a script, which runs outside the job's cgroup and so has no other limits."""
    os.setsid()
    os.nice(10)
    # This outlasts exec, and ends the script even if the hook is killed first.
    signal.alarm(seconds + 2)
    for kind, wanted in (
        (resource.RLIMIT_CPU, seconds + 2),
        (resource.RLIMIT_DATA, MAX_SCRIPT_MEMORY_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        _, hard = resource.getrlimit(kind)
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (limit, limit))
    # If the node runs out of memory, the script goes before any job.
    if os.access("/proc/self/oom_score_adj", os.W_OK):
        os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")


def script_environment(job_pid: str) -> dict[bytes, bytes]:
    """The few variables that a script is given. The starter's own environment holds a session key."""
    passed = (b"_CONDOR_JOB_AD", b"_CONDOR_MACHINE_AD", b"_CONDOR_SCRATCH_DIR", b"_CONDOR_SLOT")
    environment = {name: os.environb[name] for name in passed if name in os.environb}
    return environment | {b"PATH": b"/usr/local/bin:/usr/bin:/bin", b"JOB_PID": job_pid.encode()}


def run_scripts(ad: dict[str, str], text: bytes) -> dict[str, object]:
    paths = dict(SCRIPTS)
    if SETTINGS["user_scripts"] and (own := path_in(ad, USER_SCRIPT.lower())):
        paths[USER_SCRIPT] = own
    results: dict[str, object] = {}
    if USER_SCRIPT.lower() in ad and USER_SCRIPT not in paths:
        results[USER_SCRIPT] = {"ending": "unnamed" if SETTINGS["user_scripts"] else "forbidden"}
    seconds = int(SETTINGS["script_seconds"])
    signal.alarm(OWN_SECONDS + seconds)
    deadline = time.monotonic() + seconds
    running = {name: Script(path, str(int(ad["jobpid"])), text, seconds) for name, path in paths.items()}
    while running:
        time.sleep(0.05)
        for name, script in list(running.items()):
            if script.is_over() or time.monotonic() > deadline:
                results[name] = running.pop(name).finish()
    return results


def chirp(settings: list[str]) -> None:
    """Sets attributes of the job, each Name=number, true or false. They go to the schedd with the next update."""
    if not settings:
        return
    config = os.environ.get("_CONDOR_CHIRP_CONFIG") or f"{scratch_folder()}/.chirp.config"
    host, port, cookie = read_small_file(config).decode().split()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    starter = socket.socket(family, socket.SOCK_STREAM)
    starter.settimeout(WAIT_SECONDS)
    # The job can rewrite that file. These two fail unless it gives an address of this machine.
    socket.inet_pton(family, host)
    starter.bind((host, 0))
    starter.connect((host, int(port)))
    commands = [f"cookie {cookie}"]
    for name, _, value in (setting.partition("=") for setting in settings):
        if name.startswith("ChirpJobledger") and name.isidentifier():
            if value not in ("true", "false"):
                float(value)
            commands.append(f"set_job_attr_delayed {name} {value}")
    for command in commands:
        starter.sendall(command.encode() + b"\n")
        reply = b""
        while not reply.endswith(b"\n") and (more := starter.recv(16)):
            reply += more
        if reply.strip() != b"0":
            return


if __name__ == "__main__":
    main()
