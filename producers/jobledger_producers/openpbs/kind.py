"""OpenPBS as a kind of source: how its files are recognised and opened, and what `doctor` checks on its server."""

import logging
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

from jobledger_producers.kind import (
    FileFormat,
    FileHead,
    FormatError,
    HookCommand,
    Inputs,
    NamedChecks,
    SourceContext,
    SourceKind,
)
from jobledger_producers.openpbs.accounting.records import first_stamp
from jobledger_producers.openpbs.day_files import ACCOUNTING_FILE, Folder, head_of
from jobledger_producers.openpbs.hook.installation import install
from jobledger_producers.openpbs.hook.spool import SPOOL_FILE, SPOOL_MARK
from jobledger_producers.openpbs.jobs.describe import Describer
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_producers.openpbs.source import OpenPbsSource
from jobledger_producers.source import LiveSource, Source
from jobledger_runtime.checks.files import allowed, may_exist
from jobledger_runtime.checks.findings import Finding, fine, problem, warning
from jobledger_runtime.errors import InputError, SettingsError


def _text_before_accounting(text: bytes) -> bytes:
    lines = takewhile(lambda line: first_stamp(line) is None, text.split(b"\n"))
    return b"\n".join(lines)


SPOOL = FileFormat("openpbs", "hook spool", "a file of OpenPBS", followed_by="folder")
# An account can hold lines of any other format, and the spool is empty until the hook has written in it.
ACCOUNTING = FileFormat(
    "openpbs",
    "accounting",
    "a file of OpenPBS",
    followed_by="folder",
    text_before=_text_before_accounting,
    companion=SPOOL,
)
# A day's file that is no longer than this may not have its first record yet.
_FIRST_RECORD_BYTES = 100
_DAEMON_LOG = (rb"[0-9/]{10} [0-9:]{8};[0-9a-f]{4};", "is a PBS daemon's log", "Give server_priv/accounting.")
_NEARLY_FULL = 0.8
_ACCESS_REMEDY = "docs/guides/openpbs.md has the commands that let an account read it."


class OpenPbsKind(SourceKind):
    """An OpenPBS server's accounting log, and the spool that its jobobit hook writes."""

    name = "openpbs"
    settings = OpenPbsSettings
    metrics_port = 9716
    produce_help = """Follow an OpenPBS server's accounting log, and the spool of its hook.

    Either is enough; together they give every figure. It follows [openpbs] accounting and spool, or else those that
    this host has. `jobledger hook openpbs` writes the hook.
    """
    doctor_title = "OpenPBS on this server"
    files_help = "an OpenPBS accounting file"
    hook = HookCommand(
        "openpbs",
        """Write the server's jobobit hook into DIR.

        Run it again, and import the hook again, after changing [openpbs] spool or spool_megabytes.
        """,
        {"group": ("jobledger", "The group of the account that runs the producer, which reads and cleans the spool.")},
        lambda folder, context, group: install(folder, context.section(OpenPbsSettings), group),
    )

    def recognise(self, head: FileHead) -> FileFormat | None:
        is_spool = head.text.startswith(SPOOL_MARK) or (
            SPOOL_FILE.fullmatch(head.path.name) and SPOOL_MARK in head.text
        )
        if not is_spool and _text_before_accounting(head.start) == head.start:
            head.refuse([_DAEMON_LOG])
            return None
        if b"\r" in head.text and b"\n" not in head.text:
            raise FormatError(head.path, "has only carriage returns to end its lines", "Give the original.")
        return SPOOL if is_spool else ACCOUNTING

    def recognise_folder(self, folder: Path, format_of: Callable[[Path], FileFormat]) -> FileFormat | None:
        names = sorted(entry.name for entry in folder.iterdir())
        if any(map(SPOOL_FILE.fullmatch, names)):
            return SPOOL
        days = (folder / name for name in reversed(names) if ACCOUNTING_FILE.fullmatch(name))
        newest = next((day for day in days if day.is_file() and day.stat().st_size > _FIRST_RECORD_BYTES), None)
        is_accounting = format_of(newest) is ACCOUNTING if newest else folder.name == "accounting"
        return ACCOUNTING if is_accounting else None

    def folder_to_search(self, folder: Path) -> tuple[Path, str] | None:
        is_home = (folder / "server_logs").is_dir() or (folder.name == "server_priv" and (folder / "jobs").is_dir())
        for inner in ("server_priv/accounting", "accounting"):
            if is_home and (folder / inner).is_dir():
                return folder / inner, f"is a PBS server's folder, of which only {inner} is read"
        return None

    def is_named_like_input(self, file: Path) -> bool:
        is_accounting_day = file.parent.name == "accounting" and ACCOUNTING_FILE.match(file.name)
        return bool(is_accounting_day or SPOOL_FILE.fullmatch(file.name))

    def open_to_read(self, inputs: Inputs, context: SourceContext) -> Iterator[tuple[FileFormat, Source]]:
        if days := inputs.of(ACCOUNTING):
            yield ACCOUNTING, OpenPbsSource(days, None, _describer(context))
        if days := inputs.of(SPOOL):
            yield SPOOL, OpenPbsSource(None, days, _describer(context))

    def open_to_follow(self, inputs: Inputs, context: SourceContext) -> Sequence[LiveSource]:
        logs, spools = inputs.of(ACCOUNTING), inputs.of(SPOOL)
        if len(logs) > 1 or len(spools) > 1:
            cause = "Only one accounting log and one spool can be followed"
            raise SettingsError(cause, "Give the folder, not each day's file.")
        accounting, spool = next(iter(logs), None), next(iter(spools), None)
        # A spool that is only named is not cleaned: it may be a producer's.
        return [OpenPbsSource(accounting, spool, _describer(context), context.section(OpenPbsSettings).wait_seconds)]

    def open_to_produce(self, paths: Sequence[Path], context: SourceContext) -> Mapping[str, LiveSource]:
        accounting, spool = _configured_places(context)
        if accounting and not os.access(accounting, os.R_OK):
            raise InputError(f"The accounting log {accounting} is missing, or closed to this account", _ACCESS_REMEDY)
        if spool and not os.access(spool, os.F_OK):
            logging.getLogger(__name__).warning("The spool %s does not exist yet; see `jobledger hook openpbs`", spool)
        places = accounting and accounting.resolve(), spool and spool.resolve()
        wait_seconds = context.section(OpenPbsSettings).wait_seconds
        return {self.name: OpenPbsSource(*places, _describer(context), wait_seconds, cleans_spool=True)}

    def is_on_this_host(self, context: SourceContext) -> bool:
        return any(place and may_exist(place) for place in context.section(OpenPbsSettings).places())

    def checks(self, context: SourceContext) -> NamedChecks:
        accounting, spool = _configured_places(context)
        yield "the accounting log", partial(_check_accounting, accounting)
        yield "the spool", partial(_check_spool, spool, context.section(OpenPbsSettings).spool_megabytes)


def _describer(context: SourceContext) -> Describer:
    return Describer(context.section(OpenPbsSettings).name, context.labels, context.dropped_attributes)


def _configured_places(context: SourceContext) -> tuple[Path | None, Path | None]:
    accounting, spool = context.section(OpenPbsSettings).places()
    if not (accounting or spool):
        raise SettingsError("This host has no OpenPBS server", "Set [openpbs] accounting, spool or both.")
    return accounting, spool


def _check_accounting(path: Path | None) -> Iterator[Finding]:
    if path is None:
        yield warning(
            "The accounting log is not followed, so jobs that never ran and the usage of reruns are missed",
            "Set [openpbs] accounting.",
        )
    elif not os.access(path, os.R_OK):
        yield problem(f"The accounting log {path} is missing, or closed to this account", _ACCESS_REMEDY)
    elif not (files := list(Folder(path, ACCOUNTING_FILE).files().values())):
        yield warning(f"{path} has no accounting file yet", "If the server has run jobs, check [openpbs] accounting.")
    elif (head := head_of(files[-1])) and first_stamp(head) is None:
        yield problem(f"{files[-1]} is not an accounting log", "Check [openpbs] accounting.")
    else:
        yield allowed(f"read the accounting log, up to {files[-1]}")


def _check_spool(path: Path | None, megabytes: int) -> Iterator[Finding]:
    if path is None:
        yield warning(
            "No hook's spool is followed, so the usage of a job that is lost with its node is missed",
            "Run `jobledger hook openpbs DIR`, and set [openpbs] spool.",
        )
        return
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        yield problem(
            f"The spool {path} is missing, or this account cannot read and clean it",
            "`jobledger hook openpbs DIR` prints the command that makes it.",
        )
        return
    yield allowed(f"read and clean the spool {path}")
    if path.stat().st_mode & stat.S_IWOTH:
        yield problem(f"Anyone can write in {path}, and so make up jobs", f"Run chmod 2770 {path}")
    if not (files := list(Folder(path, SPOOL_FILE).files().values())):
        yield warning(f"The hook has written nothing in {path}", 'If a job has ended, see `qmgr -c "list hook"`.')
        return
    head_of(files[-1])
    used = sum(file.stat().st_size for file in files) / 1024**2
    fact = f"The spool {path} holds {used:,.0f} of {megabytes:,} MB"
    remedy = "Start the producer; or raise spool_megabytes, and import the hook again."
    yield problem(fact, remedy) if used > megabytes * _NEARLY_FULL else fine(fact)
