"""The bytes that a job takes in the search server's indices, beside an earlier commit and condor_adstash.

    .venv/bin/python -m benchmarks.index_bytes [--jobs 20000] [--server elasticsearch8]

Each reads the same generated history, in which every job has its own owner, files, machine and usage. Each index is
then merged into one segment. Our figures are the sum of jobs and runs, without replicas.
"""

import argparse
from functools import partial

from benchmarks import load, releases
from benchmarks.measuring import report
from benchmarks.rig import Rig, confirm
from tests.servers import adstash, search

SERVERS = {
    "elasticsearch8": partial(search.elasticsearch, "8.19.20"),
    "elasticsearch9": partial(search.elasticsearch, "9.5.2"),
    "opensearch": partial(search.opensearch, "3.5.0"),
}


def merged_bytes(server, prefix, jobs):
    indices = f"{prefix}-jobs-*,{prefix}-runs-*"
    for step in ("_refresh", "_forcemerge?max_num_segments=1", "_refresh", "_flush"):
        server.ask("POST", f"/{indices}/{step}")
    if (stored := server.count(f"{prefix}-jobs-*")) != jobs:
        confirm(f"{prefix} has {stored:,} of {jobs:,} jobs", is_so=False)
    # Of the segment itself, because the files that it has replaced may not be deleted yet.
    shards = [
        copies[0]
        for each in server.ask("GET", f"/{indices}/_segments")["indices"].values()
        for copies in each["shards"].values()
    ]
    return sum(segment["size_in_bytes"] for shard in shards for segment in shard["segments"].values())


def measure(rig, server, jobs):
    commands = releases.both(rig)
    folder = commands["now"].folder
    load.write_history(history := folder / "history", jobs)
    for name, jobledger in commands.items():
        jobledger.configure(elasticsearch={"url": server.url, "prefix": name})
        jobledger("ingest", history)
    adstash.create_index(server, "adstash-jobs-all")
    adstash.push(history, server, "adstash-jobs-all", folder)
    sizes = {name: merged_bytes(server, name, jobs) / jobs for name in (*commands, "adstash")}
    print(f"{jobs:,} jobs, bytes a job:", ", ".join(f"{name} {size:,.0f}" for name, size in sizes.items()))
    for other in (releases.EARLIER, "adstash"):
        report(f"against {other}", 100 * sizes["now"] / sizes[other], "%")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--server", choices=SERVERS, default="elasticsearch8")
    options = parser.parse_args()
    with Rig() as rig:
        measure(rig, rig.own(SERVERS[options.server]()), options.jobs)


if __name__ == "__main__":
    main()
