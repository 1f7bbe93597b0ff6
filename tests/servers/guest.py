"""A whole Debian 13 machine, emulated by qemu, with its own kernel, systemd, cgroup v2, sshd and HTCondor.

It reaches only the ports that it is given, and is reached only through ports on this machine's loopback.
"""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.servers import condor, machine

# Where the guest finds this machine's servers.
OUTSIDE = "10.0.2.100"
# Emulation is ten times slower than the machine, which may be busy too. The limit only catches a hang.
PATIENCE = 1200
_PREPARE = """
set -e
apt-get update -q
apt-get install -y -q --no-install-recommends linux-image-cloud-amd64 systemd-sysv udev dbus e2fsprogs \
    acl openssh-server sudo python3-apt python3-venv
apt-get clean
rm /usr/sbin/policy-rc.d
echo guest >/etc/hostname
echo '127.0.0.1 localhost guest' >/etc/hosts
: >/etc/resolv.conf
echo '/dev/vda / ext4 defaults 0 1' >/etc/fstab
printf '[Match]\\nType=ether\\n[Network]\\nAddress=10.0.2.15/24\\nLinkLocalAddressing=no\\n' \
    >/etc/systemd/network/ether.network
systemctl enable systemd-networkd
# HTCondor waits for its configuration, and the timers would only take the CPU.
systemctl disable condor apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer e2scrub_all.timer
useradd -m admin
echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
install -D -m 644 /key.pub /home/admin/.ssh/authorized_keys
rm /key.pub
"""
_SSH_CONFIG = """
Host guest
    HostName 127.0.0.1
    Port {port}
    User admin
    IdentityFile {image}/key
    IdentitiesOnly yes
    UserKnownHostsFile {image}/known_hosts
    HostKeyAlias guest
    BatchMode yes
    ConnectTimeout 120
    ControlMaster auto
    ControlPath {home}/ssh
    ControlPersist 600
"""


def _build(target):
    root = target / "root"
    root.mkdir(parents=True)
    # The pools' root is a Debian with HTCondor already. The folders that are left out hold running pools.
    copy = 'tar -C "$0" --exclude="./srv/*" --exclude="./tmp/*" -c . | tar -C "$1" -x'
    machine.install_step("sh", "-c", copy, condor.installed_root(), root)
    keygen = machine.program("ssh-keygen", "openssh-client")
    machine.install_step(keygen, "-q", "-t", "ed25519", "-N", "", "-f", target / "key")
    shutil.copy(target / "key.pub", root)
    inside = ("unshare", "--mount", "sh", "-c", condor.ENTER, root, root)
    machine.install_step(*inside, "sh", "-c", _PREPARE, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    (target / "known_hosts").write_text(f"guest {(root / 'etc/ssh/ssh_host_ed25519_key.pub').read_text()}")
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(next(root.glob(f"boot/{name}-*")), target / name)
    machine.install_step(machine.program("mke2fs", "e2fsprogs"), "-q", "-t", "ext4", "-d", root, target / "disk", "6G")
    shutil.rmtree(root)


def installed_image():
    return machine.install(f"guest-{hashlib.sha256(_PREPARE.encode()).hexdigest()[:8]}", _build)


class Guest:
    """All that it knows is in `home`, so one process can go on with a guest that another has booted."""

    def __init__(self, home):
        self._home, self.ssh_config = home, home / "ssh_config"

    def wire(self, inward, outward):
        """Each port of `inward` here leads to the same one there. The guest finds those of `outward` at OUTSIDE."""
        ssh, socat = machine.free_port(), machine.program("socat", "socat")
        rules = [f"hostfwd=tcp:127.0.0.1:{ssh}-:22", *(f"hostfwd=tcp:127.0.0.1:{port}-:{port}" for port in inward)]
        # Without a command, qemu would carry only one connection.
        rules += [f"guestfwd=tcp:{OUTSIDE}:{port}-cmd:{socat} -lf /dev/null - TCP:127.0.0.1:{port}" for port in outward]
        (self._home / "network").write_text(",".join(["user", "restrict=on", "ipv6=off", "model=virtio", *rules]))
        self.ssh_config.write_text(_SSH_CONFIG.format(port=ssh, image=installed_image(), home=self._home))

    def boot_new(self):
        """From a disk that has only the image."""
        self.kill()
        overlay = ("create", "-q", "-f", "qcow2", "-F", "raw", "-b", installed_image() / "disk", self._home / "disk")
        machine.install_step(machine.program("qemu-img", "qemu-utils"), *overlay)
        self.boot()

    def boot(self):
        image, console = installed_image(), self._home / "console"
        machine.install_step(
            machine.program("qemu-system-x86_64", "qemu-system-x86"),
            *("-nodefaults", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "2048", "-display", "none"),
            *("-kernel", image / "vmlinuz", "-initrd", image / "initrd.img"),
            # With programs at random addresses, qemu would translate each anew at every start.
            *("-append", "root=/dev/vda console=ttyS0 norandmaps mitigations=off tsc=reliable quiet"),
            *("-drive", f"file={self._home}/disk,if=virtio", "-device", "virtio-rng-pci"),
            *("-nic", (self._home / "network").read_text(), "-serial", f"file:{console}"),
            *("-daemonize", "-pidfile", self._home / "pid"),
        )
        machine.wait_for(
            lambda: self.run("systemctl is-system-running --wait", check=False) in ("running", "degraded"),
            lambda: f"the guest to boot: {console.read_text(errors='replace')[-2000:]}",
            PATIENCE,
        )

    def kill(self):
        """As a power cut does: what the guest has not written to its disk is lost."""
        if self.is_running():
            os.kill(pid := self._pid(), signal.SIGKILL)
            # Until then it holds its ports and its disk.
            machine.wait_for(lambda: len(list(Path(f"/proc/{pid}").glob("task/*"))) < 2, "the guest's end")

    def is_running(self):
        with suppress(FileNotFoundError, ProcessLookupError):
            return bytes(self._home) in Path(f"/proc/{self._pid()}/cmdline").read_bytes()
        return False

    def _pid(self):
        return int((self._home / "pid").read_text())

    def run(self, script, user="root", stdin="", *, check=True):
        """What a shell script prints."""
        command = shlex.join(["sudo", "-u", user, "sh", "-ec", f"cd ~ 2>/dev/null || cd /; {script}"])
        ssh = (machine.program("ssh", "openssh-client"), "-F", self.ssh_config, "guest", command)
        done = subprocess.run(ssh, input=stdin, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert not (check and done.returncode), f"{script}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    def unpack(self, archive):
        with archive.open("rb") as file:
            subprocess.run(["ssh", "-F", self.ssh_config, "guest", "sudo tar -C / -x"], stdin=file, check=True)

    def write(self, path, text, mode="644"):
        self.run(f"install -D -m {mode} /dev/stdin {path}", stdin=text)
