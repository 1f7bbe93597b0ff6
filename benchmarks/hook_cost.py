"""The CPU that one call of the hook takes on Python 3.9, with a real ad and no scripts.

.venv/bin/python -m benchmarks.hook_cost
"""

import os
import resource
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.settings import NodeSettings
from tests.support.hooks import Listener, call_hook, job_ad, write_hook

CALLS = 200


def milliseconds(hook, folder):
    ad = job_ad(JobPid=os.getpid(), MetricsWatchFile='"hook"')
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    call_hook(hook, ad, folder)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def report(case, hook, folder):
    costs = sorted(milliseconds(hook, folder) for _ in range(CALLS))
    print(f"{case}: median {statistics.median(costs):.1f} ms, 95th percentile {costs[CALLS * 95 // 100]:.1f} ms")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = NodeSettings(socket=folder / "node.sock")
        hook = write_hook(folder, settings)
        report("no agent", hook, folder)
        answers = [protocol.instructions(run_scripts=False), protocol.final_reply({})]
        with closing(Listener(settings.socket_path, answers)) as agent:
            report("with an agent", hook, folder)
            assert len(agent.messages) == 2 * CALLS


if __name__ == "__main__":
    main()
