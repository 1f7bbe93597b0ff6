"""`export apel`, against figures on paper, and against a stand-in for APEL that keeps the last of each key."""

import csv
import json
import re
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from dirq.QueueSimple import QueueSimple
from msgspec.structs import replace

from jobledger.commands.prune import prune_store
from jobledger_consumers.grid.exporting import ApelExport, IncompleteMonthError
from jobledger_consumers.grid.messages import Summary, messages_of
from jobledger_consumers.grid.settings import ApelSettings
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.reports.building import ReportRequest, build_report
from jobledger_runtime.timezones import month_period
from jobledger_schemas import events as e
from tests.support.folding import events_of
from tests.support.paper import HOUR, at, job, policy, run
from tests.support.queue_logs import text

DATA = Path(__file__).parents[2] / "data/apel"
MARCH, NOW = "2026-03", at("2026-04-20T12:00")
SCORES = [{"per_core": 10, "hosts": ["node*"]}, {"per_core": 20, "hosts": ["fast*"]}]
KEY = ("VO", "SubmitHost", "NodeCount", "Processors")
FIGURES = ("NumberOfJobs", "WallDuration", "CpuDuration", "NormalisedWallDuration", "NormalisedCpuDuration")
SUMMARY_FIELDS = {"Site", "Month", "Year", "Infrastructure", "EarliestEndTime", "LatestEndTime", *KEY, *FIGURES}


def records_in(message):
    header, _, body = message.partition("\n")
    *records, rest = body.split("%%")
    assert rest == "\n"
    return header, [dict(line.split(": ", 1) for line in each.strip().splitlines()) for each in records]


def number(value):
    return int(re.fullmatch(r"([0-9]+)|\{HEPscore23: ([0-9]+)\}", value).expand(r"\1\2"))


class Apel:
    """Our own reading of the server's rules."""

    def __init__(self):
        self.summaries, self.sync = {}, {}

    def take(self, message):
        header, records = records_in(message)
        assert message.isascii()
        for each in records:
            if header == "APEL-sync-message: v0.1":
                self.sync[each["SubmitHost"].lower()] = int(each["NumberOfJobs"])
                continue
            assert (header, each.keys()) == ("APEL-normalised-summary-message: v0.4", SUMMARY_FIELDS)
            start, end = month_period(f"{each['Year']}-{each['Month']:0>2}", UTC)
            assert start <= int(each["EarliestEndTime"]) <= int(each["LatestEndTime"]) < min(end, time.time() + 1)
            key = (each["VO"].lower(), each["SubmitHost"].lower(), int(each["NodeCount"]), int(each["Processors"]))
            self.summaries[key] = tuple(number(each[name]) for name in FIGURES)

    def jobs(self):
        return {key[:2]: figures[0] for key, figures in self.summaries.items() if any(figures)}


class Site:
    def __init__(self, ledger):
        self.ledger, self.store, self.apel = ledger, ledger.store, Apel()

    def index(self, *events, **settings):
        with closing(self.ledger.open(policy(scores=SCORES, **settings))) as store:
            index_events(store, list(events))
            store.refresh()

    def export(self, month=MARCH, settings=None, **changes):
        export = ApelExport(
            self.store, "EXAMPLE", ApelSettings(**settings or {}), UTC, NOW, self.apel.take, remembers=True
        )
        return "\n".join(export._replace(**changes).month(month))


@pytest.fixture
def site(ledger):
    return Site(ledger)


def table_in(said):
    found = re.findall(r"(?m)^ +([-+]?[\d,.]+) +([-+]?[\d,.]+)  (.*)$", said)
    return {words: (float(core.replace(",", "")), float(hs23.replace(",", ""))) for core, hs23, words in found}


def test_the_messages_are_those_that_auditors_plugin_formats(site):
    jobs = list(csv.DictReader((DATA / "jobs.csv").read_text().splitlines()))
    hosts = {each["submit_host"][:3]: each["submit_host"] for each in jobs}
    with closing(site.ledger.open(policy(scores=[{"attribute": "HS23"}]))) as store:
        for each in jobs:
            usage = {"cores": int(each["cores"]), "cpu": float(each["cpu_seconds"])}
            only_run = run(each["start"], each["end"], **usage, machine={"HS23": float(each["score"])})
            index_events(store, [job(only_run, vo=each["vo"], scheduler=each["submit_host"][:3])])
        store.refresh()
    ours = []
    for month in (MARCH, "2026-04"):
        site.export(month, {"submit_hosts": hosts}, write=ours.append)
    # An older loader at APEL refuses that key.
    theirs = re.sub(r"InfrastructureDescription: .*\n", "", (DATA / "plugin.txt").read_text())

    def records(messages):
        return sorted((header, list(each.items())) for header, some in map(records_in, messages) for each in some)

    assert records(ours) == records(re.split(r"(?m)^(?=APEL-)", theirs)[1:])
    assert len(records(ours)) == 9


def test_each_run_counts_at_its_own_cores_and_score_and_the_job_once(site):
    released = (e.Share("node1", 2), e.Share("fast1", 2, seconds=50.0))
    site.index(
        job(
            run("10:00", "11:00", "evicted", cores=8, cpu=100.0),
            run("11:00", "12:00", "evicted", cores=4, cpu=200.0),
            run("12:00", "13:00", cores=4, cpu=400.0, host="fast1"),
            vo="cms",
        ),
        job(run("10:00", "11:00", cores=4, cpu=8.0, hosts=("node1", "fast1")), vo="atlas"),
        job(run("10:00", "11:00", cores=4, hosts=("node1", "fast1"), shares=released), vo="lhcb"),
    )
    said = site.export()
    assert site.apel.summaries == {
        ("cms", "ap1", 1, 8): (0, HOUR, 100, 10 * HOUR, 1000),
        ("cms", "ap1", 1, 4): (1, 2 * HOUR, 600, 30 * HOUR, 10_000),
        ("atlas", "ap1", 2, 4): (1, HOUR, 8, 15 * HOUR, 120),
        ("lhcb", "ap1", 2, 4): (1, HOUR, 0, (20 * HOUR + 40 * 50) / 4, 0),
    }
    assert site.apel.sync == {"ap1": 3}
    assert table_in(said)["cores unknown or given back early, and rounding"] == (1.97, 0)


def test_a_job_is_wholly_in_the_month_of_its_end_and_the_terms_lead_from_reports_total(site):
    running = replace(run("2026-03-31T12:00", None, cores=2), last_seen_time=at("2026-04-02T00:00"))
    site.index(
        job(run("2026-02-28T23:00", "2026-02-28T23:30"), vo="cms"),
        job(run("2026-02-20T00:00", "2026-02-20T05:00", "evicted"), run("10:00", "11:00"), vo="cms"),
        job(run("2026-02-28T22:00", "2026-03-01T00:00"), vo="cms"),
        job(run("2026-03-31T20:00", "2026-04-01T00:00"), vo="cms"),
        job(running, vo="cms"),
        job(run("10:00", "13:00")),
        job(run("10:00", "17:00"), vo="ops"),
        job(run("10:00", "19:00"), vo="cms", scheduler="other"),
    )
    zone = ZoneInfo("Europe/Berlin")
    said = site.export(settings={"vos": ("CMS",), "schedulers": ("ap1",)}, zone=zone)
    assert site.apel.summaries == {("cms", "ap1", 1, 1): (2, 8 * HOUR, 0, 80 * HOUR, 0)}
    hours = {
        "jobledger report --month 2026-03 (Europe/Berlin)": 43.5,
        "the month in UTC": 4.5,
        "jobs that had not ended by the month's end": -28,
        "what the month's jobs used outside it": 7,
        "jobs of schedulers that [apel] schedulers does not list": -9,
        "jobs with no VO": -3,
        "jobs of VOs that [apel] vos does not list": -7,
        "APEL: wall time times processors": 8,
    }
    assert table_in(said) == {words: (each, 10 * each) for words, each in hours.items()}
    report = build_report(site.store, ReportRequest("usage", (), None, *month_period(MARCH, zone), {}, zone), NOW)
    assert report.total["core_seconds"] == 43.5 * HOUR


def test_of_a_pair_or_a_dag_only_the_job_that_is_charged_counts(site):
    near = job(run("10:00", "11:00"), vo="cms")
    near = replace(near, job=replace(near.job, forwarding=e.Forwarding(near.job.id, "ap2", None)))
    site.index(
        near,
        job(run("10:00", "11:00"), vo="cms", scheduler="ap2", forwarded_from=near.job.id),
        job(run("09:00", "12:00"), vo="cms", chargeable=False, dag=e.Dag(manager=True)),
        job(submitted="10:00", vo="cms", chargeable=False),
        job(run("10:00", "11:00"), vo="cms", scheduler="batch", routed_from="1.0"),
        job(submitted="10:00", vo="cms", outcome="removed"),
    )
    said = site.export()
    assert site.apel.jobs() == {("cms", "ap2"): 1, ("cms", "batch"): 1}
    assert list(table_in(said).values()) == [(2, 20)] * 2
    assert "Left out: 1 job with no run." in said


def test_a_vo_comes_from_a_proxy_a_token_or_the_owner_and_not_from_what_an_owner_writes(site, log):
    def token(issuer, groups, prefix=""):
        return {f"{prefix}AuthTokenIssuer": text(issuer), f"{prefix}AuthTokenGroups": text(groups)}

    def copy_of(source):
        return {"RoutedFromJobId": text(source), "RoutedBy": text("jobrouter"), **token("pool", "/router")}

    cases = [
        ("alice", {"x509UserProxyVOName": text("lhcb"), **token("https://iam", "/dune")}, "lhcb"),
        ("cms1", token("https://iam", "/unlisted, /dune/pilot,/router"), "dune"),
        ("alice", token("https://iam", "/dune/nd/a"), "near"),
        ("cms1", token("https://iam/", "/dunes"), "atlas"),
        ("cms1", token("https://other", "/x"), "cms"),
        ("cms2", {}, "ops"),
        ("alice", copy_of("77.0") | token("https://iam", "/dune", "orig_"), "dune"),
        ("alice", copy_of("77.0"), None),
        ("alice", token("https://iam", "/dune", "orig_") | {"VO": text("cms"), "AcctGroup": text("cms")}, None),
        # Its source is at hand, and has no token.
        ("alice", copy_of("99.0") | token("https://iam", "/dune", "orig_"), None),
    ]
    log.set(log.submit(99), Managed=text("External"), ManagedManager=text("jobrouter"))
    for cluster, (owner, attributes, _) in enumerate(cases, 1):
        log.run_through(cluster, owner=owner, **attributes)
    site.index(
        *events_of(log.path),
        vo_of_issuer={"https://iam": "atlas"},
        vo_of_token_group={"/dune": "dune", "/dune/nd": "near", "/router": "router"},
        vo_of_owner={"cms*": "cms", "cms2": "ops"},
    )
    vos = {each["job_id"]: each["vo"] for each in site.ledger.records()[0]}
    assert [vos[f"{cluster}.0"] for cluster in range(1, 11)] == [vo for *_, vo in cases]
    assert "Left out: 3 jobs with no VO. Owners: alice (3)." in site.export()
    assert {vo: jobs for (vo, _), jobs in site.apel.jobs().items()} == Counter(vo for *_, vo in cases if vo)


def test_no_text_breaks_a_record_and_every_job_that_lacks_something_is_named(site):
    texts = ("cms\n%%\nSite: OTHER", "a%%b", "None", "null", "é", "cms\n", "x" * 256, "a: b")
    bad = [job(run("10:00", "11:00"), vo=each) for each in texts]
    unscored = job(run("10:00", "11:00", host="new", cpu=5.0), vo="dune")
    site.index(
        *bad,
        unscored,
        job(run("10:00", "11:00"), vo="cms", scheduler="ap\n%%\nVO: é"),
        job(run("10:00", "11:00"), vo="cms", scheduler="None"),
        job(run("10:00", "11:00"), vo="Atlas", scheduler="AP1"),
        job(run("10:00", "11:00"), vo="atlas"),
    )
    said = site.export()
    assert site.apel.jobs() == {("cms", "ap____vo:__"): 1, ("cms", "none_"): 1, ("atlas", "ap1"): 2, ("dune", "ap1"): 1}
    assert site.apel.summaries["dune", "ap1", 1, 1] == (1, HOUR, 5, 0, 0)
    assert "Left out: 8 jobs whose VO is no valid name" in said
    assert "and 3 more, which --name-all lists" in said
    assert re.search(f"Incomplete: 1 job with no score .*\n  {unscored.job.id}", said)
    said = site.export(names_all=True)
    assert [each.job.id for each in bad if each.job.id not in said] == []


def test_sending_again_corrects_keys_that_are_gone_wherever_a_sending_was_killed(site):
    def killed_after(count):
        def write(message):
            if next(left, None) is None:
                raise KeyboardInterrupt
            site.apel.take(message)

        left = iter(range(count))
        return write

    site.index(job(run("10:00", "11:00"), vo="cms"), job(run("10:00", "11:00"), vo="ops"))
    site.export(settings={"submit_hosts": {"ap1": "previewed"}}, remembers=False, write=str)
    assert not [name for name, _ in site.store.documents() if name.startswith("apel/")]
    site.export()
    for host, written in (("second", 1), ("third", 0)):
        with pytest.raises(KeyboardInterrupt):
            site.export(settings={"submit_hosts": {"ap1": host}}, write=killed_after(written))
    last = {"submit_hosts": {"ap1": "SECOND"}, "vos": ("cms",)}
    assert "The month had 2 jobs, and now has 1 job." in site.export(settings=last)
    assert site.apel.jobs() == {("cms", "second"): 1}
    assert {host: jobs for host, jobs in site.apel.sync.items() if jobs} == {"second": 1}
    documents = list(site.store.documents())
    site.export(settings=last)
    assert list(site.store.documents()) == documents
    assert b"alice" not in b"".join(body for _, body in documents)
    assert "zeros" not in site.export(site="ANOTHER", write=str)


def test_of_two_sendings_at_once_the_later_is_written_last(site):
    site.index(job(run("10:00", "11:00"), vo="cms"))
    others = [{"submit_hosts": {"ap1": "later"}}]

    def write(message):
        if others:
            site.export(settings=others.pop())
        site.apel.take(message)

    site.export(write=write)
    assert (site.apel.jobs(), site.apel.sync) == ({("cms", "later"): 1}, {"ap1": 0, "later": 1})


@pytest.mark.parametrize("kind", ["jobs", "runs"])
def test_a_pruned_month_replaces_nothing_unless_forced(site, kind):
    site.index(job(run("10:00", "11:00"), vo="cms"), job(run("2026-03-20T10:00", "2026-03-20T11:00"), vo="cms"))
    site.export()
    prune_store(site.store, {kind: at("2026-03-10T00:00")}, dry_run=False)
    with pytest.raises(IncompleteMonthError, match=r"had 2 jobs, and now has 1 job.*are pruned"):
        site.export()
    with pytest.raises(IncompleteMonthError, match="are pruned"):
        site.export(site="NEVER-SENT")
    assert site.apel.jobs() == {("cms", "ap1"): 2}
    terms = list(table_in(site.export(force=True)).values())
    assert sum(core for core, _ in terms[:-1]) == terms[-1][0] == 1
    assert "are pruned" in site.export()


def test_a_month_with_a_gap_is_sent_with_a_warning_but_never_made_smaller(site):
    gap = e.Gap("gap", "log_rotated", at("12:00"), at("11:00"), "ap1")
    site.index(job(run("10:00", "11:00"), vo="cms"), job(run("10:00", "11:00"), vo="ops"), gap)
    assert "there is a gap" in site.export()
    with pytest.raises(IncompleteMonthError, match="there is a gap"):
        site.export(settings={"vos": ("cms",)})
    assert len(site.apel.jobs()) == 2


def test_an_end_in_the_future_is_sent_as_now(site):
    site.index(job(run("10:00", "2026-03-30T00:00"), vo="cms"))
    messages = []
    assert "2026-03 so far" in site.export(now=at("12:00"), write=messages.append)
    assert f"LatestEndTime: {at('12:00')}\n" in messages[0]


def test_no_message_has_more_than_a_thousand_records():
    summaries = [Summary("cms", "ce", 1, cores, 0, 0, jobs=1) for cores in range(1001)]
    assert [len(records_in(each)[1]) for each in messages_of("EXAMPLE", MARCH, summaries)] == [1000, 1, 1]


def queued(folder):
    queue, messages = QueueSimple(str(folder)), []
    for name in queue:
        assert queue.lock(name)
        messages.append(queue.get(name).decode())
        queue.remove(name)
    return messages


def test_the_command_queues_both_months_and_a_backup_keeps_what_was_sent(site, jobledger, tmp_path):
    this_month = month_period(f"{datetime.now(UTC):%Y-%m}", UTC)[0]
    times = [datetime.fromtimestamp(this_month + each, UTC).isoformat() for each in (-200, -100, 0)]
    site.index(job(run(*times[:2]), vo="cms"), job(run(*times[1:]), vo="atlas"))
    server = site.ledger.server
    store = () if server else ("--db", str(site.store))
    servers = {"elasticsearch": {"url": server.url, "prefix": site.ledger.prefix}} if server else {}
    jobledger.configure(apel={"site": "EXAMPLE"}, **servers)
    (folder := tmp_path / "outgoing").mkdir()
    folder.chmod(0o770)
    printed = jobledger("export", "apel", *store).stdout
    done = jobledger("export", "apel", "--out", folder, *store)
    assert {each.stat().st_mode & 0o777 for each in folder.rglob("*")} == {0o770, 0o660}
    assert (done.stdout, "".join(queued(folder))) == ("", printed)
    assert re.findall("VO: (.*)", printed) == ["cms", "atlas"]
    assert "so far: 1 job in 1 summary record." in done.stderr

    (tmp_path / "backup").write_text(jobledger("export", "all", *store).stdout)
    jobledger.configure(apel={"site": "EXAMPLE", "submit_hosts": {"ap1": "ce.example.org:9619/condor"}})
    jobledger("ingest", "backup", "--db", "restored.db")
    again = jobledger("export", "apel", "--month", "last", "--db", "restored.db").stdout
    assert re.findall(r"SubmitHost: (.*)\nNumberOfJobs: (.*)", again) == [
        ("ap1", "0"),
        ("ce.example.org:9619/condor", "1"),
    ]


def test_the_command_refuses_what_it_cannot_do_before_it_remembers_anything(jobledger, log):
    log.run_through(1, x509UserProxyVOName=text("cms"))
    jobledger("ingest", log.path)
    apel = ("export", "apel", "--site", "EXAMPLE")
    for words, arguments in (
        ("Give --site", apel[:2]),
        ("is no name", (*apel[:3], "A\n%%")),
        ("has not begun", (*apel, "--month", "2999-01")),
        ("is no month", (*apel, "--month", "March")),
        ("takes no --owner", (*apel, "--owner", "alice")),
        ("takes no --format", (*apel, "--format", "csv")),
        ("takes no --out", ("export", "jobs", "--out", "folder")),
    ):
        assert words in jobledger.error(*arguments, status=2)
    assert "queue folder" in jobledger.error(*apel, "--month", MARCH, "--out", log.path, status=1)
    assert "apel/" not in jobledger("export", "all").stdout
    jobledger(*apel, "--month", MARCH, "--remember")
    assert "apel/" in jobledger("export", "all").stdout
    assert json.loads(jobledger("export", "--month", MARCH, "jobs").stdout)["vo"] == "cms"

    jobledger.configure(retention={"runs_days": 1})
    jobledger("prune")
    refused = jobledger(*apel, "--month", MARCH, status=1)
    assert (refused.stdout, "--force" in refused.stderr) == ("", True)
    jobledger.configure(apel={"submit_hosts": {"ap": "a b"}})
    assert "is no submit host" in jobledger.error(*apel, status=2)


def test_erasing_the_owner_changes_no_message(jobledger, log):
    log.run_through(1)
    log.run_through(2, AuthTokenIssuer=text("https://iam"), AuthTokenGroups=text("/dune"))
    vos = {"vo_of_owner": {"alice": "cms"}, "vo_of_token_group": {"/dune": "dune"}}
    jobledger.configure(policy={"scores": SCORES, **vos}, apel={"site": "EXAMPLE"})
    jobledger("ingest", log.path)
    before = jobledger("export", "apel", "--month", MARCH, "--remember").stdout
    assert re.findall("VO: (.*)", before) == ["cms", "dune"]
    jobledger("erase", "--owner", "alice", "--yes")
    jobledger("reprocess")
    assert jobledger("export", "apel", "--month", MARCH).stdout == before
