"""Values, expressions and secrets."""

import json

import classad2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobledger_producers.htcondor.classads.ad import JobAd, sendable_ad
from jobledger_producers.htcondor.classads.attributes import AttributeReader
from jobledger_producers.htcondor.classads.names import BOOKKEEPING, IDENTIFIERS
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas import decode, encode
from tests.support.captures import DATA
from tests.support.folding import events_of, fields, history_events, read_all, records_of, source_of
from tests.support.queue_logs import QueueLog, text

KAFKA_LIMIT = 1_000_000


def value_of(raw):
    return AttributeReader(Redactor(AttributeSettings())).read(b"X " + raw).value


def everything_sent(log, **settings):
    source = source_of(log.path, **settings)
    return b"".join(map(encode, read_all(source))) + source.checkpoint()


@pytest.mark.parametrize(
    ("raw", "value"),
    [
        (b"TRUE", True),
        (b"UNDEFINED", None),
        (b"3.000000", 3.0),
        (b"1E-07", 1e-7),
        (b"1e999", "/Expr(1e999)/"),
        (b"9" * 5000, f"/Expr({'9' * 5000})/"),
        (b"error", "/Expr(error)/"),
        (b'"', '/Expr(")/'),
        (rb'"dir\"', "dir\\"),
        (b'"a" ', "a"),
        (b"{ 1,2 }[0]", "/Expr({ 1,2 }[0])/"),
        (b'{ f(1,2), "},", -1 }', ["/Expr(f(1,2))/", "},", -1]),
        (b"[ a = b =?= c; d = [ e = 1 ].e; ]", {"a": "/Expr(b =?= c)/", "d": "/Expr([ e = 1 ].e)/"}),
        (b"[ a = ", "/Expr([ a =)/"),
    ],
    ids=lambda case: repr(case)[:30],
)
def test_values(raw, value):
    assert json.dumps(value_of(raw)) == json.dumps(value)


_TEXT = st.text(st.sampled_from('ab \\"\t,;=[]{}é'), max_size=8).filter(lambda word: not word.endswith("\\"))
_LITERALS = st.recursive(
    st.booleans() | st.integers(-(2**62), 2**62) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "c"]), inner, max_size=3),
)


@given(_LITERALS)
def test_what_htcondor_writes_is_read_back(value):
    written = classad2.ClassAd({"X": value}).printOld().removeprefix("X = ").rstrip("\n")
    assert value_of(written.encode()) == value


@pytest.mark.parametrize(
    ("request_", "cores"),
    [
        ("ifThenElse(WantWholeNode, 32, 1)", 32),
        ("MY.Threads * 2", 6),
        ("max({ Threads, 2 })", 3),
        ('Queue == "a\\b" ? 4 : 1', 4),
        ("quantize(Threads, 8)", 8),
        ("8.0", 8),
        ('"8.0"', 8),
        ("0.5", 1),
        ("undefined", 1),
        ("TARGET.Cpus", None),
        ("RequestCpus + 1", None),
        ("1 / 0", None),
        ("time() % 7", None),
        ("CurrentTime % 7", None),
        ('eval("Threads")', None),
        ("A0", None),
        ("[ a = b + b; b = 2 ].a", None),
        ("(" * 3000 + "1" + ")" * 3000, None),
        ("-" * 7000 + "1", None),
        ("1" + "+1" * 3500, None),
        ("true?" * 1000 + "2" + ":1" * 1000, None),
    ],
    ids=lambda case: str(case)[:30],
)
def test_requests_are_evaluated_within_bounds(log, request_, cores):
    doubling = {f"A{level}": f"A{level + 1} + A{level + 1}" for level in range(30)} | {"A30": 1}
    log.submit(1, RequestCpus=request_, WantWholeNode="true", Threads=3, Queue=text("a\\b"), **doubling)
    assert log.only_job()[0]["cores"] == cores


@pytest.mark.parametrize("name", ["RequestFoo", "RequestMemory", "ProjectName", "AcctGroup", "NumJobStarts"])
@pytest.mark.parametrize(
    "expression",
    [
        "quantize(-9223372036854775806,-1)",
        "(-9223372036854775807 - 1) / -1",
        "(-9223372036854775807 - 1) % -1",
        "9223372036854775807 * 2",
        "pow(9,999999999999)",
        'substr("abc",9223372036854775807,9223372036854775807)',
        "size(S0)",
        'size(split(Commas,","))',
        "Loop",
        "(" * 3000 + "1" + ")" * 3000,
        "1" + " ?: 1" * 400,
        'regexp("(a+)+$","aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab")',
        "floor(1,2,3)",
    ],
    ids=lambda expression: expression[:24],
)
def test_an_unsafe_value_is_left_out_and_flagged_and_the_job_is_counted(log, name, expression):
    doubling = {f"S{level}": f"strcat(S{level + 1},S{level + 1})" for level in range(40)} | {"S40": text("x")}
    log.run_through(1, **{name: expression}, Commas=text("a," * 3000 + "a"), Loop="Loop + 1", **doubling)
    job, _ = log.only_job()
    assert fields(job, "core_seconds", "project", "group") == (100, None, None)
    assert "expression_refused" in job["flags"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"RequestMemory": "TARGET.Memory / 2"},
        {"RequestMemory": 'regexp("^big",TARGET.Name) ? 8 : 1'},
        {"RequestDisk": "time() - QDate", "ProjectName": "CurrentTime"},
        {"RequestDisk": "MAX({ 1024,(TransferInputSizeMB + 1) * 1.25 }) * 1024", "CpusUsage": 'real("NaN")'},
        {"Requirements": 'regexp("a","b")', "Unread": "quantize(-9223372036854775806,-1)"},
    ],
    ids=lambda attributes: next(iter(attributes.values()))[:24],
)
def test_what_needs_a_machine_or_the_clock_or_is_not_read_is_not_flagged(log, attributes):
    log.run_through(1, **attributes)
    assert log.only_job()[0]["flags"] == []


def ad_of(**attributes):
    read = AttributeReader(Redactor(AttributeSettings())).read
    return JobAd(1, 0, {name.lower(): read(f"{name} {value}".encode()) for name, value in attributes.items()}, {}, {})


def test_a_refused_label_is_flagged_whatever_was_read_before():
    ad = ad_of(Portal="1 << 70")
    assert sendable_ad(ad, finished=False, labels=["Portal"])[0].expression_refused
    assert ad.value("portal") is None
    assert not sendable_ad(ad, finished=False)[0].expression_refused


def test_made_up_requests_are_evaluated_only_up_to_a_limit_and_after_the_usual_ones():
    sent, _ = sendable_ad(ad_of(**{f"RequestA{n}": "1 + 1" for n in range(99)}, RequestMemory="2 * 3"), finished=True)
    numbers = [value for value in sent.attributes.values() if type(value) is int]
    assert (sent.attributes["RequestMemory"], len(numbers), sent.expression_refused) == (6, 12, True)


def test_the_history_that_crashes_htcondors_evaluator():
    jobs, _ = records_of(history_events(DATA / "awkward/expression-that-crashes.history"))
    assert [(job["flags"], job["ad"].get("RequestFoo")) for job in jobs if job["core_seconds"]] == [
        ([], None),
        (["expression_refused"], "/Expr(quantize(-9223372036854775806,-1))/"),
        ([], None),
    ]


def test_a_run_with_unknown_cores_is_flagged_and_not_charged_by_guess(log):
    log.run_through(1, RequestCpus="TARGET.Cpus")
    assert fields(log.only_job()[0], "wall_seconds", "core_seconds", "flags") == (100, None, ["cores_missing"])


@pytest.mark.parametrize(
    "attributes",
    [
        {"CLAIMID": text("SECRET")},
        {"TransferKey": text("SECRET")},
        {"_CONDOR_PrivX": text("SECRET")},
        {"Environment": text("A=SECRET"), "Copy": "Environment", "JobBatchName": "strcat(Environment)"},
        {"Args": text("SECRET"), "RequestX": "size(Args)", "PortalId": "Args"},
        {"MATCH_EXP_Args": text("SECRET"), "orig_environment": text("SECRET"), "remote_Env": text("SECRET")},
        {"NotifyUser": text("SECRET@example.org"), "x509userproxysubject": text("/CN=SECRET")},
        {"Inner": '[ ClaimId = "SECRET"; more = { [ Environment = "SECRET" ] } ]'},
        {"Renamed": text('<192.0.2.1:9618>#1700000000#4#[Integrity="NO";]SECRET12ab')},
        {
            "TransferInput": text("a,https://example.org/x?token=SECRET,b"),
            "Source": text("https://me:SECRET@example.org"),
        },
        {"TransferOutput": text(f"https://example.org/{'x' * 5000}?token=SECRET")},
        {"Nested": '[ ClaimId = "SECRET" ]', "ProjectName": "Nested.ClaimId"},
        {"JobStatus": 5, "HoldReason": text("Failed to execute '/x' with arguments -p (SECRET): (errno=2: 'No')")},
        {"JobStatus": 5, "HoldReason": text("Failed to execute '/x' with arguments -p SECRET, cut sho")},
    ],
    ids=lambda attributes: list(attributes)[-1],
)
def test_secrets_stay_on_the_host(log, attributes):
    log.submit(1, **attributes)
    log.run_through(2, **attributes)
    assert b"SECRET" not in everything_sent(log, labels=["PortalId", "Environment"])


def test_names_and_values_that_only_look_secret_are_kept(log):
    plain = {"CondaEnv": "prod", "GPU_Capability": "8.6", "Page": "https://example.org/?run=7", "Args2": "x"}
    log.run_through(1, **{name: text(value) for name, value in plain.items()})
    assert plain.items() <= log.only_job()[0]["ad"].items()


def test_a_site_can_keep_arguments_but_never_a_claim(log):
    log.run_through(1, Args=text("-v"), Environment=text("SECRET"), ClaimId=text("SECRET"))
    assert log.only_job(keep=("arguments", "Claim*"))[0]["ad"]["Args"] == "-v"
    assert b"SECRET" not in everything_sent(log, keep=("arguments", "Claim*"))


def test_a_dropped_attribute_is_not_sent_but_still_counts(log):
    log.run_through(1, RequestCpus=4, ProjectName=text("SECRET"), InternalId=text("SECRET"), JobBatchName="InternalId")
    drop = {"drop": ("internal*", "ProjectName", "Request*"), "labels": ["InternalId"]}
    job, _ = log.only_job(**drop)
    assert (job["core_seconds"], "RequestCpus" in job["ad"]) == (400, False)
    assert b"SECRET" not in everything_sent(log, **drop)


@pytest.mark.parametrize(
    "attributes",
    [
        {"Long": text("x" * 200_000)},
        {"Longer": text("x" * 20_000_000)},
        {"Deep": "{" * 5000 + "}" * 5000},
        {f"Wide{number}": text("\x01" * 100_000) for number in range(30)},
    ],
    ids=lambda attributes: next(iter(attributes)),
)
def test_values_too_large_to_send_are_set_aside_and_the_job_is_counted(log, attributes):
    log.run_through(1, Site=text("north"), **attributes)
    source = source_of(log.path)
    events = read_all(source)
    (job,), _ = records_of(events)
    assert (job["core_seconds"], job["ad"]["Site"], job["flags"]) == (100, "north", ["ad_truncated"])
    assert max(len(encode(event)) for event in events) < KAFKA_LIMIT
    assert json.loads(source.checkpoint())["place"]["offset"] == log.path.stat().st_size


_OURS = sorted(BOOKKEEPING | IDENTIFIERS | {"user", "cmd", "requestcpus", "requestmemory", "dagmanjobid", "managed"})
_ODD = [
    '"x"',
    '"nan"',
    '""',
    "-1",
    "0",
    "2",
    "4",
    "1e300",
    "9007199254740992",
    "true",
    "{ 1 }",
    "[ a = 1 ]",
    "X",
    '"External"',
    None,
]


@settings(max_examples=150)
@given(st.randoms(use_true_random=True), st.sampled_from([5, 7, 9, 11, 12]))
def test_no_value_of_any_attribute_stops_a_job_being_followed_sent_or_folded(tmp_path_factory, random, universe):
    log = QueueLog(tmp_path_factory.mktemp("odd"))
    job = log.submit(1, JobUniverse=universe)
    log.start(job, 10)
    for _ in range(6):
        log.set(job, **{name: random.choice(_ODD) for name in random.sample(_OURS, 60)})
        if random.random() < 0.4:
            log.compact(keep=random.random() < 0.5)
    log.destroy(job)
    log.run_through(2, owner="carol")
    jobs, _ = records_of(decode(encode(event)) for event in events_of(log.path))
    assert [job["state"] for job in jobs] == ["finished"] * 2
    assert [job["core_seconds"] for job in jobs if job["owner"] == "carol"] == [100]
