"""Recognises HTCondor's files: a schedd's queue log and history, and the event logs and DAGs that lie among them."""

import re
from collections.abc import Collection
from pathlib import Path

from jobledger_producers.files.opening import InputFile
from jobledger_producers.files.paths import without_archive_suffix
from jobledger_producers.htcondor.dagman.declarations import is_dag_text, with_sub_dags
from jobledger_producers.htcondor.dagman.names import dag_of, has_manager_log, whole_path
from jobledger_producers.htcondor.eventlog.files import current_log_of, may_be_event_log
from jobledger_producers.htcondor.history.ad_files import begins_like_ads, holds_ads, names_a_job
from jobledger_producers.htcondor.schedd.generations import may_be_queue_log
from jobledger_producers.kind import FileFormat, FileHead, FormatError, Inputs, Recogniser
from jobledger_runtime.errors import InputError

QUEUE_LOG = FileFormat("schedd", "queue log", "a queue log")
ADS = FileFormat("schedd", "history", "a file of ads", followed_by=None)
EVENT_LOG = FileFormat("eventlog", "event log", "an event log")
DAG = FileFormat("eventlog", "DAG log", "a DAG file", real_path=whole_path)

_QUEUE_LOG_NAME = "job_queue.log"
# A compaction in progress; the negotiator's log and the startd's history, which have the same formats.
_NOT_THE_SCHEDDS = re.compile(r"\..*|.*\.tmp|Accountant.*|startd_history.*", re.DOTALL)
_NEAR_MISSES = (
    (rb"[0-9]{3} [0-9(][^\r\n]*\r(?!\n)", "has only carriage returns to end its lines", "Give the original."),
    (
        rb"(?:.*\n){0,50}?(?:10[1-4] -?[0-9]+\.-?[0-9]+\s|10[56] ?\r?\n)",
        "begins in the middle of a queue log, whose jobs cannot be known without its start",
        "Give the whole file, from its 107 line.",
    ),
    (
        rb'(?s:.{0,1000}?)(?:<a n="MyType"><s>|"MyType": ?")\w+Event\b',
        "is an event log in XML or JSON",
        "Only the default format is read: take log_xml out of the submit file.",
    ),
)


class HTCondorRecogniser(Recogniser):
    """One for all of HTCondor's formats, because they are tried in a fixed order, and some rule others out."""

    def recognise(self, head: FileHead) -> FileFormat | None:
        if may_be_queue_log(head.start):
            return QUEUE_LOG
        ends_lines_with_returns = b"\r...\r" in head.start.partition(b"\n")[0]
        return EVENT_LOG if may_be_event_log(head.start) and not ends_lines_with_returns else None

    def recognise_by_name(self, path: Path) -> FileFormat | None:
        return DAG if _is_submitted_dag(path) else None

    def recognise_unmarked(self, head: FileHead, file: InputFile, *, is_expected: bool) -> FileFormat | None:
        """Ads, which other formats quote, and a DAG file that has not been submitted."""
        if holds_ads(head.text):
            return ADS
        if dag := self.main_file_of(head.path):
            raise FormatError(head.path, "is only one of a DAG's files", f"Give {dag} itself.")
        if is_dag_text(without_archive_suffix(head.path).name, head.text):
            return DAG
        head.refuse(_NEAR_MISSES)
        # An ad may be longer than the head.
        if is_expected and any(map(names_a_job, file.chunks() if begins_like_ads(head.text) else [head.text])):
            return ADS
        return None

    def has_unmarked_record(self, text: bytes) -> bool:
        return names_a_job(text)

    def why_unrecognised(self, text: bytes, *, is_expected: bool) -> str | None:
        if names_a_job(text):
            return "has a job's ad among other text, and is read only if it is named"
        if is_expected and begins_like_ads(text):
            return "is in no format that jobledger recognises: if it holds ads, they lack ClusterId"
        return None

    def recognise_unwritten(self, path: Path, start: bytes) -> FileFormat | None:
        if path.suffix == ".dag" or is_dag_text(path.name, start):
            return DAG
        return QUEUE_LOG if may_be_queue_log(start) or path.name.startswith(_QUEUE_LOG_NAME) else None

    def main_file_of(self, file: Path) -> Path | None:
        dag = dag_of(file)
        return dag if dag and _is_submitted_dag(dag) else None

    def is_named_like_input(self, file: Path) -> bool:
        return file.name.startswith((_QUEUE_LOG_NAME, "history", "epoch_history"))

    def reason_not_to_open(self, entry: Path, beside: Collection[FileFormat]) -> str | None:
        if _NOT_THE_SCHEDDS.fullmatch(entry.name):
            return "is hidden, temporary, or of a daemon other than the schedd"
        if entry.is_dir() and (QUEUE_LOG in beside or entry.with_name("spool_version").exists()):
            # What users wrote must never be taken for the schedd's own files.
            return "is a folder of users' files in a spool"
        return None

    def reason_not_to_read(self, file: Path, found: FileFormat, others: Collection[FileFormat]) -> str | None:
        if found is DAG and not _is_submitted_dag(file):
            return "is a DAG file that was not submitted by itself"
        if found in (EVENT_LOG, DAG) and (QUEUE_LOG in others or ADS in others):
            return "is an event log or a DAG, whose jobs a queue log or history tells better"
        return None

    def tidy(self, inputs: Inputs, *, to_follow: bool) -> None:
        if not to_follow:
            _refuse_unsubmitted_dags(inputs)
            _merge_rotated_event_logs(inputs)
        _leave_out_what_dags_cover(inputs)


def _is_submitted_dag(path: Path) -> bool:
    """Whether DAGMan has been run on the path, whatever is in the file by now, and even if it is gone."""
    return bool(path.name) and has_manager_log(path)


def _refuse_unsubmitted_dags(inputs: Inputs) -> None:
    """Turns each DAG that has no log to read into an error."""
    for dag in inputs.of(DAG):
        if not _is_submitted_dag(dag):
            del inputs.formats[dag]
            cause = f"{dag} has no .dagman.log beside it, so it has not been submitted"
            inputs.errors.append(InputError(cause, "Submit it first, or follow it with `jobledger run`."))


def _merge_rotated_event_logs(inputs: Inputs) -> None:
    """Replaces the rotated files of each event log with the live one, whose source reads them all."""
    logs = [current_log_of(path) for path in inputs.of(EVENT_LOG)]
    inputs.formats = {path: found for path, found in inputs.formats.items() if found is not EVENT_LOG}
    for log in logs:
        inputs.formats.setdefault(log, EVENT_LOG)


def _leave_out_what_dags_cover(inputs: Inputs) -> None:
    """Leaves out the sub-DAGs and logs of each DAG, whose source reads them and knows more of them than they tell."""
    below = {dag: with_sub_dags(dag) for dag in inputs.of(DAG)}
    covered: set[Path] = set()
    for dag in sorted(below, key=lambda each: -len(below[each])):
        del inputs.formats[dag]
        if dag not in covered:
            inputs.formats[dag] = DAG
            covered |= below[dag]
    for log in inputs.of(EVENT_LOG):
        if dag_of(log) in covered:
            del inputs.formats[log]
