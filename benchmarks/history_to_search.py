"""`jobledger ingest` of a history file into OpenSearch, against condor_adstash and against ready-made bulk bodies.

    .venv/bin/python -m benchmarks.history_to_search

Each client is timed on the whole file and on a file of a few jobs, and the difference is taken, which leaves out its
start. The ready-made bodies are those that `ingest` sent; they are posted one after another into new indices.
"""

import http.client
import io
import json
import os
import tempfile
import time
from contextlib import closing, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from benchmarks import load
from benchmarks.measuring import cpu_of_children, report
from jobledger.commands.ingest import ingest_paths
from jobledger.settings.sections import load_settings
from jobledger_consumers.stores.elasticsearch.client import SearchClient
from tests.servers import adstash, search
from tests.support.command import Jobledger

JOBS, FEW, TURNS = 6000, 50, 2
PREFIX = "bench"


def recorded_requests(jobledger, history):
    """Those of an `ingest` that write: its bulk bodies, and the creation of their indices."""
    requests, send = [], SearchClient.request

    def recording(client, method, target, body=None, *more):
        if method == "PUT" or "_bulk" in target or "_refresh" in target:
            requests.append((method, target, body))
        return send(client, method, target, body, *more)

    with patch.object(SearchClient, "request", recording), patch.dict(os.environ, jobledger.environment, clear=True):
        assert ingest_paths((history,), load_settings(jobledger.config), None)
    # Two batches may each have made the same index.
    return [each for at, each in enumerate(requests) if each[0] != "PUT" or each not in requests[:at]]


def post(server, requests):
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        for method, target, body in requests:
            encoded = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, target, encoded, {"content-type": "application/json"})
            answer = connection.getresponse()
            assert answer.read()
            assert answer.status < 300, target


def timed(server, jobs, client, *arguments):
    """CPU seconds of the client, if it is a process, and wall seconds. All its jobs must have arrived."""
    server.drop_indices(PREFIX)
    cpu, began = cpu_of_children(), time.monotonic()
    client(*arguments)
    seconds = cpu_of_children() - cpu, time.monotonic() - began
    server.ask("POST", f"/{PREFIX}-jobs-*/_refresh")
    assert server.ask("GET", f"/{PREFIX}-jobs-*/_count")["count"] == jobs
    return seconds


def main():
    turns = {}
    adstash.install()
    with tempfile.TemporaryDirectory() as folder, closing(search.opensearch("3.5.0")) as server:
        jobledger = Jobledger(Path(folder))
        jobledger.configure(elasticsearch={"url": server.url, "prefix": PREFIX})
        files, requests = {jobs: Path(folder, f"history.{jobs}") for jobs in (FEW, JOBS)}, {}
        for jobs, history in files.items():
            load.write_history(history, jobs)
            server.drop_indices(PREFIX)
            # This warms the server up too.
            with redirect_stdout(io.StringIO()):
                requests[jobs] = recorded_requests(jobledger, history)
        for _ in range(TURNS):
            for jobs, history in files.items():
                clients = {
                    "adstash": (adstash.push, history, server, f"{PREFIX}-jobs-adstash", folder),
                    "ingest": (jobledger, "ingest", history),
                    "bodies": (post, server, requests[jobs]),
                }
                for name, client in clients.items():
                    turns.setdefault((name, jobs), []).append(timed(server, jobs, *client))

    def per_job(name, which):
        whole, start = (min(seconds[which] for seconds in turns[name, jobs]) for jobs in (JOBS, FEW))
        return (whole - start) / (JOBS - FEW) * 1e6

    cpu, wall = ({name: per_job(name, which) for name in clients} for which in (0, 1))
    print(f"{JOBS:,} jobs, client CPU per job: ingest {cpu['ingest']:.0f} µs, adstash {cpu['adstash']:.0f} µs")
    print("wall time per job:", ", ".join(f"{name} {time:.0f} µs" for name, time in wall.items()))
    report("CPU against adstash", cpu["ingest"] / cpu["adstash"], " times")
    report("wall time against ready-made bodies", wall["ingest"] / wall["bodies"], " times")


if __name__ == "__main__":
    main()
