"""The toy scheduler as a kind of source."""

from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from jobledger_producers.kind import FileFormat, SourceKind
from jobledger_runtime.checks.files import may_exist
from jobledger_runtime.checks.findings import fine, problem
from tests.support.toy_scheduler.source import ToySource

TOY_LOG = FileFormat("toy", "toy log", "a toy scheduler's log")


class ToySettings(Struct, frozen=True):
    """The toy scheduler that `produce toy` and `run` follow."""

    log: Annotated[Path, Meta(description="The log to follow.")] = Path("/var/log/toy.log")
    name: Annotated[str, Meta(description="The scheduler's name in its jobs' ids.")] = "toy"


class ToyKind(SourceKind):
    """The toy scheduler's log."""

    name = "toy"
    settings = ToySettings
    metrics_port = 9799
    produce_help = "Follow the toy scheduler's log."
    doctor_title = "The toy scheduler"
    files_help = "a toy log"

    def recognise(self, head):
        return TOY_LOG if head.start.startswith(b"TOY ") else None

    def open_to_read(self, inputs, context):
        for path in inputs.of(TOY_LOG):
            yield TOY_LOG, ToySource(path, context.section(ToySettings).name)

    def open_to_follow(self, inputs, context):
        return [ToySource(path, context.section(ToySettings).name) for path in inputs.of(TOY_LOG)]

    def open_to_produce(self, paths, context):
        toy = context.section(ToySettings)
        return {self.name: ToySource(toy.log.resolve(), toy.name)}

    def is_on_this_host(self, context):
        return may_exist(context.section(ToySettings).log)

    def checks(self, context):
        yield "the toy log", partial(_check_log, context.section(ToySettings).log)


def _check_log(path):
    yield fine(f"The toy log {path} exists") if path.exists() else problem(f"There is no {path}", "Set [toy] log.")
