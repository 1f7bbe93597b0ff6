"""Each event of a log once and in order, whatever happens to its files."""

import errno
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import time as now
from typing import NamedTuple

from msgspec import Struct, field

from jobledger_producers.htcondor.eventlog import clock
from jobledger_producers.htcondor.eventlog.blocks import HEADING, Block, GlobalHeader
from jobledger_producers.htcondor.eventlog.files import LONGEST_EVENT, LogFile, files_of
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError

_log = logging.getLogger(__name__)

_DAMAGE_REPORTS = 5
_VANISHED_FILES_KEPT = _EARLIER_FILES_KEPT = 100


class Mark(Struct):
    """How far one file has been read."""

    # The bytes last read. A file that has the same ones there can be read on from `offset`.
    start: int = 0
    offset: int = 0
    digest: str = ""
    previous_time: int = 0
    # It begins in the middle of an event, so it may be the global log without its header.
    is_cut: bool = False


class Earlier(Mark):
    # The latest time met when the next file was begun.
    left_at: int = 0


class Place(Mark):
    # The files begun so far, by the digests of their first events. The last is the one being read.
    files: list[str] = field(default_factory=list)
    # Of those before the last, the ones that a running job may still write to.
    earlier: dict[str, Earlier] = field(default_factory=dict)
    sequence: int | None = None
    is_global: bool = False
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
    is_global: bool


class _Found(NamedTuple):
    file: LogFile
    header: GlobalHeader | None
    name: str


class Cursor:
    def __init__(self, path: Path, stats: SourceStats, *, rotates: bool = True) -> None:
        self.place = Place()
        self.bytes_read = self.gaps = 0
        # Set while the log is known to have been read to its end, and its writer to begin it anew.
        self.may_begin_again = False
        self._rotates = rotates
        self.path = self._being_read = path
        self._tally = stats
        self._file: LogFile | None = None
        # The files of `place.earlier`. None until they have been looked for.
        self._earlier: dict[str, LogFile] | None = None
        self._later_bytes: int | None = None
        self._refused: set[int] = set()
        # Archives, each with the offset at which it was found to end.
        self._read_out: dict[tuple[int, int], int] = {}

    @property
    def is_inside_archive(self) -> bool:
        return self._file is not None and self._file.is_archive and self.place.offset < self._file.size()

    def read(self) -> Iterator[Entry] | None:
        """None if there is nothing for now. The place moves as entries are taken, so the rest may be left."""
        try:
            blocks = _next_blocks(self._file, self.place)
            while not blocks and self._move_on():
                blocks = _next_blocks(self._file, self.place)
            # Looked at last and given first, so that no event overtakes one that was written before it.
            for name, file in self._earlier_files().items():
                if late := _next_blocks(file, self.place.earlier[name]):
                    return self._entries(file, self.place.earlier[name], late)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            # Over NFS, an open file does not outlive its deletion on another host.
            self.close()
            return None
        return self._entries(self._file, self.place, blocks) if blocks and self._file else None

    def release_earlier_files(self, is_needed: Callable[[int], bool]) -> None:
        """When `read` has no more. `is_needed` is given the time at which a file was left."""
        for name, mark in list(self.place.earlier.items()):
            if not is_needed(mark.left_at):
                self._release(name)

    def bytes_unread(self) -> int:
        if self._later_bytes is None:
            self._later_bytes = 0
            with suppress(OSError):
                self._later_bytes = sum(path.stat().st_size for path, _ in self._files())
        with suppress(OSError):
            return self._later_bytes + (max(self._file.size() - self.place.offset, 0) if self._file else 0)
        return self._later_bytes

    def close(self) -> None:
        for file in filter(None, (self._file, *(self._earlier or {}).values())):
            file.close()
        self._file = self._earlier = None

    def note_damage(self, block: Block) -> None:
        self._tally.damaged_lines += block.text.count("\n") + 1
        if self._tally.damaged_lines - block.text.count("\n") <= _DAMAGE_REPORTS:
            # Not the text itself: it may hold a secret.
            what = "no whole event" if block.text else f"no event, or one over the limit of {LONGEST_EVENT >> 20} MiB"
            _log.warning("Skipped text that is %s, at byte %d of %s", what, block.start, self._being_read)

    def _files(self) -> list[tuple[Path, int]]:
        return files_of(self.path, rotates=self._rotates)

    def _earlier_files(self) -> dict[str, LogFile]:
        if self._earlier is None:
            self._earlier = {}
            with ExitStack() as opened:
                for path, inode in self._files() if self.place.earlier else ():
                    found = self._look_at(path, inode, opened)
                    if found and found.name in self.place.earlier and found.name not in self._earlier:
                        self._earlier[found.name] = found.file.duplicate()
            self.place.earlier = {name: self.place.earlier[name] for name in self._earlier}
        return self._earlier

    def _release(self, name: str) -> None:
        self.place.earlier.pop(name, None)
        if self._earlier and name in self._earlier:
            self._earlier.pop(name).close()

    def _entries(self, file: LogFile, mark: Mark, blocks: list[tuple[Block, str]]) -> Iterator[Entry]:
        place, self._being_read = self.place, file.path
        for block, digest in blocks:
            self.bytes_read += block.end - mark.offset
            # Closing dots come before any heading.
            mark.is_cut |= mark.offset == 0 and (block.start > 0 or (block.closed and not block.heading))
            mark.start, mark.offset, mark.digest = block.start, block.end, digest
            if header := block.global_header:
                mark.start, place.is_global, mark.previous_time = block.end, True, header.created
                continue
            if block.closed and not block.text:
                continue
            try:
                if (heading := block.heading) is None:
                    raise ValueError("no heading")
                time, epoch = clock.readings(heading, mark.previous_time)
            except (ValueError, OverflowError):
                self.note_damage(block)
                continue
            mark.previous_time = time
            self._tally.note_time(time, now())
            if HEADING.search(block.text, heading.end()):
                # A writer died in mid-line and the next went on there; or a user put this in a reason, to forge it.
                self.note_damage(block)
            if mark is not place or self._is_new(block, time):
                owner = None if place.is_global or mark.is_cut else file.owner
                yield Entry(block, heading, time, epoch, owner, place.is_global)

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
        if self._read_out.get(file.inode) == self.place.offset:
            return True
        return _fits(self.place, file)

    def _has_more_in(self, file: LogFile) -> bool:
        """An archive does not grow, and must not be unpacked again at each poll of an empty log."""
        if self._read_out.get(file.inode) == self.place.offset:
            return False
        has_more = bool(file.blocks_at(self.place.offset))
        if file.is_archive and not has_more and not file.damage():
            self._read_out[file.inode] = self.place.offset
        return has_more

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
            return bool(_next_blocks(self._file, self.place)) or self._choose(found)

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
            self._refuse(inode, f"Passed over a file that is named like a part of {self.path.name}: {error}")
            return None
        return _Found(file, header, name) if name else None

    def _choose(self, found: list[_Found]) -> bool:
        place, held = self.place, self._file
        current = place.files[-1] if place.files else None
        unread = [each for each in found if each.name not in place.files]
        self._later_bytes = sum(each.file.status().st_size for each in unread)
        # The file under its new name, or a copy of it.
        same = [each.file for each in found if each.name == current and self._can_go_on_in(each.file)]
        intact = held is not None and self._can_go_on_in(held)
        if self._goes_on_in_one_of(same, is_intact=intact, is_newest=not unread):
            return True
        if unread:
            following = unread[0]
            self._later_bytes -= following.file.status().st_size
            if _skips(place.sequence, following.header) or (
                current and not intact and not same and not self.may_begin_again
            ):
                self._note_gap()
        elif found and found[-1].file.path == self.path and found[-1].file not in same:
            following = found[-1]
        else:
            return False
        self._begin(following, {each.name for each in found})
        return True

    def _goes_on_in_one_of(self, same: list[LogFile], *, is_intact: bool, is_newest: bool) -> bool:
        held = self._file
        for file in reversed(same):
            is_other = held is None or not is_intact or file.inode != held.inode
            if is_other and (self._has_more_in(file) or (file.path == self.path and is_newest)):
                self._hold(file)
                return True
        if held is None and same and not same[0].is_archive:
            # After a restart: it is read to its end, but is to be kept as an earlier file.
            self._hold(same[0])
        return False

    def _begin(self, following: _Found, present: set[str]) -> None:
        place = self.place
        start_time = following.file.start_time()
        self._keep_as_earlier()
        self._release(following.name)
        self._hold(following.file)
        self._read_out.clear()
        place.rereading = following.name in place.files
        self._tally.files += not place.rereading
        kept = present.union(place.files[-_VANISHED_FILES_KEPT:]) - {following.name}
        place.files = [*(name for name in place.files if name in kept), following.name]
        place.sequence = following.header.sequence if following.header else None
        place.start, place.offset, place.is_cut = 0, 0, False
        place.previous_time = start_time

    def _keep_as_earlier(self) -> None:
        """A job's shadow keeps its log open, under whatever name. Writers of the global log follow its rotation."""
        place, earlier, file = self.place, self._earlier_files(), self._file
        if file and self._rotates and not (place.is_global or file.is_archive) and _fits(place, file):
            name, self._file = place.files[-1], None
            earlier[name] = file
            place.earlier[name] = Earlier(
                place.start, place.offset, place.digest, place.previous_time, place.is_cut, place.newest_time
            )
            for oldest in list(earlier)[:-_EARLIER_FILES_KEPT]:
                self._release(oldest)

    def _hold(self, file: LogFile) -> None:
        if self._file:
            self._file.close()
        self._file = file.duplicate()
        if damage := self._file.damage():
            self._refuse(file.inode[1], damage)

    def _refuse(self, inode: int, problem: object) -> None:
        if inode not in self._refused:
            self._refused.add(inode)
            self._tally.failed_files += 1
            _log.error("%s", problem)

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


def _skips(sequence: int | None, following: GlobalHeader | None) -> bool:
    """Whether files of the global log are missing between two."""
    return sequence is not None and following is not None and (following.sequence or 0) > sequence + 1


def _fits(mark: Mark, file: LogFile) -> bool:
    return mark.start == mark.offset or file.digest(mark.start, mark.offset) == mark.digest


def _next_blocks(file: LogFile | None, mark: Mark) -> list[tuple[Block, str]]:
    """Each with the digest of its bytes."""
    if file is None:
        return []
    blocks = [(block, file.digest(block.start, block.end)) for block in file.blocks_at(mark.offset)]
    # Checked afterwards, or the file could be rewritten between the check and the read.
    return blocks if blocks and _fits(mark, file) else []
