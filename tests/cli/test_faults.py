"""Each made-up trap, through the command."""

import json

import pytest

from tests.support import captures


def look_up(document, dotted):
    head, _, rest = dotted.partition(".")
    return (document[head] or {}).get(rest) if rest else document[head]


@pytest.mark.parametrize("folder", sorted((captures.DATA / "faults").iterdir()), ids=lambda folder: folder.name)
def test_it_gives_its_stated_result(jobledger, folder):
    expected = json.loads((folder / "expected.json").read_bytes())
    jobledger("ingest", *(folder / name for name in expected["ingest"]))
    jobs = {job["id"]: job for job in jobledger.export("jobs")}
    assert jobs.keys() == expected["jobs"].keys()
    for job_id, wanted in expected["jobs"].items():
        assert {name: look_up(jobs[job_id], name) for name in wanted} == wanted
    assert all(jobs[job_id]["flags"] for job_id in expected.get("flagged", ()))
    assert not [word for word in expected.get("absent", ()) if word in json.dumps(jobs)]
