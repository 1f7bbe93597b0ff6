"""A Debian host with HTCondor to install things on: a private overlay of the pool's root, with its own processes.

Nothing that is done in it reaches that root, which other tests' pools run from.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.servers import condor, machine

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
_BOOT = """
set -e
mount -t tmpfs -o mode=755 host "$0"
cd "$0"
mkdir changes work root
mount -t overlay -o "lowerdir=$1,upperdir=changes,workdir=work" host root
mount --rbind /dev root/dev
mount -t proc proc root/proc
cd /
exec "$2" -IS -c "$3"
"""
_INIT = """
import os, time
print("Booted", flush=True)
while True:
    try:
        os.wait()
    except ChildProcessError:
        time.sleep(0.5)
"""


def _add_tools(target):
    """What a real host would get from its own package repositories."""
    host = Host(layers=[condor.installed_root()])
    try:
        packages = "acl python3-apt python3-pip python3-venv"
        install = f"apt-get update -q && apt-get install -y -q --no-install-recommends {packages}"
        machine.install_step(*host.command("env", "DEBIAN_FRONTEND=noninteractive", "sh", "-c", install))
        machine.install_step("cp", "-a", host.root.with_name("changes"), target)
    finally:
        host.close()


class Host:
    def __init__(self, layers=None):
        layers = layers or [machine.install("condor-trixie-tools", _add_tools), condor.installed_root()]
        self._home = Path(tempfile.mkdtemp(prefix="host-", dir=machine.folder("nodes")))
        self._mounted = self._home / "mounted"
        self._mounted.mkdir()
        boot = ("sh", "-c", _BOOT, self._mounted, ":".join(map(str, layers)), sys.executable, _INIT)
        self._init = machine.ServerProcess(
            ["unshare", "--mount", "--pid", "--fork", "--kill-child", *boot], self._home / "log"
        )
        try:
            self._init.wait_until(lambda: b"Booted" in self._init.log.read_bytes())
        except AssertionError as error:
            raise machine.CannotRunHereError(f"it needs overlayfs and namespaces: {error}") from error
        self._pid = Path(f"/proc/{self._init.pid}/task/{self._init.pid}/children").read_text().strip()
        self.root = Path(f"/proc/{self._pid}/root{self._mounted}/root")
        self.path("/run/lock").mkdir(exist_ok=True)
        self.write("/etc/hosts", f"127.0.0.1 localhost {socket.gethostname()}\n")

    def command(self, *command, user="root"):
        enter = ("nsenter", "--target", self._pid, "--mount", "--pid", "chroot", f"{self._mounted}/root")
        account = ("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups") if user != "root" else ()
        home = "/root" if user == "root" else f"/home/{user}"
        environment = ("env", "-i", "-C", home, f"PATH={PATH}", f"HOME={home}", "LANG=C.UTF-8")
        return [*enter, *environment, *account, *map(str, command)]

    def run(self, *command, user="root", stdin="", check=True):
        done = subprocess.run(
            self.command(*command, user=user), input=stdin, capture_output=True, text=True, timeout=900, check=False
        )
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return "" if done.returncode else done.stdout.strip()

    def start(self, name, *command):
        return machine.ServerProcess(self.command(*command), self._home / f"{name}.log")

    def path(self, inside):
        return self.root / os.fspath(inside).lstrip("/")

    def write(self, inside, text, mode=0o644):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)
        self.path(inside).chmod(mode)

    def close(self):
        # The kernel then ends every process of the host, and drops its files.
        os.kill(int(self._pid), signal.SIGKILL)
        self._init.stop(signal.SIGKILL)
        shutil.rmtree(self._home)
