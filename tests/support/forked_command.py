"""Runs a command in a fork of a process that has imported jobledger already.

The tests run thousands of short commands, each of which would spend most of its time on imports. The fork is a
process of its own, with its own folder, environment and output, and it exits as Python always does.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

STARTING_ENVIRONMENT = dict(os.environ)


def run_forked(arguments, folder, environment, seconds):
    with tempfile.TemporaryDirectory() as output:
        files = [os.devnull, f"{output}/stdout", f"{output}/stderr"]
        parent = _parent()
        print(json.dumps([arguments, str(folder), environment, files, seconds]), file=parent.stdin, flush=True)
        status = int(parent.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, *(Path(each).read_text("utf-8") for each in files[1:]))


@cache
def _parent():
    """It ends when the tests do, since its input is then closed."""
    command = [sys.executable, "-P", __file__]
    return subprocess.Popen(command, env=STARTING_ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _serve():
    from jobledger.main import jobledger, main

    for name in jobledger.commands:
        jobledger.get_command(None, name)
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        else:
            _become(*json.loads(line))
            main()


def _become(arguments, folder, environment, files, seconds):
    signal.alarm(seconds)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["jobledger", *arguments]
    for descriptor, file in enumerate(files):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT), descriptor)


if __name__ == "__main__":
    _serve()
