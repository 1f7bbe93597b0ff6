"""Input on a pipe: its copy, which still has its secrets, and what messages call it."""

import gzip
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.servers.machine import wait_for
from tests.support import captures

HISTORY = captures.CAPTURES / "basic/history"


def start(jobledger, *arguments):
    (scratch := jobledger.folder / "scratch").mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "-m", "jobledger", *arguments],
        cwd=jobledger.folder,
        env=jobledger.environment | {"TMPDIR": str(scratch)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def copies_held_by(process, folder):
    with suppress(FileNotFoundError):
        held = Path(f"/proc/{process.pid}/fd").iterdir()
        return [each.stat() for each in held if each.readlink().is_relative_to(folder) and each.stat().st_size]


@pytest.mark.parametrize(
    ("command", "path", "ending"),
    [("ingest", "-", signal.SIGTERM), ("ingest", "/dev/stdin", signal.SIGKILL), ("audit", "-", signal.SIGHUP)],
)
def test_no_signal_leaves_the_copy_behind(jobledger, command, path, ending):
    with start(jobledger, command, path) as process:
        process.stdin.write(HISTORY.read_bytes())
        process.stdin.flush()
        (copy,) = wait_for(lambda: copies_held_by(process, jobledger.folder / "scratch"), "the copy")
        assert (copy.st_nlink, copy.st_mode & 0o077) == (0, 0)
        process.send_signal(ending)
        assert process.wait() == -ending
    assert not list((jobledger.folder / "scratch").iterdir())


@pytest.mark.parametrize(
    ("file", "pack"),
    [(HISTORY, gzip.compress), (captures.queue_log("basic"), bytes), (captures.DATA / "eventlogs/basic.log", bytes)],
    ids=["compressed history", "a queue log", "an event log"],
)
def test_each_kind_of_file_can_be_piped_in(jobledger, file, pack):
    with start(jobledger, "ingest", "-") as process:
        output, errors = process.communicate(pack(file.read_bytes()))
    assert (process.returncode, output.startswith(b"Read 31 jobs")) == (0, True), errors


def test_messages_name_the_pipe_and_not_its_copy(jobledger):
    assert "standard input is in no format" in jobledger.error("ingest", "-", stdin="a,b\n", status=1)
    assert "standard input is empty" in jobledger.error("audit", "-", status=1)
    damaged = HISTORY.read_text(errors="replace").replace("\nOwner", "\n???\nOwner", 1)
    assert "ad 1 of standard input" in jobledger("ingest", "-", stdin=damaged, status=1).stderr
    backup = jobledger("export", "all").stdout
    assert "31 jobs from standard input into" in jobledger("ingest", "-", stdin=backup).stdout
    os.mkfifo(jobledger.folder / "fifo")
    with start(jobledger, "ingest", "fifo") as process:
        (jobledger.folder / "fifo").write_text("a,b\n")
        assert process.communicate()[1].startswith(b"jobledger: fifo is in no format")
