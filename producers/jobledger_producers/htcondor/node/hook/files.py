"""Writes the hook's file with a site's settings in it, and reads them back."""

import ast
import math
import os
import re
import stat
import subprocess
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_runtime.checks.permissions import closed_folder
from jobledger_runtime.errors import JobledgerError, SettingsError

# HTCondor's configuration and a #! line have no way to quote anything else.
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./+@=:,~-]{1,200}")
_OURS = re.compile(r'#!(\S+) -IS\n"""jobledger\'s update hook.*?\nSETTINGS: [^=]*= (\{[^\n]*\})\n', re.DOTALL)


class InstalledHook(NamedTuple):
    """Holds the text of a hook of ours, and the settings that it was written with."""

    text: str
    python: Path
    chained: str | None
    runs_user_scripts: bool


def hook_text(settings: NodeSettings, python: Path, chained: str | None) -> str:
    """The hook's program. `chained` is the site's own update hook, which this one takes the place of and runs."""
    values = {
        "SETTINGS": {
            "socket": str(settings.socket_path),
            "chained": chained or "",
            "user_scripts": "yes" if settings.user_scripts else "",
            "script_seconds": str(math.ceil(settings.script_timeout_seconds)),
        },
        "SCRIPTS": {name: str(path) for name, path in settings.named_scripts.items()},
    }
    text = (files(__package__) / "update.py").read_text().partition("\n")[2]
    for name, value in values.items():
        text = text.replace(f"\n{name}: dict[str, str] = {{}}\n", f"\n{name}: dict[str, str] = {value!a}\n")
    return f"#!{python} -IS\n{text}"


def read_hook(path: Path) -> InstalledHook | None:
    """The hook in a file, or None unless it is one of ours."""
    try:
        if not path.is_file():
            return None
        with path.open(errors="replace") as file:
            text = file.read(200_000)
        if not (found := _OURS.match(text)):
            return None
        written = ast.literal_eval(found[2])
        return InstalledHook(
            text, Path(found[1]), written["chained"] or None, runs_user_scripts=bool(written["user_scripts"])
        )
    except (OSError, ValueError, SyntaxError, KeyError):
        return None


def prepare_folder(folder: Path, python: Path) -> None:
    """Creates the folder for the hook, and refuses one from which HTCondor would not run it."""
    for path in (folder, python):
        if not _PLAIN_PATH.fullmatch(str(path)):
            raise SettingsError(f"HTCondor could not be given the path {path}", "Use a short one of plain characters.")
    try:
        for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
            missing.mkdir()
            missing.chmod(0o755)
        is_open = folder.stat().st_mode & stat.S_IWOTH
    except OSError as error:
        raise _cannot_write(folder, error) from error
    # A personal HTCondor runs everything as its owner, and a host with none writes the hook for another.
    closed = os.geteuid() == 0 and bindings.setting_names() is not None and closed_folder(folder / "hook")
    if is_open or closed:
        fault = f"Anyone can write in {folder}" if is_open else f"{closed} is closed to users"
        raise SettingsError(
            f"{fault}, and HTCondor starts no job while a hook is in such a folder",
            "Choose one that all can read and only root can write, such as /usr/local/libexec/jobledger.",
        )


def write_hook(path: Path, text: str) -> None:
    """Replaces the hook in one step, and only if the new one runs: a starter may call it at any moment."""
    draft = path.with_name(f".{path.name}.new")
    installed = read_hook(path)
    if installed and installed.text == text and _is_ours_alone(path) and not why_it_cannot_run(path):
        return
    try:
        draft.write_text(text)
        draft.chmod(0o755)
        if problem := why_it_cannot_run(draft):
            draft.unlink()
            raise JobledgerError(f"The hook would not run: {problem}", "Name a Python 3.9 or later with --python.")
        draft.replace(path)
    except OSError as error:
        raise _cannot_write(path.parent, error) from error


def _is_ours_alone(path: Path) -> bool:
    status = path.lstat()
    return (status.st_mode, status.st_uid) == (stat.S_IFREG | 0o755, os.geteuid())


def why_it_cannot_run(path: Path) -> str | None:
    try:
        done = subprocess.run(
            [path],
            env={"JOBLEDGER_HOOK_CHECK": "1", "PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=False,
        )
    except FileNotFoundError:
        return "the Python on its first line does not exist"
    except OSError as error:
        return error.strerror
    except subprocess.TimeoutExpired:
        return "it hangs"
    output = (done.stdout + done.stderr).decode(errors="replace").strip().splitlines() or ["it says nothing"]
    return None if done.stdout == b"ready\n" else output[-1][:200]


def _cannot_write(folder: Path, error: OSError) -> JobledgerError:
    return JobledgerError(
        f"Cannot write the hook in {folder}: {error.strerror}", "Run this as root, or name another folder."
    )
