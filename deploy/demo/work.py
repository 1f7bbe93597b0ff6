#!/usr/bin/python3
"""A job of the demo. Usage: work.py SECONDS SHARE_OF_A_CORE MEGABYTES EXIT_CODE."""

import sys
import time
from pathlib import Path

seconds, share, megabytes, exit_code = map(float, sys.argv[1:])
held = b"x" * int(megabytes * 2**20)
for _ in range(int(seconds)):
    until = time.process_time() + share
    while time.process_time() < until:
        pass
    Path("result").write_bytes(held[:100_000])
    time.sleep(1 - share)
sys.exit(int(exit_code))
