"""Fills demo.db in this folder afresh, prints a report, and says what to try next."""

import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from examples.demo.pool import DAYS, MEMORY_HOG, Pool
from examples.demo.queue_log import queue_log
from examples.demo.readings import readings
from examples.demo.samples import samples
from jobledger.settings.loading import read_settings
from jobledger.settings.sections import Settings
from jobledger_consumers.indexer.store_sink import StoreSink
from jobledger_consumers.stores.sqlite.store import SqliteStore

_CAPTURE = Path(__file__).parents[1] / "capture"
_DATABASE, _SETTINGS = Path("demo.db"), Path("demo.toml")
# Every command names both, so that none falls back on the settings or the store of a real site.
_OPTIONS = ("--db", str(_DATABASE), "--config", str(_SETTINGS))
_POLICY = """\
# Written by `make demo`.
[policy]
currency = "EUR"
prices = [{{ core_hour = 0.02, gpu_hour = 0.9 }}]
groups = [{{ field = "owner", matches = "alice|bob", value = "testing" }}]
budgets = [
    {{ group = "alchemy", core_hours = 50_000, since = {since}, until = {until} }},
    {{ group = "dragonology", cost = 1800, since = {since}, until = {until} }},
]
"""


def main() -> None:
    now = int(time.time())
    today, month = datetime.fromtimestamp(now, UTC).date(), timedelta(DAYS)
    for suffix in ("", "-wal", "-shm"):
        Path(f"{_DATABASE}{suffix}").unlink(missing_ok=True)
    _SETTINGS.write_text(_POLICY.format(since=today - month, until=today + month))

    pool = Pool(now)
    jobs = sum(len(cluster.jobs) for cluster in pool.clusters)
    print(f"Reading a real schedd's log, and {DAYS} days of a made-up pool with {jobs:,} jobs.\n", flush=True)
    with TemporaryDirectory() as folder:
        Path(folder, "job_queue.log").write_text(queue_log(pool, now))
        _jobledger("ingest", str(_CAPTURE), folder)
    _store_measurements(pool, now)

    print(_jobledger("report", "--by", "group"))
    print("Try these:")
    for command, purpose in (
        (f"jobs --owner {MEMORY_HOG.owner} --from 2d", "Why are these jobs not running?"),
        (f"show {pool.failed_dag.number}.0", "Which node of this DAG failed?"),
        ("serve", "See it all in a browser."),
    ):
        print(f"\n  # {purpose}\n  .venv/bin/jobledger {command} {' '.join(_OPTIONS)}")


def _jobledger(*arguments: str) -> str:
    """Runs a command and returns its output. If it fails, so does the demo."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JOBLEDGER_")}
    command = [sys.executable, "-m", "jobledger", *arguments, *_OPTIONS]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return result.stdout


def _store_measurements(pool: Pool, now: int) -> None:
    """Samples and readings come in no file, so they go to the sink that `jobledger run` gives its sources."""
    policy = read_settings(Settings, _SETTINGS, {}).site_policy()
    with closing(SqliteStore(_DATABASE, policy, writable=True)) as store, closing(StoreSink(store)) as sink:
        sink.send([*samples(pool, now), *readings(pool, now)])
        while sink.acknowledged < sink.sent:
            sink.poll(0.1)
            if sink.problem:
                sys.exit(str(sink.problem))


if __name__ == "__main__":
    main()
