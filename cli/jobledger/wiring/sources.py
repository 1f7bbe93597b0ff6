"""Gives the kinds of source what they need of the settings."""

from collections.abc import Sequence
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.htcondor import kinds
from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.kind import SourceContext
from jobledger_producers.recognition import find_inputs, format_to_follow, inputs_to_follow


def source_context(settings: Settings) -> SourceContext:
    sections = [settings.attributes, *(getattr(settings, kind.name) for kind in SOURCE_KINDS)]
    return SourceContext(
        sections={type(section): section for section in sections if section is not None},
        labels=settings.labels,
        dropped_attributes=settings.attributes.drop,
        score_attributes=list(dict.fromkeys(score.attribute for score in settings.policy.scores if score.attribute)),
        find_inputs=find_inputs,
        inputs_to_follow=inputs_to_follow,
        format_to_follow=format_to_follow,
    )


def open_history(paths: Sequence[Path], settings: Settings) -> HistorySource:
    return kinds.open_history(paths, source_context(settings))
