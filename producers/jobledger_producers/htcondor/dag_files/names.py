"""What DAGMan calls the files of a DAG."""

import re
from pathlib import Path

MANAGER_LOG, NODES_LOG, DEBUG_LOG, METRICS = ".dagman.log", ".nodes.log", ".dagman.out", ".metrics"
_BESIDE = re.compile(
    r"(.+)\.(?:dagman\.(?:log|out)|nodes\.log|metrics|condor\.sub|lib\.(?:out|err)|lock|rescue[0-9]{3}(?:\.old)?)",
    re.DOTALL,
)


def beside(dag: Path, ending: str) -> Path:
    return dag.with_name(dag.name + ending)


def dag_of(path: Path) -> Path | None:
    """The DAG file that DAGMan would have written this one for."""
    found = _BESIDE.fullmatch(path.name)
    return path.with_name(found[1]) if found else None


def whole_path(path: Path) -> Path:
    """If the file itself is a link, DAGMan writes beside the link."""
    return path.parent.resolve() / path.name
