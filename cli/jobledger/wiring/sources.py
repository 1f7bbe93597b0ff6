"""Gives the kinds of source what they need of the settings."""

from collections.abc import Sequence
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger_producers.htcondor import kinds
from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.kind import SourceContext


def source_context(settings: Settings) -> SourceContext:
    return settings.source_context()


def open_history(paths: Sequence[Path], settings: Settings) -> HistorySource:
    return kinds.open_history(paths, source_context(settings))
