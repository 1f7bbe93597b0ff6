"""Knows what DAGMan calls the files of a DAG."""

import os
import re
from pathlib import Path

from jobledger_producers.files.paths import plain_or_archive, without_archive_suffix

MANAGER_LOG, NODES_LOG, DEBUG_LOG, METRICS = ".dagman.log", ".nodes.log", ".dagman.out", ".metrics"
SUBMIT_FILE = ".condor.sub"
_BESIDE = re.compile(
    r"(.+)\.(?:dagman\.(?:log|out)|nodes\.log|metrics|condor\.sub|lib\.(?:out|err)|lock|rescue[0-9]{3}(?:\.old)?)",
    re.DOTALL,
)


def beside(dag: Path, ending: str) -> Path:
    return dag.with_name(dag.name + ending)


def dag_of(path: Path) -> Path | None:
    """The DAG file that DAGMan would have written this one for."""
    found = _BESIDE.fullmatch(without_archive_suffix(path).name)
    return path.with_name(found[1]) if found else None


def whole_path(path: Path) -> Path:
    """The path as DAGMan knew it. If the file itself is a link, DAGMan writes beside the link."""
    return path.parent.resolve() / without_archive_suffix(path).name


def has_manager_log(dag: Path, mode: int = os.F_OK) -> bool:
    return os.access(plain_or_archive(beside(without_archive_suffix(dag), MANAGER_LOG)), mode)
