"""The events and records of every capture and fault case, as they were when someone last agreed with them.

`make frozen` writes them again. Do that only for a change that is meant to alter what is charged or sent.
"""

import json
import lzma

import msgspec

from jobledger_schemas.events import Gap
from tests.support.captures import CAPTURES, DATA, NAMES, epoch_history, history, queue_log
from tests.support.folding import records_of
from tests.support.ingesting import read_events

FOLDER = DATA / "frozen"


def _captures():
    for name in NAMES:
        yield f"{name}-queue-log", [queue_log(name)]
        yield f"{name}-history", history(name)
        yield f"{name}-epochs", [epoch_history(name)]
        yield f"{name}-all", [CAPTURES / name]


def _faults():
    for folder in sorted((DATA / "faults").iterdir()):
        yield folder.name, [folder / name for name in json.loads((folder / "expected.json").read_bytes())["ingest"]]


def _each(*patterns):
    return {str(path.relative_to(DATA)): [path] for pattern in patterns for path in sorted(DATA.glob(pattern))}


# For each file in FOLDER, its cases, and the paths that each case ingests.
GROUPS = {
    "captures": dict(_captures()) | _each("queries/*"),
    "faults": dict(_faults()) | _each("awkward/*"),
    "htcondor-25": _each(*(f"htcondor-25/{name}" for name in ("job_queue.log", "*history", "event.log", "made-up/*"))),
    "event-logs": _each("eventlogs/*", "eventlogs_routing/*"),
    "dags": _each("dag_files/*/my.dag", "dag_files/rescue/*/my.dag", "htcondor-25/dag_rescued/my.dag"),
    "openpbs": _each("openpbs/accounting", "openpbs/id-wrap/accounting", "released_openpbs/spool"),
}


def results_of(paths):
    events, _ = read_events(*paths)
    jobs, runs = records_of(events)
    encoded = msgspec.json.encode({"events": list(map(_timeless, events)), "jobs": jobs, "runs": runs})
    # The same wherever the project is checked out.
    return json.loads(encoded.replace(bytes(DATA.resolve()), b"DATA"))


def _timeless(event):
    """Without what comes from the clock, or from the time at which a file was last changed."""
    fields = {"class": type(event).__name__} | msgspec.structs.asdict(event)
    return fields | {"end_time" if isinstance(event, Gap) else "read_time": None}


def frozen_results(group):
    return json.loads(lzma.decompress((FOLDER / f"{group}.json.xz").read_bytes()))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for group, cases in GROUPS.items():
        results = {name: results_of(paths) for name, paths in cases.items()}
        (FOLDER / f"{group}.json.xz").write_bytes(lzma.compress(json.dumps(results).encode()))
