"""Gives each event of a log once and in order, whether its files are rotated, copied, compressed or rewritten."""

import errno
import logging
import pwd
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import name_of, unreadable
from jobledger_producers.htcondor.eventlog import clock, files
from jobledger_producers.htcondor.eventlog.blocks import HEADING, LONGEST_EVENT, Block, blocks_at, digest_of
from jobledger_producers.htcondor.eventlog.checkpoint import EventLogPosition, FilePosition, RotatedFilePosition
from jobledger_producers.htcondor.eventlog.files import LogFile
from jobledger_producers.htcondor.eventlog.parsing import LogEvent, parse_event
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Gap
from jobledger_schemas.ids import EVENT_LOG_PREFIX

_log = logging.getLogger(__name__)

_MAX_DAMAGE_WARNINGS = 5
_VANISHED_FILES_KEPT = _ROTATED_FILES_KEPT = 100


class MissedPeriod(NamedTuple):
    """The times between which events may be lost. The start is 0 if it is unknown."""

    start: int
    end: int

    def as_gap(self, scheduler: str | None) -> Gap:
        gap_id = f"{EVENT_LOG_PREFIX}{scheduler or ''}#{self.start}"
        return Gap(gap_id, "log_rotated", self.end, self.start or None, scheduler)


class EventLogReader:
    """Reads a log's files from the oldest to the live one, and moves `position` on as it does."""

    def __init__(self, path: Path, position: EventLogPosition, stats: SourceStats, *, rotates: bool = True) -> None:
        self.path = path
        self.position = position
        self.bytes_read = 0
        # Set while the log is known to have been read to its end, and its writer to begin it anew.
        self.may_begin_again = False
        self._rotates = rotates
        self._stats = stats
        self._file: InputFile | None = None
        # The files of `position.rotated`. None until they have been looked for.
        self._rotated: dict[str, InputFile] | None = None
        self._later_bytes: int | None = None
        self._refused_inodes: set[int] = set()
        # By inode, the offset at which an archive was found to end.
        self._archive_ends: dict[tuple[int, int], int] = {}

    @property
    def is_inside_archive(self) -> bool:
        return self._file is not None and self._file.is_archive and self.position.offset < self._file.size()

    def read(self) -> tuple[list[LogEvent], MissedPeriod | None] | None:
        """The next events, and what may have been lost before them. None if there is nothing for now."""
        gaps_before = self._stats.gaps
        time_before = self.position.newest_time
        try:
            events = self._next_events()
        except NotADirectoryError as error:
            raise InputError(f"A part of {name_of(self.path)} is not a folder", "Check the path.") from error
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise unreadable(Path(error.filename or self.path), error) from error
            # Over NFS, an open file does not outlive its deletion on another host.
            self.close()
            events = None
        if self._stats.gaps > gaps_before:
            return events or [], MissedPeriod(time_before, max(self.position.newest_time, time_before))
        return None if events is None else (events, None)

    def release_rotated_file(self, name: str) -> None:
        """Stops watching one of `position.rotated`."""
        self.position.rotated.pop(name, None)
        if self._rotated and name in self._rotated:
            self._rotated.pop(name).close()

    def bytes_unread(self) -> int:
        if self._later_bytes is None:
            self._later_bytes = 0
            with suppress(OSError):
                self._later_bytes = sum(path.stat().st_size for path, _ in self._list_files())
        with suppress(OSError):
            return self._later_bytes + (max(self._file.size() - self.position.offset, 0) if self._file else 0)
        return self._later_bytes

    def close(self) -> None:
        for file in filter(None, (self._file, *(self._rotated or {}).values())):
            file.close()
        self._file = self._rotated = None

    def _next_events(self) -> list[LogEvent] | None:
        blocks = _next_blocks(self._file, self.position)
        while not blocks and self._move_to_next_file():
            blocks = _next_blocks(self._file, self.position)
        # Read last and given first, so that no event overtakes one that was written before it.
        for name, file in self._rotated_files().items():
            if late := _next_blocks(file, self.position.rotated[name]):
                return self._events_in(late, file, self.position.rotated[name])
        return self._events_in(blocks, self._file, self.position) if blocks and self._file else None

    def _events_in(self, blocks: list[Block], file: InputFile, at: FilePosition) -> list[LogEvent]:
        # These ask the file, and so may fail. They come first, so that the position has not moved if they do.
        owner = _owner_of(file)
        text_start = file.text_start
        events = []
        for block in blocks:
            self.bytes_read += block.end - at.offset
            # AdEnd dots come before any heading.
            at.is_cut |= at.offset == 0 and (block.start > text_start or (block.closed and not block.heading))
            at.start, at.offset, at.digest = block.start, block.end, digest_of(block.raw)
            if header := block.global_header:
                self.position.is_global = True
                # HTCondor rewrites the header, so the file must not be recognised by those bytes.
                at.start = block.end
                at.previous_time = header.created
            elif block.text or not block.closed:
                try:
                    if event := self._parse(block, file, at, owner):
                        events.append(event)
                except (ValueError, OverflowError):
                    self._note_damage(block, file)
        return events

    def _parse(self, block: Block, file: InputFile, at: FilePosition, owner: str | None) -> LogEvent | None:
        """None for an event that does not matter, or was read before. Raises ValueError if the text is no event."""
        if (heading := block.heading) is None:
            raise ValueError("no heading")
        event_time, epoch = clock.event_time(heading, at.previous_time)
        at.previous_time = event_time
        self._stats.note_time(event_time, time.time())
        if HEADING.search(block.text, heading.end()):
            # A writer died in mid-line and the next went on there; or a user put this in a reason, to forge it.
            self._note_damage(block, file)
        if at is self.position and not self._is_new(block, event_time):
            return None
        is_global = self.position.is_global
        return parse_event(heading, event_time, epoch, None if is_global or at.is_cut else owner, is_global=is_global)

    def _is_new(self, block: Block, event_time: int) -> bool:
        position = self.position
        if position.rereading and (event_time < position.newest_time or block.text_digest in position.newest_digests):
            return False
        if event_time > position.newest_time:
            position.newest_time = event_time
            position.newest_digests = []
            position.rereading = False
        if event_time == position.newest_time:
            position.newest_digests.append(block.text_digest)
        return True

    def _list_files(self) -> list[tuple[Path, int]]:
        return files.files_of(self.path, rotates=self._rotates)

    def _rotated_files(self) -> dict[str, InputFile]:
        if self._rotated is None:
            self._rotated = {}
            with ExitStack() as opened:
                for path, inode in self._list_files() if self.position.rotated else ():
                    found = self._open(path, inode, opened)
                    if found and found.name in self.position.rotated and found.name not in self._rotated:
                        self._rotated[found.name] = found.file.duplicate()
            self.position.rotated = {name: self.position.rotated[name] for name in self._rotated}
        return self._rotated

    def _can_continue_in(self, file: InputFile) -> bool:
        return self._archive_ends.get(file.inode) == self.position.offset or _has_last_read_bytes(file, self.position)

    def _has_more_in(self, file: InputFile) -> bool:
        """An archive does not grow, and must not be unpacked again at each poll of an empty log."""
        if self._archive_ends.get(file.inode) == self.position.offset:
            return False
        has_more = bool(blocks_at(file, self.position.offset))
        if file.is_archive and not has_more and not file.damage():
            self._archive_ends[file.inode] = self.position.offset
        return has_more

    def _move_to_next_file(self) -> bool:
        """Called at the end of a file, or without one. Returns whether there may be more to read now."""
        if self._is_at_live_file():
            self._later_bytes = 0
            return False
        with ExitStack() as opened:
            listed = self._list_files()
            found = [each for path, inode in listed if (each := self._open(path, inode, opened))]
            if self._list_files() != listed:
                return True
            # A writer may have added to the old file just before it began the new one.
            return bool(_next_blocks(self._file, self.position)) or self._choose_among(found)

    def _is_at_live_file(self) -> bool:
        if self._file:
            # Opened anew, because only that makes an NFS client ask the server.
            with suppress(FileNotFoundError), open_file(self.path) as live:
                return live.inode == self._file.inode and self._can_continue_in(live)
        return False

    def _open(self, path: Path, inode: int, opened: ExitStack) -> LogFile | None:
        try:
            return files.identify(opened.enter_context(open_file(path)))
        except FileNotFoundError:
            return None
        except InputError as error:
            if path == self.path:
                raise
            self._refuse(inode, f"Passed over a file that is named like a part of {self.path.name}: {error}")
            return None

    def _choose_among(self, found: list[LogFile]) -> bool:
        """Continues in the current file under another name; else in the oldest unread; else in a rewritten live one."""
        unread = [each for each in found if each.name not in self.position.files]
        self._later_bytes = sum(each.file.status().st_size for each in unread)
        # The current file itself, under whatever name, and its copies.
        current = [each.file for each in found if each.name in self.position.files[-1:]]
        copies = list(filter(self._can_continue_in, current))
        is_intact = self._file is not None and self._can_continue_in(self._file)
        if self._continue_in_one_of(copies, is_intact=is_intact, is_newest=not unread):
            return True
        if unread:
            following = unread[0]
            self._later_bytes -= following.file.status().st_size
            self._check_for_gap(following, is_end_read=is_intact or bool(copies))
        elif found and found[-1].file.path == self.path and found[-1].file not in copies:
            following = found[-1]
        else:
            return False
        self._begin(following, found)
        return True

    def _continue_in_one_of(self, copies: list[InputFile], *, is_intact: bool, is_newest: bool) -> bool:
        current = self._file
        for file in reversed(copies):
            is_other = current is None or not is_intact or file.inode != current.inode
            if is_other and (self._has_more_in(file) or (file.path == self.path and is_newest)):
                self._switch_to(file)
                return True
        if current is None and copies and not copies[0].is_archive:
            # After a restart: it is read to its end, but is to be kept as a rotated file.
            self._switch_to(copies[0])
        return False

    def _check_for_gap(self, following: LogFile, *, is_end_read: bool) -> None:
        """Events may be lost if the current file went before its end was read, or the global log skips a file."""
        sequence = self.position.sequence
        skips_a_file = sequence is not None and (following.sequence or 0) > sequence + 1
        if skips_a_file or (self.position.files and not is_end_read and not self.may_begin_again):
            self._stats.gaps += 1
            _log.warning(
                "%s was truncated, deleted or rotated away before it was seen to end, so events may be missed. %s",
                self.path,
                "Keep more rotations, or rename a log in place of emptying it."
                if self._rotates
                else "Keep jobledger running when a DAG is submitted again.",
            )

    def _begin(self, following: LogFile, found: list[LogFile]) -> None:
        position = self.position
        start_time = clock.start_of(following.file)
        self._keep_current_as_rotated()
        self.release_rotated_file(following.name)
        self._switch_to(following.file)
        self._archive_ends.clear()
        position.rereading = following.name in position.files
        self._stats.files += not position.rereading
        kept = {each.name for each in found}.union(position.files[-_VANISHED_FILES_KEPT:]) - {following.name}
        position.files = [*(name for name in position.files if name in kept), following.name]
        position.sequence = following.sequence
        position.start = position.offset = 0
        position.is_cut = False
        position.previous_time = start_time

    def _keep_current_as_rotated(self) -> None:
        """A job's shadow keeps its log open, under whatever name. Writers of the global log follow its rotation."""
        at, file = self.position, self._file
        rotated = self._rotated_files()
        if file and self._rotates and not (at.is_global or file.is_archive) and _has_last_read_bytes(file, at):
            self._file = None
            rotated[at.files[-1]] = file
            left = at.rotated[at.files[-1]] = msgspec.convert(at, RotatedFilePosition, from_attributes=True)
            left.left_at = at.newest_time
            for oldest in list(rotated)[:-_ROTATED_FILES_KEPT]:
                self.release_rotated_file(oldest)

    def _switch_to(self, file: InputFile) -> None:
        if self._file:
            self._file.close()
        self._file = file.duplicate()
        if damage := self._file.damage():
            self._refuse(file.inode[1], damage)

    def _refuse(self, inode: int, problem: object) -> None:
        if inode not in self._refused_inodes:
            self._refused_inodes.add(inode)
            self._stats.failed_files += 1
            _log.error("%s", problem)

    def _note_damage(self, block: Block, file: InputFile) -> None:
        if self._stats.damaged_lines < _MAX_DAMAGE_WARNINGS:
            # Not the text itself: it may hold a secret.
            what = "no whole event" if block.text else f"no event, or one over the limit of {LONGEST_EVENT >> 20} MiB"
            _log.warning("Skipped text that is %s, at byte %d of %s", what, block.start, file.path)
        self._stats.damaged_lines += block.text.count("\n") + 1


def _owner_of(file: InputFile) -> str | None:
    with suppress(KeyError):
        return pwd.getpwuid(file.status().st_uid).pw_name
    return None


def _has_last_read_bytes(file: InputFile, at: FilePosition) -> bool:
    return at.start == at.offset or digest_of(file.peek_at(at.start, at.offset - at.start)) == at.digest


def _next_blocks(file: InputFile | None, at: FilePosition) -> list[Block]:
    """The blocks after that position. Empty if the file has been rewritten."""
    blocks = blocks_at(file, at.offset) if file else []
    # Checked afterwards, or the file could be rewritten between the check and the read.
    return blocks if file and blocks and _has_last_read_bytes(file, at) else []
