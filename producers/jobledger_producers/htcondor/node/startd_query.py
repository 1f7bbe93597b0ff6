"""Runs HTCondor's bindings in a process of their own, so that the agent neither loads nor waits for them.

Usage: python -m <this module> [ADDRESS]. Prints that startd's busy slots as JSON, or else where its address is kept.
"""

import json
import sys

from jobledger_producers.htcondor import bindings

BUSY = "JobId =!= undefined"
ATTRIBUTES = ["Name", "JobId", "GlobalJobId", "RemoteUser"]


def main(address: str | None = None) -> None:
    if address:
        print(json.dumps(bindings.query_startd(address, BUSY, ATTRIBUTES)))
    else:
        print(bindings.daemon_setting("STARTD", "STARTD_ADDRESS_FILE") or "")


if __name__ == "__main__":
    main(*sys.argv[1:])
