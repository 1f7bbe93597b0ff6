#!/usr/bin/python3 -IS
"""In place of OpenPBS's qmgr: keeps one hook in a file, and answers in the server's words."""

import json
import sys
from pathlib import Path

KEPT = Path("/var/spool/pbs/hook.json")


def main():
    verb, _, name, *rest = sys.argv[2].split()
    if KEPT.exists() == (verb == "create"):
        problem = "hook name already registered" if verb == "create" else "hook not found"
        sys.exit(f"qmgr obj={name} svr=default: {problem}\nqmgr: hook error returned from server")
    hook = json.loads(KEPT.read_text()) if KEPT.exists() else {"event": '""', "alarm": "30", "script": ""}
    if verb == "list":
        print(f"Hook {name}\n    type = site\n    event = {hook['event']}\n    alarm = {hook['alarm']}")
    elif verb == "export":
        print(hook["script"], end="")
    elif verb == "delete":
        KEPT.unlink()
    else:
        changes = {"create": dict, "set": lambda: {rest[0]: rest[2]}, "import": lambda: {"script": read(rest[2])}}
        KEPT.write_text(json.dumps(hook | changes[verb]()))


def read(path):
    return Path(path).read_text()


if __name__ == "__main__":
    main()
