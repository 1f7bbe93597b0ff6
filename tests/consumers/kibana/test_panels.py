"""Each panel on real Elasticsearch and OpenSearch, against numbers that are worked out here without it."""

import json
import re
from collections import Counter, defaultdict
from math import ceil, floor
from statistics import fmean

import pytest

from tests.support.captures import expected_jobs
from tests.support.kibana import CAPTURED_POOLS, OTHERS, scripts_of, source_of
from tests.support.queue_logs import SCHEDD, T0, iso, job_id

_KIBANA_TYPES = {"keyword": "string", "long": "number", "double": "number", "date": "date", "boolean": "boolean"}
_TAKES = {
    "sum": {"long", "double"},
    "avg": {"long", "double"},
    "max": {"long", "double", "date"},
    "percentiles": {"double"},
    "range": {"long", "double"},
    "cardinality": {"keyword"},
    "terms": {"keyword", "long"},
    "date_histogram": {"date"},
}
_CAPTURED = f'system:htcondor AND NOT scheduler:"{SCHEDD}"'
_ONE_JOB = f'id:"{job_id("2.0")}" OR job:"{job_id("2.0")}"'


def mapped(site, indices):
    fields = site.server.ask("GET", f"/{indices}/_field_caps?fields=*")["fields"]
    kinds = {name: kind for name, caps in fields.items() for kind in caps if caps[kind]["aggregatable"]}
    return {name: kind for name, kind in kinds.items() if not name.startswith("_") and name != "alias"}


def fields_in(query):
    return set(re.findall(r"([\w.@]+):", re.sub(r'"[^"]*"', "", query)))


def test_every_field_is_in_the_real_mappings_with_a_type_that_suits_its_use(site):
    types_in = {}
    for view in (each["attributes"] for each in site.objects.of_type("index-pattern")):
        types = types_in[view["title"]] = mapped(site, view["title"])
        listed = {field["name"]: field["type"] for field in json.loads(view["fields"]) if field["name"] != "_source"}
        for name, script in scripts_of(view).items():
            assert name not in types
            assert set(re.findall(r"'(.+?)'", script["source"])) <= types.keys()
            types[name] = "double" if listed[name] == "number" else "keyword"
        assert listed == {name: _KIBANA_TYPES[kind] for name, kind in types.items()}
        assert json.loads(view["fieldFormatMap"]).keys() <= types.keys()
    for title, panel in site.panels.items():
        types = types_in[panel.view["title"]]
        named = {*panel.attributes.get("columns", ()), *(field for field, _ in panel.attributes.get("sort", ()))}
        assert named <= types.keys(), title
        # Lucene's syntax knows no scripted field.
        assert fields_in(panel.source["query"]["query"]) <= types.keys() - panel.scripts.keys(), title
        if panel.dashboard and (search_bar := source_of(panel.dashboard)["query"]["query"]):
            assert fields_in(search_bar) & types.keys(), title
        for agg in (agg for agg in panel.aggs if agg["type"] != "count"):
            kind = types.get(agg["params"]["field"])
            assert kind in _TAKES[agg["type"]], title
            assert kind == "keyword" or not agg["params"].get("missingBucket"), title


def value(record, name):
    return (record["dag"] or {}).get(name[4:]) if name.startswith("dag.") else record[name]


def having(records, name, wanted=lambda _: True):
    return [each for each in records if value(each, name) not in (None, []) and wanted(value(each, name))]


def over(combine, name, per=1):
    return lambda records: combine([each[name] for each in having(records, name)]) / per


def percentile(percent, name, per):
    """Servers only estimate it, so anything within 4 percentiles will do."""

    def measure(records):
        values = sorted(each[name] / per for each in records)
        step = (len(values) - 1) / 100
        low, high = values[floor((percent - 4) * step)], values[ceil((percent + 4) * step)]
        return pytest.approx((low + high) / 2, abs=(high - low) / 2 + 1e-9)

    return measure


def top(name, size=25, missing="(none)"):
    def split(records, weigh):
        groups = defaultdict(list)
        for record in records:
            key = value(record, name)
            for each in key if isinstance(key, list) else [missing if key is None else key]:
                groups[each].append(record)
        ranked = sorted(groups, key=lambda key: (-weigh(groups[key]), key))
        rest = [record for key in ranked[size:] for record in groups[key]]
        return {key: groups[key] for key in ranked[:size]} | ({OTHERS: rest} if rest else {})

    return split


def grouped(key_of):
    return lambda records, _: {key: [r for r in records if key_of(r) == key] for key in map(key_of, records)}


def quarters(name):
    return grouped(lambda record: min(record[name] // 0.25, 3) * 0.25)


def table(records, measures, *splits):
    if not splits:
        return {(): [measure(records) for measure in measures]}
    groups = splits[0](records, measures[0]).items()
    return {(name, *key): row for name, group in groups for key, row in table(group, measures, *splits[1:]).items()}


def nearly(figure):
    return pytest.approx(figure, rel=1e-12) if isinstance(figure, float) else figure


def ids(records, by="@timestamp", *, descending=True):
    in_order_of_id = sorted(records, key=lambda record: record["id"])
    return [record["id"] for record in sorted(in_order_of_id, key=lambda record: record[by], reverse=descending)]


def worked_out(site):
    """What each panel should show from T0 on, by its title."""
    managers = {name for name, job in expected_jobs(*CAPTURED_POOLS).items() if "dag" in job}
    in_range = [job for job in site.jobs if job["@timestamp"] >= iso(0)]
    jobs, dags = [job for job in in_range if job["id"] not in managers], having(in_range, "id", managers.__contains__)
    runs = [run for run in site.runs if run["@timestamp"] >= iso(0) and run["job"] not in managers]
    finished, queue = having(jobs, "outcome"), [job for job in site.jobs if job["end_time"] is None]
    bad, nodes = having(finished, "outcome", "succeeded".__ne__), having(jobs, "dag.node")
    wasteful, timed = having(runs, "waste"), having(having(runs, "cpu_seconds"), "core_seconds", bool)
    broken = [run for run in wasteful if run["waste"] == "failed" or run["ended"] in ("lost", "not_started")]
    short = having(having(broken, "host"), "wall_seconds", lambda seconds: seconds < 300)
    ended = [run for run in runs if run["ended"]]
    sized = having(having(ended, "memory_peak_bytes"), "memory_requested_bytes")
    oversized = [run for run in sized if run["memory_peak_bytes"] * 4 < run["memory_requested_bytes"]]
    core, cpu, gpu, hs23, wasted = (
        over(sum, f"{name}_seconds", 3600) for name in ("core", "cpu", "gpu", "hs23", "wasted_core")
    )
    run_count, day, owner = over(sum, "run_count"), grouped(lambda record: record["@timestamp"][:10]), top("owner")
    usage = [core, cpu, gpu, hs23, over(sum, "cost"), run_count]
    waits = [len, *(percentile(percent, "queue_wait_seconds", 60) for percent in (50, 95))]
    waits += [over(combine, "queue_wait_seconds", 60) for combine in (fmean, max)]
    first, second = ((job_id("2.0"), f"2026-03-02T10:{minute}") for minute in (17, 18))
    memory = [
        over(fmean, "memory_requested_bytes"),
        over(max, "memory_peak_bytes"),
        over(max, "memory_suggested_bytes"),
    ]
    return {
        "Jobs now": {("idle",): [2], ("held",): [1], ("running",): [2]},
        "In use now": {(): [9, 2]},
        "In use now by group": {("group01",): [8, 2], ("(none)",): [1, 0]},
        "Totals of the period": table(runs, [core, wasted, run_count]),
        "How full the pool was": {("cm", iso(0)[:10]): [150, 40, 60], ("other", iso(0)[:10]): [10, 5, 5]},
        "Cores wanted by idle jobs": {("cm", iso(0)[:10]): [12, 16]},
        "Last heartbeats, the oldest first": {
            ("silent.example.org", "queue_log"): [1000 * (T0 - 400 * 86_400)],
            (SCHEDD, "queue_log"): [1000 * (T0 + 500)],
        },
        "Queues now": table(queue, [len], top("scheduler"), top("state")),
        "Finished jobs by outcome": table(finished, [len], day, top("outcome")),
        "Core hours by scheduler": table(runs, [core], day, top("scheduler")),
        "Wait until the first start": table(having(jobs, "queue_wait_seconds"), waits, top("group")),
        "Flagged jobs": table(jobs, [len], top("flags")),
        "Gaps in the record": ["recent"],
        "Usage in all": table(runs, usage),
        "Core hours by group": table(runs, [core], day, top("group", 10)),
        "Groups": table(runs, usage, top("group")),
        "Owners": table(runs, usage, owner),
        "Projects": table(runs, usage, top("project")),
        "VOs": table(runs, usage, top("vo")),
        "Waste in all": table(runs, [lambda _: core(wasteful), core]),
        "Runs with a known CPU time": table(timed, [cpu, core]),
        "Waste by cause": table(wasteful, [core], day, top("waste")),
        "Waste by owner": table(runs, [wasted, core], owner),
        "Waste by owner and cause": table(wasteful, [core, run_count], owner, top("waste")),
        "Core hours by CPU efficiency": table(timed, [core], quarters("cpu_efficiency")),
        "CPU hours against core hours": table(timed, [core, cpu], owner),
        "Core hours by memory efficiency": table(sized, [core], quarters("memory_efficiency")),
        "Runs that used under a quarter of their memory": table(oversized, [core, *memory], owner),
        "Most wasteful jobs": ids(having(jobs, "wasted_core_seconds", bool), "wasted_core_seconds"),
        "Failures over time": table(bad, [len], day, top("failure_class")),
        "Failures by owner": table(bad, [len, wasted], owner),
        "Failures by owner and class": table(bad, [len, wasted], owner, top("failure_class")),
        "Exit codes": table(having(bad, "exit_code"), [len], top("exit_code")),
        "Hosts where runs failed in under 5 minutes": table(
            short, [len, over(lambda owners: len(set(owners)), "owner")], top("host")
        ),
        "Jobs that were held": table(jobs, [len], top("hold_classes")),
        "Jobs held now": [job_id("43.0", -9 * 3600)],
        "Jobs that did not succeed": ids(bad),
        "All jobs": [job_id("2.0")],
        "All runs": ids(having(runs, "job", job_id("2.0").__eq__)),
        "CPU": {first: [1], second: [5]},
        "Memory": {first: [1800], second: [1796]},
        "Input and output of the run so far": {first: [20, 2], second: [60, 6]},
        "GPU": {first: [0.5], second: [0.5]},
        "DAGs and sub-DAGs by result": table(dags, [len], top("dag.result")),
        "Node jobs by outcome": table(nodes, [len], top("outcome")),
        "DAGMan jobs": ids(dags),
        "Usage by DAG": table(nodes, [core, cpu, wasted, len], top("dag.root"), top("name")),
        "Node jobs": ids(nodes),
        "Running jobs": [job_id("44.0", 70)],
        "Idle jobs, the oldest first": [job_id("42.0", 60)],
    }


def test_every_panel_shows_the_right_numbers(site):
    check_every_panel(site)


def test_every_panel_shows_the_right_numbers_where_the_server_runs_the_scripts(site_with_scripts):
    check_every_panel(site_with_scripts)


def check_every_panel(site):
    expected = worked_out(site)
    assert expected.keys() == site.panels.keys()
    for title, wanted in expected.items():
        dashboard = site.panels[title].dashboard
        shown = site.shown(title, _ONE_JOB if dashboard and dashboard["id"].endswith("one_job") else "")
        assert wanted, f"the data leaves {title} empty, which would prove nothing"
        if isinstance(wanted, dict):
            wanted = {key: list(map(nearly, row)) for key, row in wanted.items()}
        assert shown == wanted, title
    assert (OTHERS,) in expected["Owners"]
    assert len(expected["Core hours by memory efficiency"]) == len(expected["Core hours by CPU efficiency"]) == 4


def test_the_panels_agree_with_what_the_captured_jobs_were_meant_to_do(site):
    def summed(title, column=0):
        totals = Counter()
        for key, row in site.shown(title, _CAPTURED).items():
            totals[key[-1]] += row[column]
        return totals

    jobs = [job for job in expected_jobs(*CAPTURED_POOLS).values() if "dag" not in job]
    assert summed("Finished jobs by outcome") == Counter(
        "removed" if not job["completed"] else "failed" if job["exit_code"] or job["exit_signal"] else "succeeded"
        for job in jobs
    )
    assert summed("Owners", -1) == Counter(job["owner"] for job in jobs for _ in job["runs"])
    assert summed("Exit codes") == Counter(job["exit_code"] for job in jobs if job["completed"] and job["exit_code"])
    assert summed("DAGs and sub-DAGs by result") == Counter(
        job["dag"]["result"].replace("success", "succeeded")
        for job in expected_jobs(*CAPTURED_POOLS).values()
        if "dag" in job
    )


def test_a_run_counts_wholly_at_its_end(site):
    # Three cores for 102 s, evicted; then for 3,026 s with 194 s of CPU, to fail at T0 + 4,026.
    assert site.shown("Runs with a known CPU time", "owner:user02") == {(): [194 / 3600, 3 * (102 + 3026) / 3600]}
    assert site.shown("Waste by owner", "owner:user02", since=iso(4026)) == {("user02",): [3 * 3026 / 3600] * 2}
    assert site.shown("Waste by owner", "owner:user02", since=iso(4027)) == {}


def test_scripted_fields_in_a_list_of_jobs_keep_unknown_values_unknown_and_name_the_top_dag(site_with_scripts):
    site = site_with_scripts
    scripts = site.panels["All jobs"].scripts
    # As an index of an older format, which lacks fields.
    site.server.ask("PUT", f"/{site.prefix}-jobs-2001.01/_doc/old?refresh=true", {"run_count": 0})
    asked = {name: {"script": script} for name, script in scripts.items()}
    hits = site.server.search(f"{site.prefix}-jobs-*", script_fields=asked)["hits"]["hits"]
    site.server.ask("DELETE", f"/{site.prefix}-jobs-2001.01")
    shown = {hit["_id"]: {name: hit.get("fields", {}).get(name, [None])[0] for name in scripts} for hit in hits}
    assert shown["old"] == dict.fromkeys(scripts)
    assert shown[job_id("2.0")]["core_hours"] == 3 * (102 + 3026) / 3600
    assert shown[job_id("42.0", 60)]["queue_wait_minutes"] is None
    managers = {name for name, job in expected_jobs(*CAPTURED_POOLS).items() if "dag" in job}
    for job in site.jobs:
        assert shown[job["id"]]["top_dag"] == (value(job, "dag.root") or (job["id"] if job["id"] in managers else None))


def test_one_job_opens_with_the_newest_jobs_and_the_samples_of_the_job_sampled_last(site):
    search_bar = source_of(site.panels["CPU"].dashboard)["query"]["query"]
    assert len(site.shown("All jobs", search_bar, since="1970")) == len(site.jobs)
    assert len(site.shown("All runs", search_bar, since="1970")) == len(site.runs)
    assert site.shown("CPU", search_bar) == {}
    that_day = search_bar.replace("now", "2026-03-03||")
    assert {job for job, _ in site.shown("CPU", that_day)} == {job_id("2.0")}


def test_discover_gets_a_jobs_own_attributes(site):
    # Discover asks like this, but only in a data view that has no source filter.
    assert "sourceFilters" not in site.panels["All jobs"].view
    asked = {"fields": [{"field": "*", "include_unmapped": True}], "query": {"ids": {"values": [job_id("2.0")]}}}
    (hit,) = site.server.search(f"{site.prefix}-jobs-*", _source=False, **asked)["hits"]["hits"]
    assert hit["fields"]["ad.PortalId"] == ["p"]


def test_openpbs_jobs_are_in_the_same_panels(site):
    runs = having(site.runs, "system", "openpbs".__eq__)
    by_owner = site.shown("Owners", "system:openpbs")
    assert {owner: row[-1] for (owner,), row in by_owner.items()} == Counter(run["owner"] for run in runs)
    outcomes = {key[-1] for key in site.shown("Finished jobs by outcome", "system:openpbs")}
    assert outcomes == {"succeeded", "failed", "killed", "removed", "lost"}
