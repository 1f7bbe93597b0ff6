"""What the servers need from this machine: a folder, ports, Java, and programs from its package manager."""

import fcntl
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

IS_ROOT = os.geteuid() == 0
# Not in a home folder: the search servers run as nobody, who must be able to reach it.
ROOT = Path(os.environ.get("TEST_SERVERS_DIR") or Path(tempfile.gettempdir(), f"jobledger-servers-{os.geteuid()}"))
JAVA_OPTIONS = ["-Djava.net.preferIPv4Stack=true"]
# For a Java program that does too little for the optimising compiler, or for checking its classes, to pay.
LIGHT_JAVA = [
    "-XX:TieredStopAtLevel=1",
    # The option above would cut it to 48 MB.
    "-XX:ReservedCodeCacheSize=240m",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:-AlwaysPreTouch",
]
SHORTEST_PAUSE = LONGEST_PAUSE = 0.05


class CannotRunHereError(Exception):
    """This machine lacks something that we cannot install. The tests skip, unless CI=true."""


def folder(name):
    ROOT.mkdir(mode=0o755, parents=True, exist_ok=True)
    if ROOT.stat().st_uid != os.geteuid():
        raise CannotRunHereError(f"{ROOT} belongs to another account; set TEST_SERVERS_DIR")
    (ROOT / name).mkdir(parents=True, exist_ok=True)
    return ROOT / name


def install(name, build):
    """The folder `name`, filled once by `build(folder)`. An interrupted install is done again."""
    with _alone(name):
        target = folder(name)
        if not (target / ".installed").exists():
            shutil.rmtree(target)
            build(target)
            (target / ".installed").touch()
    return target


@contextmanager
def _alone(name):
    """Tests run in several processes, which may all want the same thing installed."""
    with (folder("locks") / name.replace("/", "-")).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install_step(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise CannotRunHereError(f"`{' '.join(map(str, command))}` failed: {(done.stdout + done.stderr)[-600:]}")


def program(name, debian_package):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    # Also for one that is there: it may be in the middle of being installed.
    with _alone(f"program-{name}"):
        if not shutil.which(name, path=path):
            apt_install(debian_package)
    return shutil.which(name, path=path)


def apt_install(package):
    if not (IS_ROOT and shutil.which("apt-get")):
        raise CannotRunHereError(f"install the package {package}, or run the tests as root on Debian or Ubuntu")
    apt_get("install", "-y", "--no-install-recommends", package)


def apt_get(*arguments, **options):
    options["env"] = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    with _alone("apt"):
        try:
            install_step("apt-get", "-q", *arguments, **options)
        except CannotRunHereError:
            # The package lists are missing or old.
            install_step("apt-get", "-q", "update", **options)
            install_step("apt-get", "-q", *arguments, **options)


def maven(directory, *arguments):
    directory.mkdir(parents=True, exist_ok=True)
    java_home(17)
    with _alone("maven"):
        options = " ".join([*LIGHT_JAVA, os.environ.get("MAVEN_OPTS", "")])
        command = (program("mvn", "maven"), "-B", "-q", *arguments)
        install_step(*command, cwd=directory, env=os.environ | {"MAVEN_OPTS": options})


def from_conda_forge(name, *packages):
    def build(target):
        if not shutil.which("micromamba"):
            raise CannotRunHereError(f"{packages[0]} comes from conda-forge; install micromamba to get it")
        with _alone("micromamba"):
            install_step("micromamba", "create", "-y", "-q", "-p", target, "-c", "conda-forge", *packages)

    return install(name, build)


def old_python(version):
    """Such as 3.9, which the hooks must run on."""
    # A version manager puts the name on the PATH whether or not it will run.
    if found := shutil.which(f"python{version}"):
        done = subprocess.run(
            [found, "-c", "import sys; print(sys.executable)"], capture_output=True, text=True, check=False
        )
        if done.returncode == 0:
            return Path(done.stdout.strip())
    return from_conda_forge(f"python{version.replace('.', '')}", f"python={version}") / f"bin/python{version}"


@cache
def java_home(oldest):
    """The oldest Java here that is at least that version."""

    def suitable():
        homes = [*Path("/usr/lib/jvm").glob("*"), Path(os.environ.get("JAVA_HOME", "/usr"))]
        versions = {home: _java_version(home) for home in homes}
        return min((home for home in homes if versions[home] >= oldest), key=versions.get, default=None)

    with _alone("default-java"):
        if suitable() is None and IS_ROOT and shutil.which("apt-get"):
            apt_install("default-jre-headless")
    return suitable() or from_conda_forge("java", "openjdk=21") / "lib/jvm"


def _java_version(home):
    if not ((home / "release").exists() and (home / "bin/java").exists()):
        return 0
    return int(re.search(r'JAVA_VERSION="(\d+)', (home / "release").read_text())[1])


def free_port():
    """Below those that the system gives to connections, one of which could take it before our server does."""
    claims, ours = _claimed_ports()
    while True:
        if (port := 10_000 + secrets.randbelow(22_000)) not in ours:
            with socket.socket() as listener, suppress(OSError):
                listener.bind(("127.0.0.1", port))
                fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                ours.add(port)
                return port


@cache
def _claimed_ports():
    """A server may start late or be stopped for a while, so a process keeps its ports: it locks a byte for each."""
    return os.open(folder("locks") / "ports", os.O_WRONLY | os.O_CREAT, 0o644), set()


def wait_for(condition, what, seconds=120):
    """The first true value of `condition()`. The limit only catches a hang; it is not a test of speed."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > seconds:
            raise TimeoutError(f"gave up waiting for {what() if callable(what) else what}")
        # Asking may start a program or a search, which takes the CPU from what we wait for.
        time.sleep(min(max(waited / 4, SHORTEST_PAUSE), LONGEST_PAUSE))
    return value


class ServerProcess:
    """A server and its children, with their output in a file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )

    @property
    def pid(self):
        return self._process.pid

    def wait_until(self, ready):
        def is_ready():
            assert self._process.poll() is None, f"the server exited: {self.log.read_text()[-2000:]}"
            return ready()

        try:
            wait_for(is_ready, f"the server whose log is {self.log}", 240)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise

    def stop(self, how=signal.SIGTERM):
        if self._process.poll() is None:
            # Asked to stop, a server stops its own children.
            (os.killpg if how == signal.SIGKILL else os.kill)(self._process.pid, how)
        self._process.wait(120)

    def is_gone(self):
        """With all its children; those that nobody has reaped do not count."""
        listing = subprocess.run(
            [program("ps", "procps"), "-A", "-o", "pgid=,stat="], capture_output=True, text=True, check=True
        ).stdout
        return not re.search(rf"^\s*{self.pid} +[^Z ]", listing, re.MULTILINE)
