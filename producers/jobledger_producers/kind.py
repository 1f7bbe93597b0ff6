"""`SourceKind`, which is all that the commands know of a source, and the values that they exchange with it.

docs/internals/adding-a-source.md walks through an example.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from jobledger_producers.files.opening import InputFile
from jobledger_producers.source import Backlog, LiveSource, Source
from jobledger_runtime.checks.findings import Check
from jobledger_runtime.errors import InputError

if TYPE_CHECKING:
    from prometheus_client.registry import Collector

Section = TypeVar("Section", bound=Struct)
# Checks for `doctor`. Each comes after the name of what it waits for, which is reported if the check hangs.
NamedChecks = Iterable[tuple[str, Check]]
# Opens paths as `run PATH...` does.
OpenPaths = Callable[[Sequence[Path]], Sequence[LiveSource]]
# A pattern for the beginning of a file that is not read, the reason, as in "is a tar archive", and the remedy.
Refusal = tuple[bytes, str, str]


@dataclass(frozen=True)
class FileFormat:
    """A format of input file."""

    # The name of the SourceKind that reads it.
    kind: str
    # As in "Read 3 jobs from 1 queue log file".
    name: str
    # As in "That file is a queue log".
    description: str
    # A log with one file for each day is followed by its folder. None means that it can only be read once.
    followed_by: Literal["file", "folder"] | None = "file"
    # If its records can quote other formats: gives the text before its first record, since what comes first decides.
    text_before: Callable[[bytes], bytes] | None = None
    # What an empty folder is taken for, if it is followed together with a log of this format.
    companion: "FileFormat | None" = None
    # Gives the one path by which a log is known, if that is not simply its file's.
    real_path: Callable[[Path], Path] | None = None

    def wrong_producer(self, path: Path) -> InputError:
        """The error for a path of this format that was given to another kind's producer."""
        return InputError(f"{path} is {self.description}", f"Follow it with `jobledger produce {self.kind}`.")


class FileHead(NamedTuple):
    """The beginning of a file, unpacked and without leading blanks, by which its format is recognised."""

    path: Path
    # About a megabyte.
    text: bytes
    # The first few kilobytes of that. A format's first record must be in here, after any stray lines.
    start: bytes

    def refuse(self, refusals: Iterable[Refusal]) -> None:
        """Raises FormatError if the text begins like one of these."""
        for pattern, reason, remedy in refusals:
            if re.match(pattern, self.text):
                raise FormatError(self.path, reason, remedy)


class FormatError(InputError):
    """A file holds nothing that jobledger reads. `reason` says why, without naming the file."""

    def __init__(self, path: Path, reason: str, remedy: str) -> None:
        super().__init__(f"{path} {reason}", remedy)
        self.reason = reason


@dataclass
class Inputs:
    """The files that were recognised among the paths that a person gave, and the errors of the others."""

    formats: dict[Path, FileFormat] = field(default_factory=dict)
    errors: list[InputError] = field(default_factory=list)
    # Files in the folders that could not be read. They are among the errors, so no source need report them again.
    refused: list[Path] = field(default_factory=list)
    # Of the files to follow, those that were named one by one, and not found in a folder.
    named: set[Path] = field(default_factory=set)

    def of(self, wanted: FileFormat) -> list[Path]:
        return [path for path, found in self.formats.items() if found is wanted]


@dataclass(frozen=True)
class SourceContext:
    """What a command gives a `SourceKind`: the settings that concern sources, and the recognition of files."""

    # The sections that the settings have, by their types.
    sections: Mapping[type, object]
    labels: Sequence[str]
    dropped_attributes: Sequence[str]
    # The machine attributes from which the policy takes scores.
    score_attributes: Sequence[str]
    # The functions of these names in `recognition`, which a source cannot import because it imports the catalog.
    find_inputs: Callable[[Sequence[Path]], Inputs]
    inputs_to_follow: Callable[[Sequence[Path]], Inputs]
    format_to_follow: Callable[[Path], FileFormat | None]
    # Whether any price of the policy depends on the type of a run's GPUs.
    prices_gpu_types: bool = False

    def section(self, shape: type[Section]) -> Section:
        """That section of the settings, or its defaults if the settings lack it."""
        given = self.sections.get(shape)
        return given if isinstance(given, shape) else shape()


class HookCommand(NamedTuple):
    """The command `jobledger hook NAME DIR`, which writes a scheduler's hook."""

    name: str
    help: str
    # The default and the help of each option, by its name. Its value has the type of its default; False is a flag.
    options: Mapping[str, tuple[str | Path | bool, str]]
    # It is called with the folder, the context and each option by keyword, and returns the text to print.
    install: Callable[..., str]


class RuleCommand(NamedTuple):
    """The command `jobledger hook NAME ACTION`, which prints a rule for a scheduler's configuration."""

    name: str
    help: str
    actions: Sequence[str]
    text: Callable[[str, SourceContext], str]


class Sampler(LiveSource, Protocol):
    """A source of samples. They cannot be read again, so up to `queue_bytes` of them wait on disk for Kafka."""

    queue_bytes: int
    backlog: Backlog

    @property
    def metrics(self) -> "Collector": ...


class Recogniser:
    """The part of a `SourceKind` that tells its files from others. Most kinds need only `recognise`."""

    def recognise(self, head: FileHead) -> FileFormat | None:
        """The file's format, if it is one of this kind's. It may raise FormatError to refuse a file with a reason."""
        return None

    def recognise_by_name(self, path: Path) -> FileFormat | None:
        """Asked before the file is opened: its format, if the files beside it tell that."""
        return None

    def recognise_unmarked(self, head: FileHead, file: InputFile, *, is_expected: bool) -> FileFormat | None:
        """Like `recognise`, but asked last, for formats with no mark. `is_expected` if it should be an input."""
        return None

    def has_unmarked_record(self, text: bytes) -> bool:
        """Whether the text has a record of such a format anywhere."""
        return False

    def why_unrecognised(self, text: bytes, *, is_expected: bool) -> str | None:
        """For a file that no kind recognises, but that is like one of this kind's: the reason to give."""
        return None

    def recognise_unwritten(self, path: Path, start: bytes) -> FileFormat | None:
        """The format of a log to follow that has no whole line yet."""
        return None

    def recognise_folder(self, folder: Path, format_of: Callable[[Path], FileFormat]) -> FileFormat | None:
        """The format of the folder's files, if this kind follows the folder as one log."""
        return None

    def main_file_of(self, file: Path) -> Path | None:
        """If the file is only a part of a log: the file that stands for the whole, which `recognise_by_name` knows."""
        return None

    def is_named_like_input(self, file: Path) -> bool:
        """Whether the name alone says that the file is this kind's, so that it is an error if it cannot be read."""
        return False

    def folder_to_search(self, folder: Path) -> tuple[Path, str] | None:
        """If this is the scheduler's home, where users' files are too: the only folder in it to read, and why."""
        return None

    def reason_not_to_open(self, entry: Path, beside: Collection[FileFormat]) -> str | None:
        """Why a search must keep out of a file or folder. For a folder, `beside` has the formats of the files there."""
        return None

    def reason_not_to_read(self, file: Path, found: FileFormat, others: Collection[FileFormat]) -> str | None:
        """Why a file that a search has recognised is left out, given all the formats that the search found."""
        return None

    def tidy(self, inputs: Inputs, *, to_follow: bool) -> None:
        """Changes the inputs so that each log is there once, however many of its files were recognised."""


class SourceKind(Recogniser, ABC):
    """One kind of source: its settings, its files, how it is read once and followed, and how `doctor` checks it."""

    # Its name in `produce NAME`, `doctor NAME` and the settings' `[NAME]`.
    name: str
    # The Struct of that section, in which every field has a default. Its docstring goes in the manual.
    settings: type[Struct]
    # The default port of its producer's metrics.
    metrics_port: int
    produce_help: str
    doctor_title: str
    # The files that it reads, as in "Give an event log", if it reads any.
    files_help: str | None = None
    # Whether its files are a user's own and not the site's. Those are read last, and into the user's own database.
    reads_users_files = False
    # Whether `produce NAME` takes paths.
    produce_takes_paths = False
    hook: HookCommand | None = None
    rule: RuleCommand | None = None
    # Whether it measures running jobs, with `start_sampling`, in place of reading what a scheduler wrote.
    sends_samples = False
    # If not, `run` follows it beside the sources of jobs and never in their place, and it may be on the central host.
    reads_jobs = True

    def open_to_read(self, inputs: Inputs, context: SourceContext) -> Iterable[tuple[FileFormat, Source]]:
        """The sources for `ingest`, which reads each to its end before it asks for the next."""
        return ()

    def open_to_follow(self, inputs: Inputs, context: SourceContext) -> Sequence[LiveSource]:
        """The sources for `run PATH...`. The `str()` of each is the name of its checkpoint."""
        return ()

    @abstractmethod
    def open_to_produce(self, paths: Sequence[Path], context: SourceContext) -> Mapping[str, LiveSource]:
        """The sources for `produce NAME`, by the names of their checkpoints."""

    def open_for_run(self, context: SourceContext, open_paths: OpenPaths) -> Sequence[LiveSource]:
        """The sources for a `run` that is given no path."""
        return list(self.open_to_produce((), context).values()) if self.is_configured(context) else []

    def start_sampling(self, context: SourceContext) -> Sampler:
        """Starts a source that samples this host's jobs until it is closed."""
        raise NotImplementedError

    def is_configured(self, context: SourceContext) -> bool:
        """Whether the settings ask for this source, on this host or another."""
        return self.settings in context.sections

    @abstractmethod
    def is_on_this_host(self, context: SourceContext) -> bool:
        """Whether this host shows signs of the source, so that `doctor` checks it unasked."""

    def has_daemon_here(self) -> bool:
        """Whether the scheduler's daemon runs here, so that `doctor` does not take this for the consumer's host."""
        return False

    @abstractmethod
    def checks(self, context: SourceContext) -> NamedChecks:
        """What `doctor` checks. It raises SettingsError if the settings lack what the source needs."""

    @property
    def state_files(self) -> str:
        """A glob pattern for the files that its producer keeps in `state_dir`."""
        return f"{self.name}.*"
