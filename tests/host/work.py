#!/usr/bin/python3
"""A job whose behaviour is known. It notes its start in /srv/work, and most kinds go on until they are told."""

import os
import sys
import time
from pathlib import Path

MEGABYTE = 1_000_000
NOTES = Path("/srv/work", os.environ["NAME"])


def note(suffix, text):
    with NOTES.with_suffix(suffix).open("a") as file:
        print(text, file=file, flush=True)
        os.fsync(file.fileno())


def until_told(step=lambda: time.sleep(1)):
    while not NOTES.with_suffix(".go").exists():
        step()


note(".starts", os.getpid())
match sys.argv[1:]:
    case ["spin"]:
        until_told(lambda: sum(range(100_000)))
    case ["hold", megabytes]:
        held = b"x" * (int(megabytes) * MEGABYTE)
        until_told()
    case ["write", megabytes]:
        with Path("written").open("wb") as file:
            for _ in range(int(megabytes)):
                file.write(b"x" * MEGABYTE)
            os.fsync(file.fileno())
        Path("written").unlink()
        until_told()
    case ["outgrow", megabytes]:
        until_told()
        held = b"x" * (int(megabytes) * MEGABYTE)
    case ["sleep", seconds]:
        time.sleep(int(seconds))
    case ["wait"]:
        until_told()
note(".cpu", time.process_time())
