#!/usr/bin/python3 -IS
"""In place of systemd, which cannot run in the tests: starts a unit from its installed files, confined as they say.

It applies the account, environment, folders, read-only and hidden paths, system call filter and address families, and
waits for READY=1. A call that the filter refuses kills the service, where systemd would only fail that call.
"""

import ctypes
import errno
import grp
import json
import os
import pwd
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

UNITS, STATE = Path("/etc/systemd/system"), Path("/run/systemctl")
ALLOW, KILL, ERRNO = 0x7FFF0000, 0x80000000, 0x00050000


def file_of(unit):
    head, at, tail = unit.partition("@")
    return UNITS / (f"{head}@.{tail.rpartition('.')[2]}" if at else unit)


def directives(unit):
    drop_ins = [*UNITS.glob("jobledger-.service.d/*.conf"), *UNITS.glob(f"{unit}.d/*.conf")]
    found = {}
    for file in (file_of(unit), *sorted(drop_ins, key=lambda each: each.name)):
        for line in file.read_text().replace("%i", unit.partition("@")[2].removesuffix(".service")).splitlines():
            key, equals, value = line.partition("=")
            if equals and not key.startswith("#"):
                found.setdefault(key, []).append(value)
    return found


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


def confine(unit, account):
    def last(key, default=None):
        return unit.get(key, [default])[-1]

    os.unshare(os.CLONE_NEWNS)
    mount("--make-rprivate", "/")
    writable = [path.lstrip("-") for paths in unit.get("ReadWritePaths", []) for path in paths.split()]
    for key, parent in (("StateDirectory", "/var/lib"), ("RuntimeDirectory", "/run")):
        if key in unit:
            folder = Path(parent, last(key))
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(int(last(f"{key}Mode", "755"), 8))
            os.chown(folder, account.pw_uid, account.pw_gid)
            writable.append(folder)
    for path in filter(os.path.exists, writable):
        mount("--bind", path, path)
    if last("PrivateTmp") == "yes":
        mount("-t", "tmpfs", "private", "/tmp")
    if last("ProtectHome") == "yes":
        mount("-t", "tmpfs", "-o", "mode=0", "hidden", "/home")
    if last("ProtectProc"):
        mount("-t", "proc", "-o", f"hidepid={last('ProtectProc')}", "proc", "/proc")
    if last("ProtectSystem") == "strict":
        mount("-o", "remount,bind,ro", "/")
    os.umask(int(last("UMask", "022"), 8))
    os.initgroups(account.pw_name, account.pw_gid)
    named = [name for line in unit.get("SupplementaryGroups", []) for name in line.split()]
    os.setgroups([*os.getgroups(), *(grp.getgrnam(name).gr_gid for name in named)])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    filter_calls(unit)


def filter_calls(unit):
    groups = json.loads((STATE / "calls.json").read_text())

    def calls_in(names):
        return {call for name in names for call in (calls_in(groups[name]) if name in groups else [name])}

    allowed = set()
    for line in unit["SystemCallFilter"]:
        named = calls_in(line.lstrip("~").split())
        allowed = allowed - named if line.startswith("~") else allowed | named
    families = {getattr(socket, name) for line in unit["RestrictAddressFamilies"] for name in line.split()}
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    by_family, by_call = (ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(each))) for each in (ALLOW, KILL))
    for family in set(range(64)) - families:
        first_argument_equals = (ctypes.c_uint64 * 3)(4 << 32, family, 0)
        call = seccomp.seccomp_syscall_resolve_name(b"socket")
        assert not seccomp.seccomp_rule_add_array(by_family, ERRNO | errno.EAFNOSUPPORT, call, 1, first_argument_equals)
    for name in allowed:
        seccomp.seccomp_rule_add(by_call, ALLOW, seccomp.seccomp_syscall_resolve_name(name.encode()), 0)
    # Loading also sets NoNewPrivileges.
    assert not seccomp.seccomp_load(by_family)
    assert not seccomp.seccomp_load(by_call)


def start(name):
    if name.endswith(".timer"):
        (STATE / f"{name}.pid").write_text("1")
        (stamps := Path("/var/lib/systemd/timers")).mkdir(parents=True, exist_ok=True)
        (stamps / f"stamp-{name}").touch()
        return
    unit = directives(name)
    account, address = pwd.getpwnam(unit["User"][-1]), f"systemctl-{os.urandom(8).hex()}"
    environment = dict(pair.split("=", 1) for line in unit["Environment"] for pair in shlex.split(line))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, (STATE / f"{name}.log").open("a") as log:
        notices.bind(f"\0{address}")
        notices.settimeout(0.2)
        service = subprocess.Popen(
            shlex.split(unit["ExecStart"][-1]),
            env={"PATH": os.environ["PATH"], "HOME": account.pw_dir, "NOTIFY_SOCKET": f"@{address}"} | environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=lambda: confine(unit, account),
        )
        while service.poll() is None:
            try:
                if b"READY=1" in notices.recv(4096).split(b"\n"):
                    (STATE / f"{name}.pid").write_text(str(service.pid))
                    return
            except TimeoutError:
                continue
    if service.returncode or unit["Type"] != ["oneshot"]:
        sys.exit(f"{name} ended with {service.returncode}: {Path(log.name).read_text()[-2000:]}")


def pid_of(name):
    file = STATE / f"{name}.pid"
    return int(file.read_text()) if file.exists() and Path("/proc", file.read_text()).exists() else None


def stop(name):
    if (pid := pid_of(name)) and not name.endswith(".timer"):
        os.kill(pid, signal.SIGTERM)
        while pid_of(name):
            time.sleep(0.05)
        for folder in directives(name).get("RuntimeDirectory", ()):
            shutil.rmtree(Path("/run", folder))
    (STATE / f"{name}.pid").unlink(missing_ok=True)


def main():
    verb, name, *_ = [*(word for word in sys.argv[1:] if not word.startswith("-")), ""]
    enabled = STATE / f"{name}.enabled"
    if verb not in ("is-active", "is-enabled"):
        with Path("/run/actions").open("a") as actions:
            print(verb, name, file=actions)
    if verb == "is-active":
        sys.exit(not pid_of(name))
    elif verb == "is-enabled":
        sys.exit(not enabled.exists())
    elif verb == "enable":
        enabled.touch()
    elif verb == "disable":
        enabled.unlink(missing_ok=True)
    elif verb == "start":
        start(name)
    elif verb == "stop":
        stop(name)
    elif verb == "restart":
        stop(name)
        start(name)
    elif verb != "daemon-reload":
        sys.exit(f"The stand-in cannot {verb}")


if __name__ == "__main__":
    main()
