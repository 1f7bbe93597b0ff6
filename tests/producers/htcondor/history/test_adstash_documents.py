"""Dumps of condor_adstash's indices. The real adstash and elasticdump made `dags.json.gz` from the capture `dags`."""

import gzip
import json

import pytest

from tests.support import captures
from tests.support.folding import history_events, records_of
from tests.support.ingesting import ingested, read_events

DUMP = captures.DATA / "adstash/dags.json.gz"
HITS = [json.loads(line) for line in gzip.decompress(DUMP.read_bytes()).splitlines()]
NODE = next(
    hit["_source"] for hit in HITS if hit["_source"]["RemoteWallClockTime"] and hit["_source"]["JobUniverse"] == 5
)
HISTORY = history_events(*captures.history("dags"))


@pytest.fixture
def dump(tmp_path):
    def write(*documents):
        (tmp_path / "dump").write_text("".join(json.dumps({"_source": each}) + "\n" for each in documents))
        return tmp_path / "dump"

    return write


def job_of(path):
    jobs, is_whole = ingested(path)
    assert is_whole
    (job,) = jobs.values()
    return job


def cut(text):
    """As adstash cuts a text whose first 253 characters end so."""
    return text.rjust(253, "x") + "..."


@pytest.mark.parametrize(
    "text",
    [None, json.dumps(HITS, indent=2), "\n".join(json.dumps(hit["_source"]) for hit in HITS)],
    ids=["as written", "an array", "sources only"],
)
def test_a_dump_gives_the_records_of_history(tmp_path, text):
    (tmp_path / "dump").write_text(text or "")
    events, is_whole = read_events(tmp_path / "dump" if text else DUMP)
    (jobs, runs), (wanted_jobs, wanted_runs) = records_of(events), records_of(HISTORY)
    assert (is_whole, runs) == (True, wanted_runs)
    assert [job | {"ad": None} for job in jobs] == [job | {"ad": None} for job in wanted_jobs]
    assert not [name for job in jobs for name in job["ad"] if name[0] == "*" or name in ("RecordTime", "Arguments")]
    # History was read first, and still wins.
    assert records_of([*HISTORY, *events]) == (wanted_jobs, wanted_runs)


@pytest.mark.parametrize(
    ("fields", "attributes"),
    [
        ({"numholds": "2", "score": "0.25", "go": "True"}, {"NumHolds": 2, "score": 0.25, "go": True}),
        (
            {"tag": "007", "version": "1.10", "JobBatchName": "7"},
            {"tag": "007", "version": "1.10", "JobBatchName": "7"},
        ),
        ({"routedtojobid": "22.0"}, {"routedtojobid": "22.0"}),
        ({"a_EXPR": "2", "b_EXPR": "TARGET.Memory > 1"}, {"a": None, "b": "/Expr(TARGET.Memory > 1)/"}),
        ({"RequestTag_STRING": "x"}, {"RequestTag": "x"}),
        ({"ints": "[1, 'a']", "shape": "\n    [\n        x = 42\n    ]"}, {"ints": [1, "a"], "shape": {"x": 42}}),
        ({"NumHoldsByReason.JobPolicy": 2}, {"NumHoldsByReason": {"JobPolicy": 2}}),
    ],
)
def test_values_get_their_names_and_types_back(dump, fields, attributes):
    ad = job_of(dump(NODE | fields))["ad"]
    assert {name: ad[name] for name in attributes} == attributes


@pytest.mark.parametrize(
    "fields",
    [
        {"Args": "CANARY", "Arguments_EXPR": 'strcat("CANARY", X)', "x509UserProxySubject": "CANARY"},
        {"TransferInput": cut(" https://me:CANARY")},
        {"copy": "API_TOKEN=CANARY LANG=C"},
        {"inner": '\n    [\n        Environment = "CANARY"\n    ]'},
        {"inner": '\n    [\n        Environment = "CANARY"; a = "'.ljust(253, "x") + "..."},
        {"inner": '[1, [ Environment = "CANARY" ]]'},
    ],
)
def test_no_secret_gets_past_the_rules_by_being_cut_or_printed(dump, fields):
    assert "CANARY" not in json.dumps(job_of(dump(NODE | fields)))


def test_a_parallel_job_whose_hosts_are_cut_pays_for_all_its_nodes(dump):
    job = job_of(dump(NODE | {"JobUniverse": 11, "OrigMaxHosts": 40, "AllRemoteHosts": cut("@a,slot1@b,slo")}))
    assert (job["cores"], "cores_estimated" in job["flags"]) == (40, True)


def test_an_epoch_document_is_a_run_and_its_job_counts_once(dump):
    epoch = NODE | {"JobStatus": 2, "EpochwriteDate": NODE["RecordTime"]}
    epoch["metadata"] = {"condor_adstash_source": "schedd_job_epoch_history"}
    assert "wall_estimated" in job_of(dump(epoch))["flags"]
    assert job_of(dump(epoch, NODE)) == job_of(dump(NODE, epoch)) == job_of(dump(NODE))


def test_any_number_of_other_documents_are_passed_over(dump, caplog):
    transfer = {"RecordTime": 1, "ClusterId": 1, "metadata": {"condor_adstash_source": "schedd_transfer_epoch_history"}}
    assert job_of(dump(*[transfer] * 1001, NODE))["id"] == NODE["GlobalJobId"]
    assert "Passed over 1,001 documents of file transfers" in caplog.text


def test_an_owner_cannot_hide_a_job_by_the_fields_of_adstash(dump, tmp_path):
    startd = {"condor_adstash_source": "startd_history"}
    merged = NODE | {"metadata": startd | {"condor_history_source": "schedd"}, "EpochwriteDate": 1}
    printed = {name: value for name, value in NODE.items() if name[0] != "*"}
    (tmp_path / "printed").write_text(json.dumps(printed | {"Environment": "", "metadata": startd, "_source": {}}))
    assert job_of(dump(merged))["wall_seconds"] == job_of(tmp_path / "printed")["wall_seconds"] > 0
