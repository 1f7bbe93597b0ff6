"""Runs HTCondor's bindings in a process of their own, so that the agent neither loads nor waits for them.

Usage: python -m <this module> address-file | pid ADDRESS | slots ADDRESS CONSTRAINT ATTRIBUTE...
"""

import json
import sys

from jobledger_producers.htcondor import bindings

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["slots", address, constraint, *attributes]:
            print(json.dumps(bindings.query_startd(address, constraint, attributes)))
        case ["pid", address]:
            print(bindings.startd_setting(address, "PID"))
        case _:
            print(bindings.daemon_setting("STARTD", "STARTD_ADDRESS_FILE") or "")
