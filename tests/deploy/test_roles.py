"""A host's life under the roles: installed, left alone, upgraded and removed. Each test goes on from the one before."""

import json
import re
import tomllib
import urllib.request
import zipfile
from contextlib import closing

import pytest

from tests.servers import deploy_tools
from tests.servers.machine import wait_for
from tests.support.kibana import ImportServer
from tests.support.managed_host import ANSIBLE, ManagedHost
from tests.support.openpbs import CAPTURE
from tests.support.receiver import Receiver

HOOK = "/usr/local/libexec/jobledger/jobledger-update"
UNITS = ["consume", "notify", "serve", "collector", "schedd@main", "schedd@second", "openpbs", "node"]
OURS = "/etc/jobledger /etc/systemd/system /etc/condor /opt/jobledger /usr/local/libexec /var/spool/pbs"
WAITER = '#!/bin/sh\nuntil [ -e "$1" ]; do sleep 1; done\n'
ASK_THE_SITE = """
import socket, sys
with socket.socket(socket.AF_UNIX) as site:
    site.connect("/run/jobledger-serve/site.sock")
    site.sendall(f"GET /ledger/api/jobs HTTP/1.0\\r\\nX-Remote-User: {sys.argv[1]}\\r\\n\\r\\n".encode())
    print(site.makefile().read())
"""


@pytest.fixture(scope="module")
def site(needed, host, kafka, elasticsearch8, tmp_path_factory):
    needed(lambda: deploy_tools.ansible("ansible-playbook"))
    with closing(ImportServer()) as kibana, closing(Receiver()) as receiver:
        site = ManagedHost(host, tmp_path_factory.mktemp("roles"), kafka, elasticsearch8, kibana, receiver)
        site.kibana, site.receiver = kibana, receiver
        site.find = lambda kind, query: elasticsearch8.documents(
            f"{site.prefix}-{kind}-*", query={"query_string": {"query": query}}
        )
        host.write("/home/alice/wait.sh", WAITER, 0o755)
        host.write("/home/alice/probe.sh", '#!/bin/sh\necho "uid $(id -u)"\n', 0o755)
        site.variables["jobledger_settings"]["node"]["user_scripts"] = True
        site.variables |= {"jobledger_node_hook": True, "jobledger_node_hook_force": True}
        site.variables["jobledger_node_stalls"] = "hold"
        scores = [{"attribute": "TotalCpus"}, {"per_core": 1}]
        site.variables["jobledger_settings"]["policy"] = {"scores": scores}
        site.variables["jobledger_settings"]["policy"]["vo_of_owner"] = {"alice": "cms"}
        site.variables |= {"jobledger_central_apel": {"site": "EXAMPLE"}, "jobledger_central_apel_group": "www-data"}
        site.play("site.yml")
        yield site
    elasticsearch8.drop_indices(site.prefix)


def start_job(site, name, *options):
    scripts = 'transfer_input_files = probe.sh\n+MetricsScript = "probe.sh"'
    site.submit(f"executable = wait.sh\narguments = /home/alice/{name}.stop\nbatch_name = {name}\n{scripts}", *options)
    (job,) = wait_for(lambda: site.find("jobs", f"name:{name} AND state:running"), f"the start of {name}", 300)
    wait_for(
        lambda: any(sample.get("script_values") for sample in site.find("samples", f'job:"{job["id"]}"')),
        lambda: f"a sample with the script's value: {site.log('node')}",
    )


def finish_job(site, name):
    site.host.write(f"/home/alice/{name}.stop", "")
    (job,) = wait_for(lambda: site.find("jobs", f"name:{name} AND state:finished"), f"the end of {name}", 300)
    assert (job["outcome"], job["run_count"], job["owner"]) == ("succeeded", 1, "alice")
    return job


def page(site, service, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{site.ports[service]}/{path}", timeout=60) as answer:
        return answer.read().decode()


def files(site):
    return site.host.run("sh", "-c", f"find {OURS} ! -type d -printf '%p %i %m %U %G %T@\\n' | sort")


def test_jobs_of_both_schedds_arrive_with_samples_and_notices(site):
    start_job(site, "first")
    start_job(site, "second", "-name", "second@demo-pool")
    jobs = [finish_job(site, name) for name in ("first", "second")]
    assert [job["scheduler"] for job in jobs] == ["demo-pool", "second@demo-pool"]
    ids = {job["id"] for job in jobs}
    wait_for(lambda: ids <= {notice.data["id"] for notice in site.receiver.taken}, "both notices")
    (job,) = wait_for(lambda: [each for each in site.find("jobs", "name:first") if each["metrics"]], "the summary")
    assert str(site.host.run("id", "-u", "alice")) in json.dumps(job["metrics"]["scripts"]["uid"])
    assert "JobledgerStalledRuns" in site.host.run("condor_config_val", "-startd", "WANT_HOLD")
    wait_for(lambda: site.find("readings", "cores:12"), lambda: f"a reading: {site.log('collector')}")
    assert len(site.kibana.imports) == 1
    for service in site.ports:
        page(site, service, "readyz")


def test_only_the_proxys_group_reaches_the_site_and_a_user_sees_their_own_jobs(site):
    def jobs_seen(account, login):
        as_account = ("setpriv", f"--reuid={account}", f"--regid={account}", "--init-groups")
        return site.host.run(*as_account, "/usr/bin/python3", "-c", ASK_THE_SITE, login, check=False)

    (job,) = site.find("jobs", "name:first")
    assert job["id"] in jobs_seen("www-data", job["user"])
    assert job["id"] not in jobs_seen("www-data", "bob") != ""
    assert jobs_seen("alice", "olga") == ""


def test_the_pbs_producer_reads_a_closed_log_and_its_hook_is_imported(site):
    for day in (CAPTURE / "accounting").iterdir():
        site.host.path(f"/var/spool/pbs/server_priv/accounting/{day.name}").write_bytes(day.read_bytes())
    wait_for(lambda: site.find("jobs", "scheduler:pbs1"), lambda: f"a job of OpenPBS: {site.log('openpbs')}")
    hook = json.loads(site.host.path("/var/spool/pbs/hook.json").read_text())
    assert (hook["event"], hook["alarm"]) == ("jobobit", "5")
    assert "SPOOL: str = '/var/spool/jobledger-openpbs'" in hook["script"]


def test_each_secret_is_open_only_to_its_service(site):
    site.host.write("/root/secrets", "".join(f"{secret[:32]}\n" for secret in site.secrets.values()), 0o600)
    places = "/etc /opt/jobledger/current/bin /root/.ansible /run /tmp /var/lib/jobledger /var/tmp"
    holders = site.host.run("sh", "-c", f"grep -rlsFf /root/secrets {places}", check=False).split()
    # Four producers share one password.
    assert len(holders) == len(site.secrets) + 3

    def readable(account):
        as_account = ("setpriv", f"--reuid={account}", f"--regid={account}", "--init-groups")
        return set(site.host.run(*as_account, "sh", "-c", 'cat "$@" 2>/dev/null | cut -c-32', "-", *holders).split())

    assert readable("alice") == set()
    assert readable("jobledger-node") == {site.secrets["vault_kafka_node"][:32]}
    assert readable("condor") == {site.secrets["vault_kafka_producer"][:32]}
    node = tomllib.loads(site.host.path("/etc/jobledger/node/jobledger.toml").read_text())
    assert node.keys() == {"state_dir", "log", "kafka", "node", "metrics"}


def test_a_second_run_changes_nothing(site):
    before = files(site)
    assert site.play("site.yml").changed == []
    assert (site.actions, files(site)) == ([], before)
    assert len(site.kibana.imports) == 1


def test_the_confined_producers_can_still_ask_their_schedds(site):
    # Nothing else asks the second, and its producer started last.
    log = site.host.path("/var/log/condor/SecondLog")
    wait_for(lambda: "(QUERY_JOB_ADS" in log.read_text(), lambda: f"a resync: {site.log('schedd@second')}")
    for name in ("main", "second"):
        assert re.search(r"(?m)^jobledger_producer_resync_failures_total\S* 0", page(site, name, "metrics"))
    assert "WARNING" not in (site.log("schedd@main") + site.log("node")).upper()
    assert site.host.run("condor_config_val", "-schedd", "MAX_JOB_QUEUE_LOG_ROTATIONS") == "5"


def test_the_schedd_copies_the_policys_scores_and_doctor_is_content(site):
    (job,) = site.find("jobs", "name:first")
    assert site.find("runs", f'job:"{job["id"]}"')[0]["hs23_score"] == 12
    as_condor = ("setpriv", "--reuid=condor", "--regid=condor", "--init-groups", "/opt/jobledger/current/bin/jobledger")
    found = site.host.run(*as_condor, "doctor", "schedd", "--config", "/etc/jobledger/schedd-main/jobledger.toml")
    assert "The schedd copies TotalCpus to jobs" in found
    assert "HTCondor's configuration, and run" not in found
    assert "Resyncs fail" not in found


def test_the_agent_can_list_interfaces_and_the_consumer_cannot(site):
    ask = "import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)"
    probe = "/etc/systemd/system/jobledger-probe.service"
    for service in ("node", "consume"):
        unit = site.host.path(f"/etc/systemd/system/jobledger-{service}.service").read_text()
        unit = re.sub("ExecStart=.*", f"ExecStart=/opt/jobledger/current/bin/python -c '{ask}'", unit)
        site.host.write(probe, unit.replace("Type=notify", "Type=oneshot"))
        outcome = site.host.run("sh", "-c", "systemctl start jobledger-probe.service 2>&1 && echo seen; true")
        site.host.path(probe).unlink()
        assert outcome == "seen" if service == "node" else "Address family not supported" in outcome


def test_the_timers_service_prunes(site):
    site.host.run("systemctl", "start", "jobledger-prune.service")
    assert "Dropped 0 samples from before" in site.log("prune")
    assert site.host.path("/run/systemctl/jobledger-prune.timer.enabled").exists()


def test_the_timers_service_queues_summaries_that_the_senders_group_can_take(site):
    site.host.run("systemctl", "start", "jobledger-apel.service")
    as_sender = ("setpriv", "--reuid=www-data", "--regid=www-data", "--init-groups")
    taken = site.host.run(*as_sender, "sh", "-ec", "cd /var/spool/apel/outgoing; cat */*; rm */*")
    assert "Site: EXAMPLE" in taken
    assert "VO: cms" in taken
    assert site.host.path("/run/systemctl/jobledger-apel.timer.enabled").exists()


def test_wrong_settings_are_refused_while_the_service_goes_on(site):
    before = files(site)
    run = site.play("site.yml", "--tags=node", status=2, jobledger_node_settings={"node": {"intervall_seconds": 5}})
    assert re.search("settings of node were not changed.*Did you mean interval_seconds", run.output)
    assert (site.actions, files(site)) == ([], before)


def test_settings_that_would_stop_the_schedd_never_reach_it(site):
    before = files(site)
    wrong = {"JOB_TRANSFORM_Two": "SET A 1\nSET B 2", "NO-NAME!": 1}
    run = site.play("site.yml", "--tags=schedd", status=2, jobledger_schedd_htcondor=wrong)
    # The value of several lines, before it, is well-formed.
    assert re.search(r"Configuration Error Line 6\b", run.output)
    assert (site.actions, files(site)) == ([], before)


def test_an_upgrade_restarts_the_services_under_a_running_job(site):
    start_job(site, "across")
    old_release, old_hook = site.host.run("readlink", "/opt/jobledger/current"), site.host.path(HOOK).read_text()
    # Another build of the same version, as from a later commit.
    with zipfile.ZipFile(next(site.wheels.glob("jobledger-*.whl")), "a") as wheel:
        wheel.writestr("jobledger/later.py", "")
    # Meanwhile the site has added a hook of its own, which our file would hide.
    site.host.write("/usr/local/bin/site-hook", "#!/bin/sh\ntouch /home/alice/site-hook-ran\n", 0o755)
    own = "STARTER_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_UPDATE_JOB_INFO = /usr/local/bin/site-hook\n"
    site.host.write("/etc/condor/config.d/60-site.conf", own)
    site.variables["jobledger_schedd_instances"].pop("second")

    site.play("site.yml")

    restarted = [line.removeprefix("restart jobledger-") for line in site.actions if re.match("restart.*service", line)]
    assert restarted == [f"{unit}.service" for unit in UNITS if unit != "schedd@second"]
    assert "stop jobledger-schedd@second.service" in site.actions
    assert len(site.kibana.imports) == 2
    assert not site.host.path(old_release).exists()
    assert site.host.run("sh", "-c", "ls /opt/jobledger/current/lib/*/site-packages/jobledger/later.py")
    # The running job's starter still calls the old one.
    assert site.host.path(HOOK).read_text() == old_hook
    start_job(site, "after")
    wait_for(site.host.path("/home/alice/site-hook-ran").exists, "the site's own hook")
    finish_job(site, "across")


def test_removal_keeps_the_state_and_the_hook_of_a_running_job(site):
    run = site.play("remove.yml")
    assert "The hook stays" in run.output
    assert site.host.path(HOOK).exists()
    assert "jobledger" not in site.host.run("condor_config_val", "-dump").lower()
    assert site.host.run("pgrep", "-a", "jobledger", check=False) == ""
    assert site.host.run("sh", "-c", "find /etc /opt -name '*jobledger*'; ls /var/spool/pbs") == "server_priv"
    assert "jobledger" not in site.host.run("getfacl", "-pR", "/var/spool/pbs")
    kept = set(site.host.run("find", "/var/lib/jobledger", "-printf", "%P\\n").split())
    assert {"schedd-main/schedd.checkpoint", "schedd-second/schedd.checkpoint"} <= kept
    assert {"node/node.queue", "notify/outbox.db", "openpbs/openpbs.checkpoint"} <= kept


def test_a_purge_leaves_nothing_once_htcondor_is_done_with_the_hook(site):
    site.host.write("/home/alice/after.stop", "")
    wait_for(lambda: not site.host.run("pgrep", "condor_starter", check=False), "the job's end")
    site.host.write(copy := "/etc/condor/config.d/70-copy.conf", f"OTHER_HOOK_UPDATE_JOB_INFO = {HOOK}\n")
    script = (ANSIBLE / "roles/jobledger_node/files/delete-hook").read_text()
    said = site.host.run("sh", "-c", f"sh -s {HOOK.rpartition('/')[0]} /tmp/mark; echo $?", stdin=script)
    assert re.fullmatch("HTCondor's configuration still names the hook.*\n1", said)
    site.host.path(copy).unlink()

    site.play("remove.yml", "-e", "jobledger_purge=true")
    left = "find /etc /opt /usr/local /var -name '*jobledger*'; grep -h jobledger /etc/passwd /etc/group; true"
    assert site.host.run("sh", "-c", left) == ""
    job = site.submit("executable = /bin/true")
    wait_for(lambda: site.host.run("condor_history", job, "-af", "ExitCode") == "0", "a job with no hook")
