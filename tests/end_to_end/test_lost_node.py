"""A real cluster loses each of its two data nodes in turn, while jobs come and commands read."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.servers.machine import wait_for

JOBS_PER_STEP = 20


def test_losing_either_node_stops_nothing(jobledger, search_cluster, log, kafka, prefix):
    nodes = search_cluster.data_nodes
    jobledger.configure(
        state_dir=jobledger.folder / "state",
        kafka={"bootstrap_servers": kafka.address, "prefix": prefix},
        elasticsearch={"url": [node.url for node in nodes], "prefix": prefix, "shards": 2},
        schedd={"queue_log": log.path},
    )
    jobledger("setup", "topics")
    services = [jobledger.start("produce", "schedd"), jobledger.start("consume")]
    jobs = []

    def run_jobs():
        for _ in range(JOBS_PER_STEP):
            jobs.append(f"{len(jobs) + 1}.0")
            log.run_through(len(jobs))

    def finished():
        """A command that fails even once fails the test."""
        return [job for job in jobledger.export("jobs") if job["state"] == "finished"]

    def is_replicated():
        health = search_cluster.voter.ask("GET", "/_cluster/health")
        return health["status"] == "green" and health["active_shards"] == 2 * health["active_primary_shards"]

    run_jobs()
    assert json.loads(jobledger("wait", jobs[-1], "--json").stdout)["outcome"] == "succeeded"
    for node in nodes:
        wait_for(is_replicated, "a replica of every shard", 600)
        with ThreadPoolExecutor() as threads:
            killing = threads.submit(node.kill)
            run_jobs()
            while not killing.done():
                finished()
            killing.result()
        run_jobs()
        services[1].wait_until(lambda: len(finished()) == len(jobs), "every job")
        # The first time, this also makes the indices of another month.
        log.submit(9999, at=90 * 86_400)
        services[1].wait_until(lambda: len(jobledger.export("jobs")) == len(jobs) + 1, "the job of another month")
        if node is nodes[0]:
            node.start()
    assert f"Using Elasticsearch at {nodes[1].url}, in place of {nodes[0].url}" in services[1].log
    for service in services:
        service.stop()
    nodes[0].ask("POST", f"/{prefix}-*/_refresh")
    assert (jobledger.export("jobs"), jobledger.export("runs")) == log.records()
