#!/usr/bin/python3 -IS
"""jobledger's update hook for HTCondor's starter. `jobledger hook htcondor` writes it; run that again to change it.

It tells the node agent about the job, and does what only the job's user can do. It never signals the job, and writes
no file. It needs Python 3.9, and uses the modules behind os, socket, signal and json, which would triple its cost.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _stat
import posix
import sys
import time
from _json import encode_basestring_ascii

SETTINGS: dict[str, str] = {}
SCRIPTS: dict[str, str] = {}

VERSION = 1
# All that the agent learns of the ad.
FORWARDED = (
    "globaljobid jobcurrentstartdate qdate jobpid jobstate jobuniverse wantdocker diskusage remoteusercpu "
    "remotesyscpu requestgpus gpusprovisioned gpusaverageusage gpususage gpusmemoryusage chirpjobledgerstalled"
)
USER_SCRIPT = "MetricsScript"
WAIT_SECONDS = 5
OWN_SECONDS = 20
MAX_DESCRIPTORS = 200
MAX_OUTPUT_BYTES = 8192
MAX_SCRIPT_MEMORY_BYTES = 1 << 30


def main() -> None:
    if variable("JOBLEDGER_HOOK_CHECK"):
        print("ready" if sys.hexversion >= 0x03090000 else "this Python is older than 3.9")
        return
    # The starter sets no limit. The signal's default action also ends a wait for a dead file server.
    _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])
    _signal.alarm(OWN_SECONDS)
    text = sys.stdin.buffer.read()
    chained = start_chained(text) if SETTINGS["chained"] else None
    try:
        close_inherited()
        ad = parse_ad(text)
        # Without a pid the job has not started, and the figures are those of its previous run.
        if "jobpid" in ad:
            visit_agent(ad, text)
    except Exception as error:
        # Not the error's text, which may quote the ad.
        print("jobledger's hook gave up:", type(error).__name__, file=sys.stderr)
    if chained:
        # The site's hook has as long as it had without ours.
        _signal.alarm(0)
        posix.waitpid(chained, 0)


def start_chained(text: bytes) -> int | None:
    """The site's own hook, with the arguments, environment and input that the starter would have given it."""
    if pid := posix.fork():
        return pid
    try:
        become(SETTINGS["chained"], sys.argv[1:], posix.environ, text)
    finally:
        posix._exit(127)


def become(program: str, arguments: list[str], environment: dict[bytes, bytes], text: bytes) -> None:
    reading, writing = posix.pipe()
    posix.set_blocking(writing, False)
    rest = text[posix.write(writing, text) :]
    if rest and not posix.fork():
        # An ad larger than a pipe needs a writer of its own.
        try:
            for descriptor in (reading, 1, 2):
                posix.close(descriptor)
            posix.set_blocking(writing, True)
            while rest:
                rest = rest[posix.write(writing, rest) :]
        finally:
            posix._exit(0)
    posix.dup2(reading, 0)
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    posix.execve(program, [program, *arguments], environment)


def close_inherited() -> None:
    """The starter leaves its own sockets open, and no script may have them."""
    for descriptor in map(int, posix.listdir("/proc/self/fd")):
        if descriptor > 2:
            posix.closerange(descriptor, descriptor + 1)


def parse_ad(text: bytes) -> dict[str, str]:
    lines = (line.partition(" = ") for line in decoded(text).split("\n"))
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
    return posix.access(path, posix.F_OK)


def decoded(text: bytes) -> str:
    return text.decode(sys.getfilesystemencoding(), "surrogateescape")


def variable(name: str) -> str:
    return decoded(posix.environ.get(name.encode(), b""))


def string_in(ad: dict[str, str], name: str) -> str:
    value = ad.get(name, "")
    return value[1:-1].replace('\\"', '"') if value.startswith('"') and value.endswith('"') else ""


def scratch_folder() -> str:
    return variable("_CONDOR_SCRATCH_DIR")


def visit_agent(ad: dict[str, str], text: bytes) -> None:
    agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    # With Python's own timeout it would not wait its turn when many hooks call at once.
    word = (sys.maxsize.bit_length() + 1) // 8
    agent.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, WAIT_SECONDS.to_bytes(word, sys.byteorder) + bytes(word))
    agent.connect(SETTINGS["socket"])
    agent.settimeout(WAIT_SECONDS)
    forwarded = {name: ad[name] for name in FORWARDED.split() if name in ad and len(ad[name]) <= 400}
    orders = ask(agent, {"version": VERSION, "kind": "hello", "ad": forwarded})
    if "welcome" not in orders:
        return
    pids = [int(pid) for pid in orders.get("pids", [])]
    report: dict[str, object] = {"version": VERSION, "kind": "report", "io": read_io(pids)}
    if "sockets" in orders:
        report["sockets"] = list_sockets(pids)
    if watched := path_in(ad, "metricswatchfile"):
        report["watched"] = describe_file(watched)
    if "scripts" in orders:
        # The agent says only when. Were it to say what, its account could run anything as any user.
        report["scripts"] = run_scripts(ad, text)
    chirp(ask(agent, report).get("chirp", []))


def ask(agent: _socket.socket, message: dict[str, object]) -> dict[str, list[str]]:
    """The answer is lines of words, ended by an empty line."""
    agent.sendall(to_json(message).encode() + b"\n")
    answer = b""
    while not answer.endswith(b"\n\n") and len(answer) < 65536:
        if not (more := agent.recv(65536)):
            return {}
        answer += more
    return {words[0]: words[1:] for words in map(str.split, answer.decode("ascii").splitlines()) if words}


def to_json(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(key)}:{to_json(member)}" for key, member in value.items()) + "}"
    if isinstance(value, str):
        return encode_basestring_ascii(value.encode(errors="replace").decode())
    return "null" if value is None else str(value)


def read_small_file(path: str) -> bytes:
    """Empty unless it is a plain file: the job may have put anything there."""
    try:
        descriptor = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK | posix.O_NOFOLLOW | posix.O_NOCTTY)
    except OSError:
        return b""
    try:
        return posix.read(descriptor, 1024) if _stat.S_ISREG(posix.fstat(descriptor).st_mode) else b""
    except OSError:
        return b""
    finally:
        posix.close(descriptor)


def read_io(pids: list[int]) -> dict[str, int] | None:
    totals: dict[bytes, int] = {}
    for pid in pids:
        words = read_small_file(f"/proc/{pid}/io").split()
        if not words and exists(f"/proc/{pid}"):
            # A part would pass for the whole.
            return None
        for name, count in zip(words[::2], words[1::2]):
            totals[name] = totals.get(name, 0) + int(count)
    if not totals:
        return None
    moved = totals[b"rchar:"] + totals[b"wchar:"]
    return {"read_bytes": totals[b"read_bytes:"], "written_bytes": totals[b"write_bytes:"], "moved_bytes": moved}


def list_sockets(pids: list[int]) -> list[int] | None:
    """Their inodes. None unless every descriptor could be looked at."""
    targets: list[str] = []
    try:
        for pid in pids:
            folder = posix.open(f"/proc/{pid}/fd", posix.O_RDONLY)
            descriptors = posix.listdir(folder)
            if len(targets) + len(descriptors) > MAX_DESCRIPTORS:
                return None
            targets += [posix.readlink(descriptor, dir_fd=folder) for descriptor in descriptors]
            posix.close(folder)
    except OSError:
        return None
    return [int(target[8:-1]) for target in set(targets) if target.startswith("socket:[")]


def describe_file(path: str) -> dict[str, int]:
    try:
        found = posix.stat(path)
    except (OSError, ValueError):
        return {}
    return {"size": found.st_size, "changed": found.st_ctime_ns}


class Script:
    def __init__(self, path: str, job_pid: str, text: bytes, seconds: int) -> None:
        self.output = b""
        self.pipe, writing = posix.pipe()
        self.pid = posix.fork()
        if not self.pid:
            status = 126
            try:
                confine(seconds)
                posix.dup2(writing, 1)
                posix.dup2(posix.open("/dev/null", posix.O_WRONLY), 2)
                posix.chdir(scratch_folder())
                become(path, [job_pid], script_environment(job_pid), text)
            except FileNotFoundError:
                status = 127
            finally:
                posix._exit(status)
        posix.close(writing)
        posix.set_blocking(self.pipe, False)

    def is_over(self) -> bool:
        # It stays unreaped, so that its pid can name no other group when `finish` kills by it.
        exited = posix.waitid(posix.P_PID, self.pid, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT)
        try:
            self.output += posix.read(self.pipe, MAX_OUTPUT_BYTES + 1)
        except BlockingIOError:
            return exited is not None
        return exited is not None or len(self.output) > MAX_OUTPUT_BYTES

    def finish(self) -> dict[str, object]:
        over = self.is_over()
        exited = posix.waitid(posix.P_PID, self.pid, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT)
        # It may not have its own group yet, or have become another user through sudo.
        for kill in (posix.killpg, posix.kill):
            try:
                kill(self.pid, _signal.SIGKILL)
            except OSError:
                continue
        if len(self.output) > MAX_OUTPUT_BYTES:
            return {"ending": "flooded"}
        if not over or exited is None:
            return {"ending": "late"}
        if exited.si_code != posix.CLD_EXITED:
            return {"ending": "signalled", "code": exited.si_status}
        plain = bytes(byte if 32 <= byte < 127 or byte in b"\t\n\r" else ord("?") for byte in range(256))
        output = self.output.removeprefix(b"\xef\xbb\xbf").translate(plain).decode()
        return {"ending": "exited", "code": exited.si_status, "output": output}


def confine(seconds: int) -> None:
    """A script runs outside the job's cgroup, so these are its only limits."""
    import resource

    posix.setsid()
    posix.nice(10)
    # This outlasts exec, and ends the script even if the hook is killed first.
    _signal.alarm(seconds + 2)
    for kind, most in (
        (resource.RLIMIT_CPU, seconds + 2),
        (resource.RLIMIT_DATA, MAX_SCRIPT_MEMORY_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        _, hard = resource.getrlimit(kind)
        limit = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (limit, limit))
    # If the node runs out of memory, the script goes before any job.
    if posix.access("/proc/self/oom_score_adj", posix.W_OK):
        posix.write(posix.open("/proc/self/oom_score_adj", posix.O_WRONLY), b"1000")


def script_environment(job_pid: str) -> dict[bytes, bytes]:
    """The starter's own holds a session key."""
    passed = (b"_CONDOR_JOB_AD", b"_CONDOR_MACHINE_AD", b"_CONDOR_SCRATCH_DIR", b"_CONDOR_SLOT")
    environment = {name: posix.environ[name] for name in passed if name in posix.environ}
    return environment | {b"PATH": b"/usr/local/bin:/usr/bin:/bin", b"JOB_PID": job_pid.encode()}


def run_scripts(ad: dict[str, str], text: bytes) -> dict[str, object]:
    paths = dict(SCRIPTS)
    if SETTINGS["user_scripts"] and (own := path_in(ad, USER_SCRIPT.lower())):
        paths[USER_SCRIPT] = own
    results: dict[str, object] = {}
    if USER_SCRIPT.lower() in ad and USER_SCRIPT not in paths:
        results[USER_SCRIPT] = {"ending": "unnamed" if SETTINGS["user_scripts"] else "forbidden"}
    seconds = int(SETTINGS["script_seconds"])
    _signal.alarm(OWN_SECONDS + seconds)
    deadline = time.monotonic() + seconds
    running = {name: Script(path, str(int(ad["jobpid"])), text, seconds) for name, path in paths.items()}
    while running:
        time.sleep(0.05)
        for name, script in list(running.items()):
            if script.is_over() or time.monotonic() > deadline:
                results[name] = running.pop(name).finish()
    return results


def chirp(settings: list[str]) -> None:
    """Each is Name=number, or Name=true or false, and goes to the schedd with the starter's next update."""
    if not settings:
        return
    config = variable("_CONDOR_CHIRP_CONFIG") or f"{scratch_folder()}/.chirp.config"
    host, port, cookie = read_small_file(config).decode().split()
    family = _socket.AF_INET6 if ":" in host else _socket.AF_INET
    starter = _socket.socket(family, _socket.SOCK_STREAM)
    starter.settimeout(WAIT_SECONDS)
    # The job can rewrite that file. These two fail unless it gives an address of this machine.
    _socket.inet_pton(family, host)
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
        answer = b""
        while not answer.endswith(b"\n") and (more := starter.recv(16)):
            answer += more
        if answer.strip() != b"0":
            return


if __name__ == "__main__":
    main()
    # Tidying up the interpreter would cost a millisecond more.
    sys.stdout.flush()
    posix._exit(0)
