"""The little that is read of a DAG file itself: whether it is one, and where its sub-DAGs are."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.htcondor.dag_files.names import MANAGER_LOG, beside, whole_path
from jobledger_producers.saved_files import SavedFile
from jobledger_runtime.errors import InputError

_DECLARES_NODES = re.compile(
    rb"^[ \t]*(?:(?:JOB|NODE|FINAL|SERVICE|PROVISIONER|SUBDAG|SPLICE)[ \t]+[^\s=]+|INCLUDE)[ \t]+[^\s=:]",
    re.IGNORECASE | re.MULTILINE,
)
_NAMES_A_SUBMIT_FILE = re.compile(rb"^[ \t]*(?:JOB[ \t]+\S+[ \t]+(?:\S+\.\w+|[{@])|SUBDAG[ \t]+EXTERNAL)", re.MULTILINE)
_NAMES_A_DAG = re.compile(rb"\s*(?:SUBDAG|SPLICE|INCLUDE)\s", re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# With several DAG files, DAGMan puts a file's number before its nodes' names.
_FIRST_FILE_PREFIX = "0."
_DEEPEST_INCLUDE = 20


def is_dag_text(name: str, head: bytes) -> bool:
    """Its keywords are common words, so more is asked of a file that is not named like a DAG."""
    return bool((_DECLARES_NODES if name.lower().endswith(".dag") else _NAMES_A_SUBMIT_FILE).search(head))


class _Scope(NamedTuple):
    """What the splices around a line add to it."""

    prefix: str = ""
    folder: Path = Path()


class SubDags:
    def __init__(self, dag: Path) -> None:
        self._dag = dag
        self._declared: dict[str, Path] | None = None

    def reread(self) -> None:
        """Each run of a DAG reads its files anew."""
        self._declared = None

    def is_declared(self, node: str) -> bool:
        return self._as_written(node) is not None

    def file_of(self, node: str) -> Path | None:
        written = self._as_written(node)
        return written and self._find(written)

    def submitted(self) -> list[Path]:
        found = (self._find(written) for written in dict.fromkeys(self._all().values()))
        return [file for file in found if file and os.access(beside(file, MANAGER_LOG), os.R_OK)]

    def _as_written(self, node: str) -> Path | None:
        return self._all().get(node) or self._all().get(node.removeprefix(_FIRST_FILE_PREFIX))

    def _all(self) -> dict[str, Path]:
        if self._declared is None:
            self._declared = dict(self._declared_in(self._dag, _Scope(), (self._dag,)))
        return self._declared

    def _declared_in(self, file: Path, scope: _Scope, within: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        for keyword, *words in _lines_naming_dags(file):
            keyword, words = keyword.upper(), words[1:] if keyword.upper() == "SUBDAG" else words
            name, written, *options = ("", *words, "") if keyword == "INCLUDE" else (*words, "", "")
            after_dir = (value for word, value in pairwise(options) if word.upper() == "DIR")
            folder = scope.folder / next(after_dir, "")
            if keyword == "SUBDAG":
                yield scope.prefix + name, folder / written
            elif (inner := self._find(folder / written)) and inner not in within and len(within) < _DEEPEST_INCLUDE:
                prefix = f"{scope.prefix}{name}+" if name else scope.prefix
                yield from self._declared_in(inner, _Scope(prefix, folder), (*within, inner))

    def _find(self, written: Path) -> Path | None:
        """Paths count from where the DAG was submitted, which is its folder or, as a rule, one above."""
        candidates = (folder / written for folder in self._dag.parents)
        return next((whole_path(each) for each in candidates if os.path.isfile(each)), None)  # noqa: PTH113 (Path's raises)


def with_sub_dags(dag: Path) -> set[Path]:
    """The DAG, and those that have been submitted below it at any depth."""
    found, waiting = {dag}, [dag]
    while waiting:
        new = set(SubDags(waiting.pop()).submitted()) - found
        found |= new
        waiting += new
    return found


def _lines_naming_dags(file: Path) -> Iterator[list[str]]:
    # Without the file, sub-DAGs are still recorded, as plain nodes.
    with suppress(OSError, InputError), closing(SavedFile(file)) as saved:
        begun = b""
        for line in saved.lines():
            line, begun = begun + line.rstrip(), b""
            if line.endswith(b"\\") and not line.lstrip().startswith(b"#"):
                begun = line[:-1] + b" "
            elif _NAMES_A_DAG.match(line) and b"\0" not in line:
                yield [quoted or plain for quoted, plain in _WORD.findall(os.fsdecode(line))]
