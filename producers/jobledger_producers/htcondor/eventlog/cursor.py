"""Each event of a log once and in order, whatever happens to its files."""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from jobledger_producers.htcondor.eventlog import clock
from jobledger_producers.htcondor.eventlog.blocks import HEADING, Block, GlobalHeader
from jobledger_producers.htcondor.eventlog.files import LogFile, files_of
from jobledger_producers.source import Tally
from jobledger_runtime.errors import InputError

_log = logging.getLogger(__name__)

_DAMAGE_REPORTS = 5
_VANISHED_FILES_KEPT = 100


class Place(Struct):
    # The files begun so far, by the digests of their first events. The last is the one being read.
    files: list[str] = field(default_factory=list)
    sequence: int | None = None
    is_global: bool = False
    # The bytes last read. A file that has the same ones there can be read on from `offset`.
    start: int = 0
    offset: int = 0
    digest: str = ""
    previous_time: int = 0
    # The latest time met and the events of that second, by which a rewritten file's old events are told from new.
    newest_time: int = 0
    newest: list[str] = field(default_factory=list)
    rereading: bool = False


class Entry(NamedTuple):
    """An event's text, with what its place in the log adds."""

    block: Block
    heading: re.Match[str]
    time: int
    # The same, but for the repeated hour, in which it does not depend on what else the log holds.
    epoch: int
    owner: str | None


class _Found(NamedTuple):
    file: LogFile
    header: GlobalHeader | None
    name: str


class Cursor:
    def __init__(self, path: Path, tally: Tally, *, rotates: bool = True) -> None:
        self.place = Place()
        self.bytes_read = self.gaps = 0
        # Set while the log is known to have been read to its end, and its writer to begin it anew.
        self.may_begin_again = False
        self._rotates = rotates
        self.path = path
        self._tally = tally
        self._file: LogFile | None = None
        self._later_bytes: int | None = None
        self._refused: set[int] = set()

    def read(self) -> Iterator[Entry] | None:
        """None if there is nothing for now. The place moves as entries are taken, so the rest may be left."""
        try:
            blocks = self._next_blocks()
            while not blocks and self._move_on():
                blocks = self._next_blocks()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            # Over NFS, an open file does not outlive its deletion on another host.
            self.close()
            return None
        return self._entries(self._file, blocks) if blocks and self._file else None

    def bytes_unread(self) -> int:
        if self._later_bytes is None:
            self._later_bytes = 0
            with suppress(OSError):
                self._later_bytes = sum(path.stat().st_size for path, _ in self._files())
        with suppress(OSError):
            return self._later_bytes + (max(self._file.size() - self.place.offset, 0) if self._file else 0)
        return self._later_bytes

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def note_damage(self, block: Block) -> None:
        self._tally.damaged_lines += block.text.count("\n") + 1
        if self._file and self._tally.damaged_lines - block.text.count("\n") <= _DAMAGE_REPORTS:
            # Not the text itself: it may hold a secret.
            _log.warning("Skipped text that is no whole event, at byte %d of %s", block.start, self._file.path)

    def _files(self) -> list[tuple[Path, int]]:
        return files_of(self.path, rotates=self._rotates)

    def _next_blocks(self) -> list[tuple[Block, str]]:
        """Each with the digest of its bytes."""
        file = self._file
        if file is None:
            return []
        blocks = [(block, file.digest(block.start, block.end)) for block in file.blocks_at(self.place.offset)]
        # Checked afterwards, or the file could be rewritten between the check and the read.
        return blocks if self._can_go_on_in(file) else []

    def _entries(self, file: LogFile, blocks: list[tuple[Block, str]]) -> Iterator[Entry]:
        place = self.place
        for block, digest in blocks:
            self.bytes_read += block.end - place.offset
            place.start, place.offset, place.digest = block.start, block.end, digest
            if header := block.global_header:
                place.start, place.is_global, place.previous_time = block.end, True, header.created
                continue
            try:
                if (heading := block.heading) is None:
                    raise ValueError("no heading")
                time, epoch = clock.readings(heading, place.previous_time)
            except (ValueError, OverflowError):
                self.note_damage(block)
                continue
            place.previous_time = time
            if HEADING.search(block.text, heading.end()):
                # A writer died in mid-line and the next went on there; or a user put this in a reason, to forge it.
                self.note_damage(block)
            if self._is_new(block, time):
                yield Entry(block, heading, time, epoch, None if place.is_global else file.owner)

    def _is_new(self, block: Block, time: int) -> bool:
        place = self.place
        if place.rereading and (time < place.newest_time or block.digest in place.newest):
            return False
        if time > place.newest_time:
            place.newest_time, place.newest, place.rereading = time, [], False
        if time == place.newest_time:
            place.newest.append(block.digest)
        return True

    def _can_go_on_in(self, file: LogFile) -> bool:
        place = self.place
        return place.start == place.offset or file.digest(place.start, place.offset) == place.digest

    def _move_on(self) -> bool:
        """At the end of a file, or without one. Whether there may be more to read now."""
        with ExitStack() as opened:
            if self._is_at_live_file():
                self._later_bytes = 0
                return False
            listed = self._files()
            found = [each for path, inode in listed if (each := self._look_at(path, inode, opened))]
            if self._files() != listed:
                return True
            # A writer may have added to the old file just before it began the new one.
            return bool(self._next_blocks()) or self._choose(found)

    def _is_at_live_file(self) -> bool:
        if self._file is None:
            return False
        try:
            # Opened anew, because only that makes an NFS client ask the server.
            with closing(LogFile(self.path)) as live:
                return live.inode == self._file.inode and self._can_go_on_in(live)
        except FileNotFoundError:
            return False

    def _look_at(self, path: Path, inode: int, opened: ExitStack) -> _Found | None:
        try:
            file = opened.enter_context(closing(LogFile(path)))
            header, name = file.opening()
        except FileNotFoundError:
            return None
        except InputError as error:
            if path == self.path:
                raise
            if inode not in self._refused:
                self._refused.add(inode)
                self._tally.failed_files += 1
                _log.warning("Passed over a file that is named like a rotated log: %s", error)
            return None
        return _Found(file, header, name) if name else None

    def _choose(self, found: list[_Found]) -> bool:
        place, held = self.place, self._file
        current = place.files[-1] if place.files else None
        unread = [each for each in found if each.name not in place.files]
        self._later_bytes = sum(each.file.size() for each in unread)
        # The file under its new name, or a copy of it.
        same = [each.file for each in found if each.name == current and self._can_go_on_in(each.file)]
        intact = held is not None and self._can_go_on_in(held)
        for file in reversed(same):
            is_other = held is None or not intact or file.inode != held.inode
            if is_other and (file.blocks_at(place.offset) or (file.path == self.path and not unread)):
                self._hold(file)
                return True
        if unread:
            following = unread[0]
            self._later_bytes -= following.file.size()
            sequence = following.header.sequence if following.header else None
            skipped = sequence is not None and place.sequence is not None and sequence > place.sequence + 1
            if skipped or (current and not intact and not same and not self.may_begin_again):
                self._note_gap()
        elif found and found[-1].file.path == self.path and found[-1].file not in same:
            following = found[-1]
        else:
            return False
        self._begin(following, {each.name for each in found})
        return True

    def _begin(self, following: _Found, present: set[str]) -> None:
        place = self.place
        start_time = following.file.start_time()
        self._hold(following.file)
        place.rereading = following.name in place.files
        self._tally.files += not place.rereading
        kept = present.union(place.files[-_VANISHED_FILES_KEPT:]) - {following.name}
        place.files = [*(name for name in place.files if name in kept), following.name]
        place.sequence = following.header.sequence if following.header else None
        place.start = place.offset = 0
        place.previous_time = start_time

    def _hold(self, file: LogFile) -> None:
        self.close()
        self._file = file.duplicate()

    def _note_gap(self) -> None:
        self.gaps += 1
        self._tally.gaps += 1
        _log.warning(
            "%s was truncated, deleted or rotated away before it was seen to end, so events may be missed. %s",
            self.path,
            "Keep more rotations, or rename a log in place of emptying it."
            if self._rotates
            else "Keep jobledger running when a DAG is submitted again.",
        )
