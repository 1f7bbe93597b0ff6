"""Asks a schedd for its jobs, as a process of its own: a query that hangs or crashes then costs the producer nothing.

Usage: python -m <this module> ADDRESS_FILE [JOB_ID...]. Prints each ad, followed by an empty line: whole for the jobs
named, and otherwise only the few attributes that a resync compares.
"""

import signal
import sys
from pathlib import Path

from jobledger_producers.htcondor import bindings

COMPARED = ["ClusterId", "ProcId", "JobStatus", "JobRunCount"]
# Longer than the producer waits. It matters only if the producer is killed while the query hangs.
_MAX_LIFE_SECONDS = 150


def main(address_file: str, *job_ids: str) -> None:
    address, version, *_ = Path(address_file).read_text().splitlines()
    numbers = (map(int, job_id.split(".")) for job_id in job_ids)
    constraint = " || ".join(f"(ClusterId == {cluster} && ProcId == {proc})" for cluster, proc in numbers)
    for ad in bindings.query_schedd(address, version, constraint or "true", [] if job_ids else COMPARED):
        sys.stdout.buffer.write(ad.strip().encode(errors="replace") + b"\n\n")


if __name__ == "__main__":
    signal.alarm(_MAX_LIFE_SECONDS)
    main(*sys.argv[1:])
