"""jobledger's jobobit hook for OpenPBS. `jobledger hook openpbs` writes this file.

It runs as root inside the server, which waits for it. So it only appends one line to a local file, and whatever goes
wrong is logged and forgotten. It needs Python 3.6 and nothing else.
"""

import json
import os
import stat
import time

import pbs

SPOOL: str = ""
MAX_BYTES: int = 0

# The spool may share its disk with the server.
MIN_FREE_BYTES: int = 64 * 1024 * 1024
MAX_VALUE_LENGTH: int = 200000
MAX_HOST_LIST_LENGTH: int = 4000000
MAX_RESOURCES: int = 100
# Listed, so that no environment and no argument can slip in.
TEXTS: "tuple[str, ...]" = (
    *("euser", "egroup", "Job_Owner", "Account_Name", "project", "Job_Name", "queue"),
    *("exec_host", "exec_vnode", "comment"),
)
NUMBERS: "tuple[str, ...]" = (
    *("ctime", "qtime", "etime", "stime", "obittime"),
    *("job_state", "substate", "Exit_status", "run_count"),
)


class SpoolError(Exception):
    """The line cannot be written. The message says why, and what to do."""


def text_of(value: object, longest: int = MAX_VALUE_LENGTH) -> str:
    return str(value)[:longest].encode("utf-8", "replace").decode("utf-8")


def fields_of(job: object) -> "dict[str, str]":
    """A value that cannot be read is left out, and costs no other."""
    fields = {}
    for name in TEXTS + NUMBERS:
        try:
            value = getattr(job, name)
            if value is not None:
                longest = MAX_HOST_LIST_LENGTH if name.startswith("exec_") else MAX_VALUE_LENGTH
                fields[name] = str(int(value)) if name in NUMBERS else text_of(value, longest)
        except Exception:
            continue
    for group in ("Resource_List", "resources_used"):
        try:
            resources = getattr(job, group)
            # keys() is empty until an item has been looked up.
            resources["ncpus"]
            names = list(resources.keys())[:MAX_RESOURCES]
        except Exception:
            continue
        for name in names:
            try:
                if resources[name] is not None:
                    fields[group + "." + name] = text_of(resources[name])
            except Exception:
                continue
    return fields


def file_with_room(folder: int, length: int) -> str:
    # Never an earlier day than the last, even if the clock goes back: the reader may have left that behind.
    newest = time.strftime("%Y%m%d.jobobit", time.gmtime())
    used = 0
    for name in os.listdir(folder):
        if name[8:] == ".jobobit" and name[:8].isdigit():
            newest = max(newest, name)
            try:
                used += os.stat(name, dir_fd=folder, follow_symlinks=False).st_size
            except FileNotFoundError:
                continue
    disk = os.fstatvfs(folder)
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES:
        raise SpoolError("its disk is nearly full; free some space")
    if used + length > MAX_BYTES:
        # The reader removes a file only once there is a later one.
        os.close(open_for_appending(folder, newest))
        raise SpoolError("it is full; check that jobledger is reading it")
    return newest


def open_for_appending(folder: int, name: str) -> int:
    """The reader may write in the folder, and must not be able to make root write to another file."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    file = os.open(name, flags, 0o640, dir_fd=folder)
    status = os.fstat(file)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1 or status.st_uid != os.geteuid():
        os.close(file)
        raise SpoolError(name + " is not the hook's own file; remove it")
    return file


def append(line: bytes) -> None:
    folder = os.open(SPOOL, os.O_RDONLY | os.O_DIRECTORY)
    try:
        file = open_for_appending(folder, file_with_room(folder, len(line)))
        try:
            if os.write(file, line) < len(line):
                raise SpoolError("its disk is full; free some space")
        finally:
            os.close(file)
    finally:
        os.close(folder)


def record_obit() -> None:
    job_id = "a job"
    try:
        job = pbs.event().job
        job_id = text_of(job.id)
        rest = json.dumps({"time": int(time.time()), "id": job_id, "job": fields_of(job)}, separators=(",", ":"))
        # The first newline parts this line from one that a crash has torn.
        append(('\n{"jobledger_jobobit":1,' + rest[1:] + "\n").encode("ascii"))
    except BaseException as error:  # The server's alarm is a KeyboardInterrupt.
        try:
            pbs.logmsg(pbs.LOG_ERROR, "jobledger: " + job_id + " was not written to " + SPOOL + ": " + str(error))
        except BaseException:
            return


record_obit()
