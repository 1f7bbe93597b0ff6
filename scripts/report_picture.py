"""Remakes docs/guides/report.png from a month of made-up jobs. Run `.venv/bin/python -m scripts.report_picture`."""

import random
import tempfile
from pathlib import Path

from tests.servers.browser import chromium
from tests.support.command import Jobledger
from tests.support.queue_logs import QueueLog, text

PICTURE = Path(__file__).parent.parent / "docs/guides/report.png"
_HOUR, _DAY = 3600, 86_400
# A made-up log counts from 10:00 on 2 March 2026.
_MONTH_START = -_DAY - 10 * _HOUR
# The share of the jobs that each group submits, and the cores and GPUs of one.
_GROUPS = {
    "physics": (30, 32, 0),
    "genomics": (25, 16, 0),
    "climate": (7, 64, 0),
    "chemistry": (14, 16, 0),
    "vision": (12, 8, 2),
    "economics": (12, 4, 0),
}


def made_up_month(folder: Path) -> QueueLog:
    dice, log = random.Random(7), QueueLog(folder)
    for cluster in range(1, 2501):
        (group,) = dice.choices(list(_GROUPS), [share for share, _, _ in _GROUPS.values()])
        _, cores, gpus = _GROUPS[group]
        start, wall = _MONTH_START + dice.randrange(-_DAY, 31 * _DAY), dice.randrange(_HOUR, 30 * _HOUR)
        request = {"AcctGroup": text(group), "RequestCpus": cores, "RequestGpus": gpus, "RequestMemory": 2048 * cores}
        job = log.submit(cluster, at=start - dice.randrange(2 * _HOUR), owner=f"{group}{dice.randrange(3)}", **request)
        host = f"node{dice.randrange(40):02}"
        log.start(job, start, host)
        if dice.random() < 0.1:
            log.evict(job, start + wall // 3)
            log.start(job, start := start + wall // 2, host)
        log.use_cpu(job, round(wall * cores * dice.uniform(0.5, 1)))
        log.set(job, ResidentSetSize_RAW=round(2**21 * cores * dice.uniform(0.1, 0.9)))
        log.complete(job, start + wall, code=int(dice.random() < 0.05))
    return log


def draw(folder: Path) -> None:
    jobledger = Jobledger(folder)
    prices = [{"core_hour": 0.01, "gpu_hour": 0.4}]
    jobledger.configure(policy={"currency": "EUR", "prices": prices, "scores": [{"per_core": 14.5}]})
    jobledger("ingest", made_up_month(folder / "spool").path)
    report = jobledger("report", "--by", "day,group", "--from", "2026-03", "--to", "2026-04", "--format", "html")
    (page := folder / "report.html").write_text(report.stdout)
    chromium(page, "--window-size=1100,1060", f"--screenshot={PICTURE}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        draw(Path(scratch))
