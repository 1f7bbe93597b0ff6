"""Each made-up trap, through the command."""

import json

import pytest

from tests.support import captures


def look_up(document, dotted):
    head, _, rest = dotted.partition(".")
    return (document[head] or {}).get(rest) if rest else document[head]


def fields_like(wanted, document):
    return {name: look_up(document, name) for name in wanted}


@pytest.mark.parametrize("folder", sorted((captures.DATA / "faults").iterdir()), ids=lambda folder: folder.name)
def test_it_gives_its_stated_result(jobledger, folder):
    expected = json.loads((folder / "expected.json").read_bytes())
    jobledger("ingest", *(folder / name for name in expected["ingest"]))
    jobs = {job["id"]: job for job in jobledger.export("jobs")}
    assert jobs.keys() == expected["jobs"].keys()
    for job_id, wanted in expected["jobs"].items():
        assert fields_like(wanted, jobs[job_id]) == wanted
    assert all(jobs[job_id]["flags"] for job_id in expected.get("flagged", ()))
    assert not [word for word in expected.get("absent", ()) if word in json.dumps(jobs)]
    for job_id, wanted in expected.get("runs", {}).items():
        runs = sorted((run for run in jobledger.export("runs") if run["job"] == job_id), key=lambda run: run["number"])
        assert [fields_like(*pair) for pair in zip(wanted, runs, strict=True)] == wanted
    if report := expected.get("report"):
        rows = json.loads(jobledger("report", *report["args"], "--format", "json").stdout)["rows"]
        found = [fields_like(report["rows"][0], row) for row in rows]
        key = report["args"][-1]
        assert sorted(found, key=lambda row: row[key]) == sorted(report["rows"], key=lambda row: row[key])
