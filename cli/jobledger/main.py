"""The entry point, and the one place where errors become a line and an exit status."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import NoReturn

import click

from jobledger.commands.audit import audit
from jobledger.commands.consume import consume
from jobledger.commands.dead_letters import dead_letters
from jobledger.commands.doctor import doctor
from jobledger.commands.export import export
from jobledger.commands.hook import hook
from jobledger.commands.ingest import ingest
from jobledger.commands.notify import notify
from jobledger.commands.produce import produce
from jobledger.commands.prune import prune
from jobledger.commands.report import report
from jobledger.commands.reprocess import reprocess
from jobledger.commands.run import run
from jobledger.commands.setup import setup
from jobledger.commands.show import show
from jobledger.commands.wait import wait
from jobledger.commands.webhooks import webhooks
from jobledger_runtime.errors import JobledgerError


@click.group(
    commands=[
        ingest,
        run,
        produce,
        consume,
        notify,
        setup,
        doctor,
        hook,
        report,
        show,
        wait,
        export,
        audit,
        reprocess,
        prune,
        dead_letters,
        webhooks,
    ],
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
    from jobledger_runtime.service.logs import log_fatal

    log_fatal(message)
    sys.exit(status)
