"""The entry point, and the one place where errors become a line and an exit status."""

import ast
import atexit
import gc
import io
import os
import sys
from importlib import import_module, resources
from pathlib import Path
from pkgutil import iter_modules
from typing import NoReturn

import click

from jobledger import commands
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.logs import log_fatal

# A command is the function in the module of its name. `options` is the one module there that is no command.
_MODULES = {
    each.name.replace("_", "-"): each.name for each in iter_modules(commands.__path__) if each.name != "options"
}


class _LazyGroup(click.Group):
    """A group that imports only the command that is run, so that a producer never loads the consumer's libraries."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (name := _MODULES.get(cmd_name)) is None:
            return None
        command: click.Command = getattr(import_module(f"jobledger.commands.{name}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        stubs = [click.Command(name, help=_docstring_of(module)) for name, module in _MODULES.items()]
        click.Group(commands=stubs).format_commands(ctx, formatter)


def _docstring_of(command: str) -> str | None:
    """Reads a command's help from its source, since importing every command would make `--help` slow."""
    module = ast.parse(resources.files(commands).joinpath(f"{command}.py").read_bytes())
    (function,) = (node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == command)
    return ast.get_docstring(function)


# From these placeholders click lists the commands, and suggests one for a misspelt name.
@click.group(
    cls=_LazyGroup,
    commands=[click.Command(name) for name in _MODULES],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="jobledger")
def jobledger() -> None:
    """One exact record of every HTCondor or OpenPBS job and of each of its runs.

    Exit status: 0 done, 1 failed or done in part, 2 wrong call or settings.
    """


def main() -> NoReturn:
    # A batch, or the copy of a queue, is many small objects, which Python would search again and again.
    gc.set_threshold(100_000)
    # Nor need it search all modules as it exits, which is a tenth of a short command's time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the summary.
        sys.stdout.reconfigure(errors="backslashreplace")
    elif sys.stdout is None:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    try:
        status = jobledger.main(prog_name="jobledger", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "jobledger"
        _fail(f"{' '.join(error.format_message().split())} See `{command} --help`.", error.exit_code)
    except JobledgerError as error:
        _fail(str(error), error.exit_status)
    except click.Abort:
        _fail("Interrupted. Nothing is lost, and it is safe to run the command again.", 1)
    except OSError as error:
        # Python flushes standard output again as it exits, which would fail the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(f"Cannot go on: {error}. Check the disk, and where the output goes.", 1)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    log_fatal(message)
    sys.exit(status)
