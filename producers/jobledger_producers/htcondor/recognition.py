"""The formats of HTCondor's files, the recognition of those with no mark, and the rules for the files of one DAG."""

import re
from collections.abc import Sequence
from pathlib import Path

from jobledger_producers.files.paths import without_archive_suffix
from jobledger_producers.htcondor.dagman.declarations import is_dag_text, with_sub_dags
from jobledger_producers.htcondor.dagman.names import dag_of, has_manager_log, whole_path
from jobledger_producers.htcondor.eventlog.files import current_log_of
from jobledger_producers.htcondor.history.ad_files import holds_ads
from jobledger_producers.kind import FileFormat, FileHead, FormatError, Inputs
from jobledger_runtime.errors import InputError

QUEUE_LOG = FileFormat("schedd", "queue log", "a queue log")
ADS = FileFormat("schedd", "history", "a file of ads", followed_by=None)
EVENT_LOG = FileFormat("eventlog", "event log", "an event log")
DAG = FileFormat("eventlog", "DAG log", "a DAG file")

QUEUE_LOG_NAME = "job_queue.log"
# A compaction in progress; the negotiator's log and the startd's history, which have the same formats.
NOT_THE_SCHEDDS = re.compile(r"\..*|.*\.tmp|Accountant.*|startd_history.*", re.DOTALL)
NEAR_MISSES = (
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


def is_submitted_dag(path: Path) -> bool:
    """Whether DAGMan has been run on the path, whatever is in the file by now, and even if it is gone."""
    return bool(path.name) and has_manager_log(path)


def submitted_dag_of(path: Path) -> Path | None:
    """The DAG for which DAGMan wrote this file, if there is one."""
    dag = dag_of(path)
    return dag if dag and is_submitted_dag(dag) else None


def without_files_of_dags(paths: Sequence[Path]) -> list[Path]:
    """Leaves out the files that DAGMan wrote beside a DAG that is named too, as by `my.dag*`."""
    named = {whole_path(path) for path in paths if is_submitted_dag(path)}
    return [path for path in paths if not ((dag := submitted_dag_of(path)) and whole_path(dag) in named)]


def recognise_unmarked(head: FileHead) -> FileFormat | None:
    """Recognises ads, which other formats quote, and a DAG file that has not been submitted."""
    if holds_ads(head.text):
        return ADS
    if dag := submitted_dag_of(head.path):
        raise FormatError(head.path, "is only one of a DAG's files", f"Give {dag} itself.")
    return DAG if is_dag_text(without_archive_suffix(head.path).name, head.text) else None


def format_of_empty_file(path: Path, default: FileFormat | None) -> FileFormat:
    """What a log that is still empty will most likely be, by its name."""
    if path.suffix == ".dag":
        return DAG
    return default or (QUEUE_LOG if path.name.startswith(QUEUE_LOG_NAME) else EVENT_LOG)


def refuse_unsubmitted_dags(inputs: Inputs) -> None:
    """Turns each DAG that has no log to read into an error."""
    for dag in inputs.of(DAG):
        if not is_submitted_dag(dag):
            del inputs.formats[dag]
            cause = f"{dag} has no .dagman.log beside it, so it has not been submitted"
            inputs.errors.append(InputError(cause, "Submit it first, or follow it with `jobledger run`."))


def merge_rotated_event_logs(inputs: Inputs) -> None:
    """Replaces the rotated files of each event log with the live one, whose source reads them all."""
    logs = [current_log_of(path) for path in inputs.of(EVENT_LOG)]
    inputs.formats = {path: found for path, found in inputs.formats.items() if found is not EVENT_LOG}
    for log in logs:
        inputs.formats.setdefault(log, EVENT_LOG)


def leave_out_what_dags_cover(inputs: Inputs) -> None:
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
