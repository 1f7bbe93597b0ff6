"""One service's account, settings, secrets and units. One module, because a dozen tasks for each are slow.

It runs on the host's own Python, which on EL9 is 3.9.
"""

from __future__ import annotations

import grp
import hashlib
import json
import os
import pwd
import shutil
import stat
import tempfile
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

SETTINGS, STATE = Path("/etc/jobledger"), Path("/var/lib/jobledger")
UNITS, PROGRAM = Path("/etc/systemd/system"), Path("/opt/jobledger")
# Where systemd notes when a timer last ran.
TIMER_STAMPS = Path("/var/lib/systemd/timers")
# The release and a digest of the rest, noted once the service runs with them: the next run finishes a broken one.
APPLIED = ".applied"
ARGUMENTS = {
    "name": {"required": True},
    "state": {"choices": ["present", "absent"], "default": "present"},
    "purge": {"type": "bool", "default": False},
    "account": {"required": True},
    # Given only for an account that is the site's own, which is never made or deleted.
    "group": {},
    "release": {},
    # Settings can hold secrets too, as in a webhook's URL.
    "settings": {"no_log": True},
    "files": {"type": "dict", "default": {}, "no_log": True},
    "unit": {},
    "unit_files": {"type": "dict", "default": {}},
    "drop_in": {"no_log": True},
    # In place of a unit: the arguments of a jobledger command that is run whenever anything is new.
    "command": {"type": "list", "elements": "str"},
}
CHECK = """
import pathlib, sys
from jobledger.settings.sections import load_settings
from jobledger_runtime.errors import JobledgerError
try:
    load_settings(pathlib.Path(sys.argv[1]))
except JobledgerError as error:
    sys.exit(str(error).replace(sys.argv[1], "the inventory"))
"""


class Service:
    def __init__(self, module: AnsibleModule) -> None:
        self._module, self._given = module, module.params
        self._name, self._unit = module.params["name"], module.params["unit"]
        self._folder = SETTINGS / self._name
        self._drop_ins = UNITS / f"{(self._unit or '').replace('.timer', '.service')}.d"
        self.changes: list[str] = []

    def install(self) -> None:
        given, applied = self._given, self._folder / APPLIED
        for name in given["files"]:
            if "/" in name or name.startswith(".") or name == "jobledger.toml":
                self._module.fail_json(f"A secret or file of {self._name} cannot be named {name}. Use a plain name.")
        files = {name: str(text) for name, text in given["files"].items()} | {"jobledger.toml": given["settings"]}
        everything = json.dumps([files, given["unit_files"], given["drop_in"], given["command"]], sort_keys=True)
        wanted = f"{given['release']} {hashlib.sha256(everything.encode()).hexdigest()}"
        is_applied = applied.exists() and applied.read_text() == wanted
        if not is_applied:
            self._check_settings()
        if not (given["group"] or _has_account(given["account"])) and self._will(f"add the account {given['account']}"):
            home = ("--no-create-home", "--home-dir", STATE / self._name, "--shell", "/usr/sbin/nologin")
            self._run("useradd", "--system", "--user-group", *home, given["account"])
        self._write_settings(files)
        if self._unit:
            for name, text in given["unit_files"].items():
                self._write(UNITS / name, text, 0o644)
            self._write(self._drop_ins / "site.conf", given["drop_in"], 0o644)
        if (self.changes or not is_applied) and self._will(f"restart {self._unit}" if self._unit else "run it"):
            self._restart()
            self._write(applied, wanted, 0o600)
            self._delete_unused_releases()
        if self._unit and not self._systemd_says("is-active") and self._will(f"start {self._unit}"):
            self._run("systemctl", "start", self._unit)
        if self._unit and not self._systemd_says("is-enabled") and self._will(f"enable {self._unit}"):
            self._run("systemctl", "enable", self._unit)

    def remove(self) -> None:
        if self._unit and self._drop_ins.exists() and self._will(f"stop {self._unit}"):
            self._run("systemctl", "stop", self._unit)
            self._run("systemctl", "disable", self._unit)
            for path in (*(UNITS / name for name in self._given["unit_files"]), self._drop_ins):
                self._delete(path)
            self._run("systemctl", "daemon-reload")
        self._delete(self._folder)
        if self._given["purge"]:
            self._delete(STATE / self._name)
            self._delete(TIMER_STAMPS / f"stamp-{self._unit}")
            # Not before: a new account that got its number could read the state.
            account = self._given["account"]
            if not self._given["group"] and _has_account(account) and self._will(f"delete the account {account}"):
                self._run("userdel", account)

    def _check_settings(self) -> None:
        python = PROGRAM / "releases" / self._given["release"] / "bin/python"
        if self._module.check_mode and not python.exists():
            return
        with tempfile.NamedTemporaryFile(dir=self._module.tmpdir) as draft:
            draft.write(self._given["settings"].encode())
            draft.flush()
            status, _, said = self._module.run_command([str(python), "-I", "-c", CHECK, draft.name])
        if status:
            self._module.fail_json(f"The settings of {self._name} were not changed. {said.strip()}")

    def _write_settings(self, files: dict[str, str]) -> None:
        name = self._given["group"] or self._given["account"]
        try:
            group = grp.getgrnam(name).gr_gid
        except KeyError:
            if not self._module.check_mode or self._given["group"]:
                self._module.fail_json(f"This host has no group {name} for the settings of {self._name}.")
            group = 0
        if not _has_rights(self._folder, 0o750, group) and self._will(f"make {self._folder}"):
            self._folder.mkdir(0o750, parents=True, exist_ok=True)
            os.chown(self._folder, 0, group)
            self._folder.chmod(0o750)
        for name, text in files.items():
            self._write(self._folder / name, text, 0o640, group)
        # So that a secret which the inventory no longer has does not stay behind.
        for path in self._folder.glob("[!.]*"):
            if path.is_file() and path.name not in files:
                self._delete(path)

    def _restart(self) -> None:
        if self._unit:
            self._run("systemctl", "daemon-reload")
            self._run("systemctl", "restart", self._unit)
        else:
            config = self._folder / "jobledger.toml"
            said = self._run(PROGRAM / "current/bin/jobledger", *self._given["command"], "--config", config)
            self.changes += said.splitlines()

    def _delete_unused_releases(self) -> None:
        """A service imports from the release that it started with for as long as it runs."""
        used = {note.read_text().split()[0] for note in SETTINGS.glob(f"*/{APPLIED}")}
        for release in (PROGRAM / "releases").iterdir():
            if release.name not in used:
                self._delete(release)

    def _write(self, path: Path, text: str, mode: int, group: int = 0) -> None:
        if (_has_rights(path, mode, group) and path.read_bytes() == text.encode()) or not self._will(f"write {path}"):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
            draft.write(text.encode())
            draft.flush()
            os.fchown(draft.fileno(), 0, group)
            os.fchmod(draft.fileno(), mode)
            os.fsync(draft.fileno())
        Path(draft.name).replace(path)

    def _delete(self, path: Path) -> None:
        if path.exists() and self._will(f"delete {path}"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _will(self, change: str) -> bool:
        self.changes.append(change)
        return not self._module.check_mode

    def _systemd_says(self, question: str) -> bool:
        return bool(self._module.run_command(["systemctl", question, self._unit])[0] == 0)

    def _run(self, *command: object) -> str:
        status, said, complaint = self._module.run_command([str(word) for word in command])
        if status:
            self._module.fail_json(f"`{' '.join(map(str, command))}` failed: {complaint.strip()}", changes=self.changes)
        return str(said)


def _has_account(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


def _has_rights(path: Path, mode: int, group: int) -> bool:
    found = path.exists() and path.stat()
    return bool(found and (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == (mode, 0, group))


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    os.umask(0o022)
    service = Service(module)
    if module.params["state"] == "present":
        service.install()
    else:
        service.remove()
    listing = "".join(f"{change}\n" for change in service.changes)
    module.exit_json(changed=bool(listing), changes=service.changes, diff={"prepared": listing})


if __name__ == "__main__":
    main()
