"""Runs the commands of the README, the quick start and the guides, as a reader would type them.

A page's blocks run in order, in one fresh folder. In a `console` block, each `$ ` line must print the lines below it,
where `...` matches anything. In an `sh` block, each line must succeed. `<!-- file: NAME -->` above a block saves it as
that file, and `<!-- not run: WHY -->` leaves it out.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import click
import pytest

from jobledger.main import jobledger as root_command
from tests.servers import machine

PROJECT = Path(__file__).parents[2]
RUNNABLE_PAGES = sorted([PROJECT / "README.md", *PROJECT.glob("docs/start/*.md"), *PROJECT.glob("docs/guides/*.md")])
DOCUMENTED_PORT = "8077"
# The environment is installed already.
MAKE = 'make() { command make --no-print-directory --old-file=.venv/.product "$@"; }'

_BLOCK = re.compile(r"^(?:<!-- (file|not run): (\S[^\n]*) -->\n)? *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_NOT_SHELL = {"", "json", "nginx", "toml", "yaml"}


class Block(NamedTuple):
    """A fenced block, with the comment above it."""

    mark: str
    mark_text: str
    language: str
    text: str

    def commands(self):
        """Each command, with the output that the page shows for it."""
        if self.language in _NOT_SHELL:
            return []
        if self.language == "console":
            return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", self.text, re.MULTILINE)
        return [(line, "...") for line in self.text.splitlines()]


class Terminal:
    """Runs commands in a folder that looks like a checkout."""

    def __init__(self, folder, environment):
        self._folder = folder
        programs = Path(sys.executable).parent
        self._environment = environment | {"PATH": f"{programs}:{environment['PATH']}", "TZ": "UTC"}
        self._environment.pop("MAKEFLAGS", None)
        self._background = []
        for name in ("examples", "tests", "Makefile"):
            (folder / name).symlink_to(PROJECT / name)
        (folder / ".venv").symlink_to(programs.parent)

    def check(self, command, shown):
        for program in re.findall(r"\b(sqlite3|openssl) ", command):
            machine.program(program, debian_package=program)
        output = self._folder / f"output-{len(self._background)}"
        with output.open("w") as file:
            process = subprocess.Popen(
                ["bash", "-o", "pipefail", "-c", f"{MAKE}\n{command.removesuffix(' &')}"],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        if command.endswith(" &"):
            self._background.append(process)
            machine.wait_for(lambda: matches(f"{shown}...", output.read_text()), command, seconds=60)
            return
        assert process.wait(120) == 0, f"{command}\n{output.read_text()}"
        assert matches(shown, output.read_text()), f"{command}\n{output.read_text()}"

    def close(self):
        stopped_early = [process.args[-1] for process in self._background if process.poll() is not None]
        for process in self._background:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        assert stopped_early == []


def matches(shown, printed):
    # Pages leave out the last line, which names the store by its whole path.
    printed = re.sub(r"(?m)^jobledger: Used .*\n", "", printed)
    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
    return re.fullmatch(pattern, printed, re.DOTALL) is not None


def blocks_of(text):
    blocks = [Block(*found) for found in _BLOCK.findall(text)]
    assert 2 * len(blocks) == text.count("```"), "a block is fenced in a way that this test does not read"
    return blocks


@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.name)
def test_the_commands_print_what_the_page_shows(page, jobledger):
    terminal = Terminal(jobledger.folder, jobledger.environment | {"JOBLEDGER_CONFIG": os.devnull})
    try:
        for block in blocks_of(page.read_text().replace(DOCUMENTED_PORT, str(machine.free_port()))):
            if block.mark == "file":
                (jobledger.folder / block.mark_text).write_text(block.text)
            elif block.mark != "not run":
                for command, shown in block.commands():
                    terminal.check(command, shown)
    finally:
        terminal.close()


def test_commands_that_are_not_run_use_only_subcommands_and_options_that_exist():
    for page in [*RUNNABLE_PAGES, *PROJECT.glob("docs/operations/*.md")]:
        for line in re.findall(r"(?m)(?:^|`|\$ )jobledger ([a-z][^`\n#|>&]*)", _code_of(page.read_text())):
            command, words = root_command, shlex.split(line)
            while isinstance(command, click.Group) and words and not words[0].startswith("-"):
                command = command.get_command(click.Context(command), words.pop(0))
                assert command, f"{page.name}: {line}"
            options = {name for parameter in command.params for name in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= options, f"{page.name}: {line}"


def _code_of(text):
    return "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
