"""In place of an OpenPBS server: runs a hook as the server does, on calls that a real one made. For Python 3.6.

python -I -S pbs_server.py HOOK < calls.jsonl
"""

import json
import sys
import time
import types


class Opaque:
    """As a size or a queue: str() works, int() and json.dumps do not."""

    def __init__(self, text):
        self._text = text

    def __str__(self):
        return self._text


class Integer(int):
    def __str__(self):
        return self.text


class Resources:
    def __init__(self, captured):
        self._captured, self._was_looked_into = captured, False

    def keys(self):
        return list(self._captured["items"]) if self._was_looked_into else self._captured["keys_before_lookup"]

    def __getitem__(self, name):
        self._was_looked_into = True
        return value_of(self._captured["items"][name]) if name in self._captured["items"] else None

    def __str__(self):
        return self._captured["str_after_lookup" if self._was_looked_into else "str"]


class Job:
    def __init__(self, call):
        vars(self).update(_captured=call["job"], _values=dict.fromkeys(call["job_none"]))

    def __getattr__(self, name):
        if name in self._captured and name not in self._values:
            self._values[name] = value_of(self._captured[name])
        if name not in self._values:
            raise AttributeError(name)
        return self._values[name]

    def __setattr__(self, name, value):
        raise SystemError("the job is read-only")


def value_of(captured):
    if "error" in captured:
        raise KeyboardInterrupt if captured["error"] == "KeyboardInterrupt" else RuntimeError(captured["error"])
    if "keys_before_lookup" in captured:
        return Resources(captured)
    if captured.get("base") == "int":
        number = Integer(captured["int"])
        number.text = captured["str"]
        return number
    return captured["str"] if "str" in (captured["type"], captured.get("base")) else Opaque(captured["str"])


def main():
    with open(sys.argv[1]) as file:  # noqa: PTH123
        code = compile(file.read(), "<embedded code object>", "exec", optimize=1)
    logged, seconds = [], []
    pbs = sys.modules["pbs"] = types.ModuleType("pbs")
    pbs.LOG_ERROR, pbs.JOBOBIT = 2, 8388608
    pbs.logmsg = lambda level, text: logged.append(text)
    for line in sys.stdin.buffer:
        # It has no accept() and no reject(), and nothing here catches what the hook lets out.
        event = types.SimpleNamespace(type=pbs.JOBOBIT, job=Job(json.loads(line.decode())))
        pbs.event = lambda event=event: event
        began = time.perf_counter()
        exec(code, {"__name__": "builtins"})
        seconds.append(time.perf_counter() - began)
    print(json.dumps({"logged": logged, "seconds": seconds, "python": sys.version_info[:2]}))


main()
