"""A whole HTCondor pool: Debian 13's build, in a bootstrapped folder, so that nothing is installed on the machine."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.servers import machine

# In each pool's own folder: where its users submit from.
WORK_FOLDER = "work"
SCHEDD_NAME = "test@ap.example.org"
_CONFIGURATION = """
RELEASE_DIR = /usr
LIB = /usr/lib/condor
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = {home}
LOG = $(LOCAL_DIR)/log
LOCK = $(LOCAL_DIR)/lock
RUN = $(LOCAL_DIR)/run
SPOOL = $(LOCAL_DIR)/spool
EXECUTE = $(LOCAL_DIR)/execute
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD

NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
NETWORK_HOSTNAME = localhost
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
USE_SHARED_PORT = false
SCHEDD_NAME = {schedd}
UID_DOMAIN = example.org
TRUST_UID_DOMAIN = true
FILESYSTEM_DOMAIN = example.org
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *

# Leave the machine alone.
MAIL = /bin/true
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
RUNBENCHMARKS = false

NUM_CPUS = 32
MEMORY = 16384
use feature : PartitionableSlot
DedicatedScheduler = "DedicatedScheduler@{schedd}"
STARTD_ATTRS = DedicatedScheduler

# Hurry everything but the queue log's flush, which keeps its default.
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 5
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
CONDOR_JOB_POLL_INTERVAL = 2
GRIDMANAGER_JOB_PROBE_INTERVAL = 2
GRIDMANAGER_CONTACT_SCHEDD_DELAY = 1
C_GAHP_CONTACT_SCHEDD_DELAY = 1
MASTER_BACKOFF_CONSTANT = 1
"""
# The mounts vanish with the last process that uses them.
ENTER = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$@"'


def _bootstrap(root):
    machine.install_step(machine.program("debootstrap", "debootstrap"), "--variant=minbase", "trixie", root)
    no_services = root / "usr/sbin/policy-rc.d"
    no_services.write_text("#!/bin/sh\nexit 101\n")
    no_services.chmod(0o755)
    install = ("apt-get", "install", "-y", "-q", "--no-install-recommends", "condor", "procps")
    # The package asks HTCondor where its folders go, and loading the bindings may have set CONDOR_CONFIG.
    environment = {name: value for name, value in os.environ.items() if "CONDOR_" not in name}
    machine.install_step("chroot", root, *install, env=environment | {"DEBIAN_FRONTEND": "noninteractive"})
    for user in ("alice", "bob"):
        machine.install_step("chroot", root, "useradd", "-m", user)


def installed_root():
    if sys.platform != "linux" or not machine.IS_ROOT:
        raise machine.CannotRunHereError("the HTCondor pool needs root on Linux")
    machine.install_step(machine.program("unshare", "util-linux"), "--mount", "true")
    return machine.install("condor-trixie", _bootstrap)


def _make_outside_paths_work_inside(root):
    link = root / root.relative_to("/")
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(os.path.relpath(root, link.parent))


class Pool:
    def __init__(self, configure=None):
        """`configure(pool)` may add to the configuration, before any daemon starts."""
        self._root = installed_root()
        # In one step, since other pools are reading it.
        hosts = self._root / f"etc/hosts.{os.getpid()}"
        hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        hosts.replace(self._root / "etc/hosts")
        _make_outside_paths_work_inside(self._root)
        self._outside = Path(tempfile.mkdtemp(prefix="pool-", dir=self._root / "srv"))
        self._outside.chmod(0o755)
        self._home = f"/srv/{self._outside.name}"
        self.work, self.queue_log = self._outside / WORK_FOLDER, self._outside / "spool/job_queue.log"
        self.collector = f"127.0.0.1:{(port := machine.free_port())}"
        self.work.mkdir()
        self.work.chmod(0o1777)
        configuration = _CONFIGURATION.format(home=self._home, port=port, schedd=SCHEDD_NAME)
        (self._outside / "condor_config").write_text(configuration)
        if configure:
            configure(self)
        folders = [f"{self._home}/{name}" for name in ("log", "lock", "run", "spool", "execute")]
        self.run("root", "install", "-d", "-o", "condor", "-g", "condor", *folders)
        self._master = machine.ServerProcess(self._inside("root", "condor_master", "-f"), self._outside / "master.out")
        self._master.wait_until(
            lambda: self.run("root", "condor_status", "-af", "Name", check=False) and self._schedd_answers()
        )

    @property
    def folder(self):
        """Its path is the same for jobs and for programs outside."""
        return self._outside

    @property
    def environment(self):
        """What a program outside needs to read this pool's configuration."""
        return {"CONDOR_CONFIG": str(self._outside / "condor_config"), "_CONDOR_LOCAL_DIR": str(self._outside)}

    def add_configuration(self, text):
        with (self._outside / "condor_config").open("a") as file:
            file.write(text)

    def tool_outside(self, name):
        """A script with which root, outside, can run one of HTCondor's programs."""
        return f'#!/bin/sh\nexec {shlex.join(map(str, self._inside("bob", name)))} "$@"\n'

    def close(self):
        self._master.stop(signal.SIGQUIT)
        shutil.rmtree(self._outside, ignore_errors=True)

    def run(self, user, *command, check=True):
        done = subprocess.run(self._inside(user, *command), capture_output=True, text=True, timeout=120, check=False)
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return "" if done.returncode else done.stdout.strip()

    def write(self, name, text):
        (self.work / name).write_text(text)
        (self.work / name).chmod(0o755)

    def submit(self, user, name, description):
        """Returns the first job's id, such as 12.0."""
        self.write(f"{name}.sub", f"request_memory = 32\nrequest_disk = 1024\nbatch_name = {name}\n{description}\n")
        return self.run(user, "condor_submit", "-terse", f"{name}.sub").split()[0]

    def attribute(self, job, name):
        return self.run("root", "condor_q", job, "-af", name, check=False)

    def history(self, job, *names):
        found = machine.wait_for(lambda: self.run("root", "condor_history", job, "-af", *names), f"history of {job}")
        return found.split()

    def restart_schedd(self, how):
        """SIGTERM or SIGKILL. The master starts another, which compacts the log."""
        master = self._master.pid
        old = self.run("root", "pgrep", "-P", str(master), "condor_schedd")
        os.kill(int(old), how)
        machine.wait_for(lambda: not Path("/proc", old).exists() and self._schedd_answers(), "a new schedd")

    def _schedd_answers(self):
        return self.run("root", "condor_q", "-totals", check=False)

    def _inside(self, user, *command):
        environment = ("PATH=/usr/sbin:/usr/bin", f"HOME=/home/{user}", f"USER={user}")
        return [
            *("unshare", "--mount", "sh", "-c", ENTER, self._root, f"--userspec={user}:{user}", self._root),
            *(
                "env",
                "-i",
                "-C",
                f"{self._home}/{WORK_FOLDER}",
                *environment,
                f"CONDOR_CONFIG={self._home}/condor_config",
            ),
            *command,
        ]
