"""OpenPBS as a kind of source: a server's accounting log, and the spool of its hook."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from jobledger_producers.kind import (
    FileFormat,
    FileHead,
    FormatError,
    HookCommand,
    HookOption,
    Inputs,
    NamedChecks,
    SourceContext,
    SourceKind,
)
from jobledger_producers.openpbs.checks import ACCESS_REMEDY, check_accounting, check_spool
from jobledger_producers.openpbs.day_files import ACCOUNTING_FILE
from jobledger_producers.openpbs.hook.installation import install
from jobledger_producers.openpbs.hook.spool import SPOOL_FILE, SPOOL_MARK
from jobledger_producers.openpbs.jobs.describe import Describer
from jobledger_producers.openpbs.recognition import ACCOUNTING, SPOOL, text_before_accounting
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_producers.openpbs.source import OpenPbsSource
from jobledger_producers.source import LiveSource, Source
from jobledger_runtime.checks.files import may_exist
from jobledger_runtime.errors import InputError, SettingsError

# A day's file that is no longer than this may not have its first record yet.
_FIRST_RECORD_BYTES = 100


class OpenPbsKind(SourceKind):
    """An OpenPBS server's accounting log, and the spool that its jobobit hook writes."""

    name = "openpbs"
    settings = OpenPbsSettings
    settings_help = "`produce openpbs` and `hook openpbs` read this. If it is there, `run` follows that server."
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
        (
            HookOption(
                "group",
                "jobledger",
                "The group of the account that runs the producer, which reads and cleans the spool.",
            ),
        ),
        lambda folder, context, group: install(folder, context.section(OpenPbsSettings), group),
    )

    def recognise(self, head: FileHead) -> FileFormat | None:
        if head.text.startswith(SPOOL_MARK) or (SPOOL_FILE.fullmatch(head.path.name) and SPOOL_MARK in head.text):
            return SPOOL
        if text_before_accounting(head.start) == head.start:
            return None
        if b"\r" in head.text and b"\n" not in head.text:
            raise FormatError(head.path, "has only carriage returns to end its lines", "Give the original.")
        return ACCOUNTING

    def recognise_folder(self, folder: Path, format_of: Callable[[Path], FileFormat]) -> FileFormat | None:
        names = sorted(entry.name for entry in folder.iterdir())
        if any(map(SPOOL_FILE.fullmatch, names)):
            return SPOOL
        days = (folder / name for name in reversed(names) if ACCOUNTING_FILE.fullmatch(name))
        newest = next((day for day in days if day.is_file() and day.stat().st_size > _FIRST_RECORD_BYTES), None)
        is_accounting = format_of(newest) is ACCOUNTING if newest else folder.name == "accounting"
        return ACCOUNTING if is_accounting else None

    def is_named_like_input(self, file: Path) -> bool:
        is_accounting_day = file.parent.name == "accounting" and ACCOUNTING_FILE.match(file.name)
        return bool(is_accounting_day or SPOOL_FILE.fullmatch(file.name))

    def open_to_read(self, inputs: Inputs, context: SourceContext) -> Iterator[tuple[FileFormat, Source]]:
        if days := inputs.of(ACCOUNTING):
            yield ACCOUNTING, OpenPbsSource(days, None, _describer(context))
        if days := inputs.of(SPOOL):
            yield SPOOL, OpenPbsSource(None, days, _describer(context))

    def open_to_follow(self, inputs: Inputs, context: SourceContext) -> Sequence[LiveSource]:
        accounting = _only_one(inputs.of(ACCOUNTING))
        spool = _only_one(inputs.of(SPOOL))
        # A spool that is only named is not cleaned: it may be a producer's.
        return [OpenPbsSource(accounting, spool, _describer(context), context.section(OpenPbsSettings).wait_seconds)]

    def open_to_produce(self, paths: Sequence[Path], context: SourceContext) -> Mapping[str, LiveSource]:
        accounting, spool = _configured_places(context)
        if accounting and not os.access(accounting, os.R_OK):
            raise InputError(f"The accounting log {accounting} is missing, or closed to this account", ACCESS_REMEDY)
        if spool and not os.access(spool, os.F_OK):
            logging.getLogger(__name__).warning("The spool %s does not exist yet; see `jobledger hook openpbs`", spool)
        places = accounting and accounting.resolve(), spool and spool.resolve()
        wait_seconds = context.section(OpenPbsSettings).wait_seconds
        return {self.name: OpenPbsSource(*places, _describer(context), wait_seconds, cleans_spool=True)}

    def is_on_this_host(self, context: SourceContext) -> bool:
        return any(place and may_exist(place) for place in context.section(OpenPbsSettings).places())

    def checks(self, context: SourceContext) -> NamedChecks:
        accounting, spool = _configured_places(context)
        yield "the accounting log", partial(check_accounting, accounting)
        yield "the spool", partial(check_spool, spool, context.section(OpenPbsSettings).spool_megabytes)


def _describer(context: SourceContext) -> Describer:
    return Describer(context.section(OpenPbsSettings).name, context.labels, context.dropped_attributes)


def _configured_places(context: SourceContext) -> tuple[Path | None, Path | None]:
    accounting, spool = context.section(OpenPbsSettings).places()
    if not (accounting or spool):
        raise SettingsError("This host has no OpenPBS server", "Set [openpbs] accounting, spool or both.")
    return accounting, spool


def _only_one(paths: list[Path]) -> Path | None:
    if len(paths) > 1:
        raise SettingsError(
            "Only one accounting log and one spool can be followed", "Give the folder, not each day's file."
        )
    return paths[0] if paths else None
