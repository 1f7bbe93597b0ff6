"""Removes secrets from the text that a log has of a job: reasons, names and attributes."""

import re

from jobledger_producers.htcondor.classads.ad import Attributes
from jobledger_producers.htcondor.classads.attributes import Attribute, AttributeReader
from jobledger_producers.htcondor.classads.excerpts import ENVIRONMENT_KEYS
from jobledger_producers.htcondor.classads.names import MAX_TEXT_LENGTH, keys
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.eventlog.parsing import LogEvent
from jobledger_producers.htcondor.settings import AttributeSettings

_ASSIGNMENT = re.compile(r"^([A-Za-z_][A-Za-z0-9_]*) = (.*\S)", re.MULTILINE)
# An information event repeats the fields of the event before it. After any but a submit, a start or an end, those
# include error messages, which quote arguments under names that the redactor does not know.
_OTHER_TRIGGER = re.compile(r"^TriggerEventTypeNumber = (?![015]$)", re.MULTILINE)
_START_TRIGGER = re.compile(r"^TriggerEventTypeNumber = 1$", re.MULTILINE)
_EVENT_FIELDS = keys("""
    MyType TargetType Cluster Proc Subproc CurrentTime EventTime EventTypeNumber TriggerEventTypeName
    TriggerEventTypeNumber SubmitHost LogNotes UserNotes StructuredNotes Warnings ExecuteHost ExecuteProps SlotName
    TerminatedNormally TerminatedBySignal ReturnValue CoreFile ToE RunLocalUsage RunRemoteUsage TotalLocalUsage
    TotalRemoteUsage SentBytes ReceivedBytes TotalSentBytes TotalReceivedBytes
""")


class EventRedactor(Redactor):
    """Applies the `[attributes]` settings to the text of events."""

    def __init__(self, settings: AttributeSettings) -> None:
        super().__init__(settings)
        self._reader = AttributeReader(self)

    def redact(self, key: str, text: str | None) -> str | None:
        """`key` is the job attribute that holds the same text, so that the same settings apply."""
        if text is None or self.is_dropped(key):
            return None
        return str(self.scrub(key, text))[:MAX_TEXT_LENGTH]

    def attributes(self, information: LogEvent) -> Attributes:
        """The job's attributes in a job ad information event, without the fields of the event itself."""
        text = information.whole_text
        if _OTHER_TRIGGER.search(text):
            return {}
        read = (self._reader.read(f"{name} {value}".encode()) for name, value in _ASSIGNMENT.findall(text))
        return {each.key: each for each in read if each and _is_needed(each)}


def is_triggered_by_start(information: LogEvent) -> bool:
    return _START_TRIGGER.search(information.whole_text) is not None


def _is_needed(attribute: Attribute) -> bool:
    has_variables = attribute.excerpt is not None and attribute.key in ENVIRONMENT_KEYS
    return has_variables or not (attribute.dropped or attribute.key in _EVENT_FIELDS)
