"""An admin's steps on a real host. Each can be run by itself; see site.py."""

import json
import re
import tarfile
from collections import Counter
from contextlib import closing
from itertools import pairwise
from statistics import median

import pytest

from tests.host.site import Release
from tests.servers.prometheus import Prometheus
from tests.support.cgroup_trees import CAPTURED
from tests.support.managed_host import PROJECT
from tests.support.monitoring import hurried_rules
from tests.support.openpbs import CAPTURE

LAST_RELEASE = "fb19b1d"
MEGABYTE = 1_000_000
# By the name of its folder in /etc/jobledger: the account, and the memory limit in MiB.
SERVICES = {
    "consume": ("jobledger-consume", 2048),
    "notify": ("jobledger-notify", 1024),
    "serve": ("jobledger-serve", 1024),
    "schedd-main": ("condor", 1024),
    "node": ("jobledger-node", 512),
}
# One short job after another.
STREAM = ("sleep 30", "max_materialize = 1", 1000)
PRODUCER = "jobledger-schedd@main"
ASK_THE_SITE = """
import socket
with socket.socket(socket.AF_UNIX) as site:
    site.connect("/run/jobledger-serve/site.sock")
    site.sendall(b"GET /ledger/ HTTP/1.0\\r\\nX-Remote-User: olga\\r\\n\\r\\n")
    print(site.makefile().readline())
"""
# For each running job of work.py: its cgroup's files, and what leads the agent to them.
READ_CGROUPS = """
import json, pathlib, re, subprocess
jobs = {}
for pid in subprocess.check_output(["pgrep", "-u", "alice", "-x", "work"], text=True).split():
    job = pathlib.Path("/proc", pid)
    starter = pathlib.Path("/proc", re.search(r"PPid:\\s+(\\d+)", (job / "status").read_text())[1])
    folder = pathlib.Path("/sys/fs/cgroup" + (job / "cgroup").read_text().strip().removeprefix("0::"))
    files = [*folder.iterdir(), folder.parent / "memory.events"]
    jobs[re.search(r"\\bNAME=(\\w+)", (job / "environ").read_text())[1]] = {
        "of_job": (job / "cgroup").read_text(),
        "of_starter": (starter / "cgroup").read_text(),
        "files": {
            str(file.relative_to("/sys/fs/cgroup")): file.read_text()
            for file in files if file.is_file() and file.stat().st_mode & 4
        },
    }
print(json.dumps(jobs, indent=1, sort_keys=True))
"""


def unit_of(service):
    return f"jobledger-{service.replace('-', '@')}"


def assert_that_all_services_run(site, services=SERVICES):
    """And that none has had to be started twice."""
    for service in services:
        shown = site.guest.run(f"systemctl show -p ActiveState -p NRestarts {unit_of(service)}")
        assert set(shown.split()) == {"ActiveState=active", "NRestarts=0"}, service


def assert_that_they_are_confined(site, services):
    for service, (account, mebibytes) in services.items():
        seen = site.guest.run(f"""
            cd /proc/$(systemctl show --value -p MainPID {unit_of(service)})
            stat -c %U .
            awk '/^(CapBnd|NoNewPrivs|Seccomp):/ {{print $2}}' status
            awk '$5 == "/" {{print substr($6, 1, 2)}}' mountinfo
            cat "/sys/fs/cgroup$(cut -d: -f3 cgroup)/memory.max"
        """)
        assert seen.split() == [account, "0" * 16, "1", "2", "ro", str(mebibytes * 2**20)], service


def assert_that_the_ledger_agrees_with_htcondor(site):
    """Each job that has left the queue has one record, with the time and exit code that HTCondor counted."""
    listing = site.guest.run("condor_history -af GlobalJobId NumShadowStarts RemoteWallClockTime ExitCode")
    history = {job: rest for job, *rest in map(str.split, listing.splitlines())}

    def finished():
        jobs = site.find("jobs", "state:finished")
        return history.keys() <= {job["id"] for job in jobs} and jobs

    jobs = site.wait_for(finished, "a record of each job in the history")
    assert max(Counter(job["job_id"] for job in site.find("jobs")).values()) == 1
    for job in (each for each in jobs if each["id"] in history):
        shadows, wall_seconds, exit_code = history[job["id"]]
        if shadows == "1":
            assert (job["run_count"], job["wall_seconds"]) == (1, pytest.approx(float(wall_seconds), abs=2)), job
        else:
            # A power cut makes HTCondor forget the time of the run that it ended, so only the count can be checked.
            assert (job["run_count"], job["wasted"]["evicted_core_seconds"] > 0) == (2, True), job
        assert job["outcome"] == ("succeeded" if exit_code == "0" else "removed"), job
        runs = site.wait_for(
            lambda job=job: site.find("runs", f'job:"{job["id"]}" AND _exists_:wall_seconds'), "the job's runs"
        )
        assert sum(run["wall_seconds"] for run in runs) == job["wall_seconds"], runs
        assert all(a["end_time"] <= b["start_time"] for a, b in pairwise(sorted(runs, key=lambda run: run["number"])))
    assert site.find("gaps") == []


def wait_for_samples(site, job, more):
    enough = len(site.samples(job)) + more
    site.wait_for(lambda: len(site.samples(job)) >= enough, f"samples of {job['name']}")


def finished_with_all_samples(site, name):
    job = site.job(name, "state:finished")
    return site.wait_for(
        lambda: site.find("jobs", f'id:"{job["id"]}" AND metrics.samples:{len(site.samples(job))}'),
        f"a summary of all samples of {name}",
    )[0]


def test_1_the_playbook_installs_over_ssh_and_a_second_run_changes_nothing(site, release):
    site.start_anew(release)
    assert site.play(release, "site.yml").changed
    state = "systemctl show -p InvocationID 'jobledger-*'; find /etc /opt ! -type d -printf '%p %i %m %T@\\n' | sort"
    before = site.guest.run(state)
    assert site.play(release, "site.yml").changed == []
    assert site.guest.run(state) == before


def test_2_each_unit_runs_confined_under_its_account(installed):
    guest = installed.guest
    assert_that_all_services_run(installed)
    assert_that_they_are_confined(installed, SERVICES)
    assert "200 OK" in guest.run("python3 -", "www-data", ASK_THE_SITE)
    assert guest.run("systemctl show --value -p NextElapseUSecRealtime jobledger-prune.timer")
    assert "Dropped 0 samples" in guest.run("systemctl start jobledger-prune; journalctl -u jobledger-prune")
    log = guest.run("journalctl --boot -o cat -u 'jobledger-*'")
    # An emulated startd answers nobody for most of a minute after a start or a reconfig.
    assert re.findall(r"(?im)^(?!.*Waiting for the startd).*(?:warning|error|traceback|fail).*", log) == []


def test_2_doctor_is_clean_for_each_service(installed, unique):
    # Until a job has ended there is no history file, and doctor says so.
    first = installed.submit(unique("first"), "sleep 0")
    installed.wait_for(lambda: installed.guest.run(f"condor_history {first} -af ExitCode", check=False), "a job's end")
    said = ""
    for service, (account, _) in SERVICES.items():
        # It cannot guess which of this host's many parts the settings are for.
        doctor = f"doctor {service.partition('-')[0]} --timeout 300 --config /etc/jobledger/{service}/jobledger.toml"
        said += installed.guest.run(f"/opt/jobledger/current/bin/jobledger {doctor}", account) + "\n"
    warnings = re.findall(r"(?m)^  warning +(.*)", said)
    assert warnings == ["The webhook portal sends records and headers unencrypted. Give it an https url."], said
    assert "give each job a cgroup" in said


def test_2_prometheus_scrapes_the_lag_and_alerts_when_the_producer_stops(installed, tmp_path):
    site = installed
    (tmp_path / "alerts.yml").write_text(hurried_rules(seconds_a_minute=6))
    rules = {"global": {"evaluation_interval": "5s"}, "rule_files": [tmp_path / "alerts.yml"]}
    with closing(Prometheus(site.scrape_configuration() | rules)) as prometheus:

        def is_alerting():
            return "JobledgerProducerDown" in {labels["alertname"] for labels in prometheus.firing()}

        site.wait_for(lambda: len(prometheus.query("up == 1")) == len(SERVICES), "a scrape of each service")
        assert prometheus.query('jobledger_producer_lag_seconds{job="jobledger-schedd"} < 60')
        assert not is_alerting()
        site.guest.run(f"systemctl stop {PRODUCER}")
        assert site.guest.run(f"systemctl show --value -p Result {PRODUCER}") == "success"
        site.wait_for(is_alerting, "the alert")
        site.guest.run(f"systemctl start {PRODUCER}")
        site.wait_for(lambda: not is_alerting(), "the alert's end")


def test_2_systemd_starts_a_killed_service_again(installed):
    installed.guest.run(f"systemctl kill --signal KILL {PRODUCER}")
    shown = f"systemctl show -p ActiveState -p NRestarts {PRODUCER}"
    installed.wait_for(lambda: set(installed.guest.run(shown).split()) == {"ActiveState=active", "NRestarts=1"}, "it")


def test_3_samples_match_what_the_jobs_do(installed, unique):
    site = installed
    work = {"busy": "spin", "holder": "hold 300", "writer": "write 50", "hog": "outgrow 400", "sleeper": "sleep 9999"}
    for name, arguments in work.items():
        site.submit(unique(name), arguments, "request_memory = 512" if name == "holder" else "")
    jobs = {name: site.job(unique(name), "_exists_:start_time") for name in work}
    for name, figure in (("holder", "memory_bytes:>300000000"), ("writer", "written_bytes:>50000000")):
        query = f'job:"{jobs[name]["id"]}" AND values.{figure}'
        site.wait_for(lambda query=query: site.find("samples", query), query)
    captured = json.loads(site.guest.run("python3 -", stdin=READ_CGROUPS))
    if not CAPTURED.exists():
        CAPTURED.write_text(json.dumps({name: captured[unique(name)] for name in work}, indent=1) + "\n")

    # Only a sleeper is stalled, and the startd holds it.
    assert "stalled" in site.job(unique("sleeper"), "state:held AND flags:stalled")["hold_reason"]
    for name in work:
        site.tell(unique(name))
    assert site.job(unique("hog"), "state:held")["hold_code"] == 34
    site.guest.run(f"condor_rm {jobs['hog']['job_id']} {jobs['sleeper']['job_id']}")
    ended = {name: finished_with_all_samples(site, unique(name)) for name in work}
    assert_that_the_ledger_agrees_with_htcondor(site)

    def values(name, series):
        return [value for each in site.samples(jobs[name]) if (value := each["values"].get(series)) is not None]

    def peak(name, series):
        return ended[name]["metrics"]["series"][series]["peak"]

    for name in work:
        # Only a cgroup gives these.
        assert values(name, "cpu_pressure")
        assert values(name, "memory_peak_bytes")
        assert set(values(name, "processes")) == {1}
        assert (peak(name, "oom_kills") > 0) == (name == "hog"), name
        assert (peak(name, "memory_bytes") > 300 * MEGABYTE) == (name == "holder"), name
        assert (peak(name, "written_bytes") > 50 * MEGABYTE) == (name == "writer"), name
        assert ("stalled" in ended[name]["flags"]) == (name == "sleeper"), name
    # It is always either on a core or waiting for one. The kernel averages its waits over the cores: here, up to two.
    busy = list(zip(values("busy", "cpu_cores"), values("busy", "cpu_pressure"), strict=False))
    assert median(used + waited for used, waited in busy) < 1.1
    assert median(used + 2 * waited for used, waited in busy) > 0.9
    own_count = float(site.guest.run(f"cat /srv/work/{unique('busy')}.cpu"))
    # The cgroup may be gone before the last sample, which costs up to an interval.
    assert own_count - 11 < peak("busy", "cpu_seconds") < own_count + 2
    assert peak("holder", "memory_bytes") < 320 * MEGABYTE
    assert peak("writer", "written_bytes") < 55 * MEGABYTE
    assert median(values("sleeper", "cpu_cores")) == 0


def test_4_no_job_is_lost_or_counted_twice_when_the_host_dies(installed, unique):
    site, guest = installed, installed.guest
    # After a crash, the schedd waits this long for a starter that is gone.
    lease = "job_lease_duration = 90"
    site.submit(unique("long"), "wait", lease)
    wait_for_samples(site, long := site.job(unique("long"), "state:running"), 2)
    site.submit(unique("short"), "sleep 5", f"{lease}\nmax_materialize = 2", count=6)
    site.wait_for(lambda: len(site.find("jobs", f"name:{unique('short')} AND state:finished")) >= 2, "short jobs")
    # This one ends unread, so its record must come from what is on the disk.
    guest.run(f"systemctl kill --signal STOP {PRODUCER}")
    unread = site.submit(unique("unread"), "sleep 0", lease)
    site.wait_for(lambda: guest.run(f"condor_history {unread} -af ExitCode"), "the unread job's end")
    site.submit(unique("last"), "sleep 0", lease)

    guest.kill()
    guest.boot()

    site.job(unique("long"), "state:running AND run_count:2")
    wait_for_samples(site, long, 2)
    site.tell(unique("long"))
    site.wait_for(lambda: not guest.run("condor_q -all -af ClusterId"), "an empty queue")
    assert_that_all_services_run(site)
    assert_that_the_ledger_agrees_with_htcondor(site)
    # The history file is not synced, so it may have lost some.
    jobs = site.find("jobs", f"name:{unique('*')}")
    expected = {unique("long"): 1, unique("short"): 6, unique("unread"): 1, unique("last"): 1}
    assert Counter(job["name"] for job in jobs if job["outcome"] == "succeeded") == expected
    assert len(jobs) == sum(expected.values())
    assert len(guest.run(f"cat /srv/work/{unique('long')}.starts").split()) == 2
    runs = site.wait_for(lambda: site.find("runs", f'job:"{long["id"]}" AND metrics.samples:>0')[1:], "both summaries")
    assert len(runs) == 1

    def ends_told():
        told = {(notice, data["id"]) for notice, kind, data in site.notices() if kind == "job.finished"}
        return Counter(job for _, job in told)

    site.wait_for(lambda: all(ends_told()[job["id"]] for job in jobs), "a notification of each end")
    # One may come twice, but under one id.
    assert max(ends_told().values()) == 1


def test_5_an_upgrade_leaves_running_jobs_alone_and_loses_none(site, release, tmp_path):
    guest, old = site.guest, Release.of_commit(LAST_RELEASE, tmp_path)
    site.start_anew(old)
    # The first step shows that the role can build an environment.
    guest.unpack(old.build_outside(tmp_path / "old.tar"))
    site.play(old, "site.yml")
    for name in ("across", "throughout"):
        site.submit(name, "wait")
    site.submit("stream", *STREAM)
    wait_for_samples(site, across := site.job("across", "state:running"), 2)
    site.job("stream", "state:finished AND job_id:*.0")

    guest.unpack(release.build_outside(tmp_path / "new.tar"))
    # As the changelog says.
    site.play(release, "site.yml", "-e", "jobledger_node_hook=false")

    assert_that_all_services_run(site, SERVICES.keys() - {"serve"})
    assert len(guest.run("ls /opt/jobledger/releases").split()) == 1
    assert "jobledger-update" not in guest.run("condor_config_val -dump")
    site.submit("after", "wait")
    for job in (across, site.job("after", "state:running")):
        wait_for_samples(site, job, 2)
        site.tell(job["name"])
        assert finished_with_all_samples(site, job["name"])["run_count"] == 1
    assert_that_the_ledger_agrees_with_htcondor(site)


def test_5_a_removal_leaves_running_jobs_alone_and_a_purge_leaves_nothing(installed, release, unique):
    site, guest = installed, installed.guest
    # The upgrade leaves such jobs running, but this can be run without it.
    ours = [site.submit(unique("during"), "wait"), site.submit(unique("stream"), *STREAM)]
    site.job(unique("during"), "state:running")
    since = int(guest.run("date +%s"))

    site.play(release, "remove.yml")

    assert guest.run("systemctl list-units --all --no-legend 'jobledger*'; find /etc /opt -name '*jobledger*'") == ""
    assert "jobledger" not in guest.run("condor_config_val -dump").lower()
    ours.append(site.submit(unique("without"), "sleep 0"))
    for name in ("throughout", unique("during")):
        site.tell(name)
    site.wait_for(lambda: not guest.run("condor_q -all -af Args | grep -vx 'sleep 30'", check=False), "the jobs' ends")
    history = f"condor_history -constraint 'EnteredCurrentStatus >= {since}' -af"
    assert set(ours) <= set(guest.run(f"{history} ClusterId").split())
    assert set(guest.run(f"{history} NumJobStarts NumShadowStarts ExitCode").splitlines()) == {"1 1 0"}
    guest.run("condor_rm -all")
    site.wait_for(lambda: not guest.run("pgrep condor_starter", check=False), "the last starter's end")

    site.play(release, "remove.yml", "-e", "jobledger_purge=true")
    left = "find /etc /opt /run /usr/local /var -name '*jobledger*'; grep -h jobledger /etc/passwd /etc/group || true"
    assert guest.run(left) == ""


def test_6_the_units_of_openpbs_the_collector_and_apel_work_confined_too(site, release, tmp_path):
    guest, services = site.guest, {"openpbs": ("jobledger", 1024), "collector": ("jobledger-collector", 1024)}
    site.start_anew(release, groups=("central", "pbs_servers"))
    guest.unpack(release.build_outside(tmp_path / "new.tar"))
    guest.write("/opt/pbs/bin/qmgr", (PROJECT / "tests/deploy/qmgr.py").read_text(), "755")
    guest.run("install -d /var/spool/pbs/server_priv/accounting; chmod 750 /var/spool/pbs/server_priv")
    # The collector's producer needs this of HTCondor 23.
    guest.write("/etc/condor/config.d/60-fs.conf", "SEC_FS_ENFORCE_CHANNEL_BINDING = false\n")
    site.amend_inventory(
        {"policy": {"scores": [{"per_core": 1}], "vo_of_owner": {"alice": "cms"}}},
        jobledger_central_webhooks=[],
        jobledger_central_web={},
        jobledger_central_collector={"address": "127.0.0.1", "interval_seconds": 30, "warm_up_seconds": 0},
        jobledger_central_apel={"site": "EXAMPLE"},
        jobledger_central_apel_group="www-data",
    )

    site.play(release, "site.yml")

    assert_that_they_are_confined(site, services)
    site.wait_for(lambda: site.find("readings", "cores:8"), "a reading of the pool")
    with tarfile.open(tmp_path / "accounting.tar", "w") as archive:
        for day in (CAPTURE / "accounting").iterdir():
            archive.add(day, f"var/spool/pbs/server_priv/accounting/{day.name}")
    guest.unpack(tmp_path / "accounting.tar")
    site.wait_for(lambda: site.find("jobs", "system:openpbs AND owner:alice AND state:finished"), "a job of OpenPBS")
    assert_that_all_services_run(site, services)
    # By itself it would send this month and the last, which need not be the capture's.
    guest.run("sed -i '/^ExecStart=/s/$/ --month 2026-12/' /etc/systemd/system/jobledger-apel.service")
    guest.run("systemctl daemon-reload; systemctl start jobledger-apel")
    assert "Site: EXAMPLE" in guest.run("cd /var/spool/apel/outgoing; cat */*; rm */*", "www-data")
    assert guest.run("systemctl show --value -p NextElapseUSecRealtime jobledger-apel.timer")
