"""Reads the little that is needed of a DAG file itself: whether it is one, and where its sub-DAGs are."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.files.opening import open_file
from jobledger_producers.files.paths import plain_or_archive
from jobledger_producers.htcondor.dagman.names import SUBMIT_FILE, beside, has_manager_log, whole_path
from jobledger_runtime.errors import InputError

_DECLARES_NODES = re.compile(
    rb"^[ \t]*(?:(?:JOB|NODE|FINAL|SERVICE|PROVISIONER|SUBDAG|SPLICE)[ \t]+[^\s=]+|INCLUDE)[ \t]+[^\s=:]",
    re.IGNORECASE | re.MULTILINE,
)
_NAMES_A_SUBMIT_FILE = re.compile(rb"^[ \t]*(?:JOB[ \t]+\S+[ \t]+(?:\S+\.\w+|[{@])|SUBDAG[ \t]+EXTERNAL)", re.MULTILINE)
_KEYWORDS = (b"SUBDAG", b"SPLICE", b"INCLUDE")
_NAMES_A_DAG = re.compile(rb"\s*(?:" + b"|".join(_KEYWORDS) + rb")\s", re.IGNORECASE)
_ARGUMENTS = re.compile(rb'^arguments\s*=\s*"([^\0\n]*)"', re.IGNORECASE | re.MULTILINE)
_DAG_ARGUMENT = re.compile(rb" -Dag ((?:[^\s']|'[^']*')+)", re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# With several DAG files, DAGMan puts a file's number before its nodes' names.
_FIRST_FILE_PREFIX = "0."
_DEEPEST_INCLUDE = 20
# A file's lines count each time that it is spliced.
_MAX_LINES = 200_000
_MAX_LINE_BYTES = 64 * 1024
_MAX_SUBMIT_FILE_BYTES = 1024 * 1024


def is_dag_text(name: str, head: bytes) -> bool:
    """Whether it is a DAG file. Its keywords are common words, so more is asked of one not named like a DAG."""
    return bool((_DECLARES_NODES if name.lower().endswith(".dag") else _NAMES_A_SUBMIT_FILE).search(head))


class _FileUse(NamedTuple):
    """One use of a file: the files that lead to it, and what their splices put before its nodes' names and paths."""

    within: tuple[str, ...]
    prefix: str = ""
    folder: str = ""


class _Declaration(NamedTuple):
    """A SUBDAG, SPLICE or INCLUDE line."""

    # Empty for an INCLUDE.
    name: str
    file: str
    folder: str
    is_sub_dag: bool


class SubDags:
    """The sub-DAGs that a DAG file declares, through all its splices and includes."""

    def __init__(self, dag: Path, on_too_large: Callable[[InputError], None] = lambda _error: None) -> None:
        self._dag = dag
        self._on_too_large = on_too_large
        self._is_too_large = False

    def reread(self) -> None:
        """Forgets what was read, because each run of a DAG reads its files anew."""
        if not self._is_too_large:
            vars(self).pop("_declared", None)

    def is_declared(self, node: str) -> bool:
        return self._as_written(node) is not None

    def file_of(self, node: str) -> Path | None:
        written = self._as_written(node)
        return None if written is None else self._find(written)

    def submitted(self) -> list[Path]:
        """The files of the sub-DAGs that have been submitted, and whose logs can be read."""
        found = (self._find(written) for written in dict.fromkeys(self._declared.values()))
        return [file for file in found if file and has_manager_log(file, os.R_OK)]

    def _as_written(self, node: str) -> str | None:
        return self._declared.get(node, self._declared.get(node.removeprefix(_FIRST_FILE_PREFIX)))

    @cached_property
    def _declared(self) -> dict[str, str]:
        """Each sub-DAG's node and file. They are read level by level, so that a limit costs only the deepest."""
        declared: dict[str, str] = {}
        lines_of = cache(lambda file: list(islice(_lines_naming_dags(Path(file)), _MAX_LINES + 1)))
        find = cache(lambda written: str(self._find(written) or ""))
        room = _MAX_LINES
        waiting = deque([_FileUse((str(self._dag),))])
        others = enumerate(map(find, _submitted_with(self._dag)), 1)
        waiting += (_FileUse((file,), f"{number}.") for number, file in others if file)
        while waiting:
            within, prefix, outer = waiting.popleft()
            for line in lines_of(within[-1]):
                room -= 1
                if room < 0 or len(within) > _DEEPEST_INCLUDE:
                    self._note_too_large()
                    return declared
                folder = os.path.join(outer, line.folder)  # noqa: PTH118 (Path's takes ten times as long)
                written = os.path.join(folder, line.file)  # noqa: PTH118
                if line.is_sub_dag:
                    declared[prefix + line.name] = written
                elif (inner := find(written)) and inner not in within:
                    waiting.append(_FileUse((*within, inner), f"{prefix}{line.name}+" if line.name else prefix, folder))
        return declared

    def _note_too_large(self) -> None:
        self._is_too_large = True
        cause = (
            f"{self._dag} is over the limit of {_MAX_LINES:,} SPLICE, INCLUDE and SUBDAG lines or {_DEEPEST_INCLUDE} "
            "levels, so its deepest sub-DAGs are recorded as plain nodes"
        )
        self._on_too_large(InputError(cause, "Give their DAG files too."))

    def _find(self, written: str) -> Path | None:
        """Paths count from where the DAG was submitted, which is its folder or, as a rule, one above."""
        candidates = (folder / written for folder in self._dag.parents)
        return next((whole_path(each) for each in candidates if os.path.isfile(plain_or_archive(each))), None)  # noqa: PTH113 (Path's raises)


def with_sub_dags(dag: Path) -> set[Path]:
    """The DAG, and those that have been submitted below it at any depth."""
    found, waiting = {dag}, [dag]
    while waiting:
        new = set(SubDags(waiting.pop()).submitted()) - found
        found |= new
        waiting += new
    return found


def _submitted_with(dag: Path) -> list[str]:
    """The other DAG files of the same `condor_submit_dag`, from the submit file that it wrote."""
    with suppress(OSError, InputError), open_file(plain_or_archive(beside(dag, SUBMIT_FILE))) as opened:
        if arguments := _ARGUMENTS.search(opened.head(_MAX_SUBMIT_FILE_BYTES)):
            return [os.fsdecode(file).replace("'", "") for file in _DAG_ARGUMENT.findall(arguments[1])[1:]]
    return []


def _lines_naming_dags(file: Path) -> Iterator[_Declaration]:
    # Without the file, sub-DAGs are still recorded, as plain nodes.
    with suppress(OSError, InputError), open_file(plain_or_archive(file)) as opened:
        begun = b""
        for passage in opened.passages(_MAX_LINE_BYTES):
            if not (begun or passage.endswith(b"\\") or any(map(passage.upper().__contains__, _KEYWORDS))):
                continue
            for line in passage.split(b"\n"):
                line, begun = (begun + line.rstrip())[:_MAX_LINE_BYTES], b""
                if line.endswith(b"\\") and not line.lstrip().startswith(b"#"):
                    begun = line[:-1] + b" "
                elif _NAMES_A_DAG.match(line) and b"\0" not in line:
                    yield _parsed([quoted or plain for quoted, plain in _WORD.findall(os.fsdecode(line))])


def _parsed(words: list[str]) -> _Declaration:
    keyword = words[0].upper()
    # SUBDAG is followed by EXTERNAL, and INCLUDE has no name.
    arguments = {"SUBDAG": words[2:], "INCLUDE": ["", *words[1:]]}.get(keyword, words[1:])
    name, file, *options = (*arguments, "", "")
    after_dir = (value for word, value in pairwise(options) if word.upper() == "DIR")
    return _Declaration(name, file, next(after_dir, ""), is_sub_dag=keyword == "SUBDAG")
