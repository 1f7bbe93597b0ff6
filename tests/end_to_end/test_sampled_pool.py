"""Jobs on a real startd, sampled and found in real Elasticsearch by way of real Kafka.

Only jobs that ask for a hook keyword run the hook.
"""

import json
import os
import re
import signal
import time
from contextlib import ExitStack, closing
from datetime import datetime
from itertools import pairwise

import pytest

from jobledger_consumers.amounts import size
from jobledger_schemas import decode
from tests.servers import machine
from tests.servers.machine import wait_for
from tests.support.command import Jobledger
from tests.support.pipeline import configure_pipeline, messages_in
from tests.support.worker_node import LOOPBACK, node_settings, pool_with_hook, start_agent, tools_outside, write_program

PREFIX = "jobledger-sampled"
MEGABYTES = 200
HURRY = """
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 2
STARTER_UPDATE_INTERVAL_TIMESLICE = 0.9
POLLING_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 2
PERIODIC_EXPR_TIMESLICE = 0.9
SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY = 1
"""
# Uses a third of a core in a child, which notes its own use. Each start ends when its own file appears.
WORKER = """#!/usr/bin/python3
import os, sys, time
path, megabytes = sys.argv[1], int(sys.argv[2])
with open(path + ".starts", "a") as starts:
    starts.write(".")
stop = f"{path}.stop{os.path.getsize(path + '.starts')}"
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
held = b"x" * (megabytes << 20)
with open(path + ".trace", "a", buffering=1) as trace:
    while not os.path.exists(stop):
        until = time.process_time() + (0.02 if megabytes else 0.004)
        while time.process_time() < until:
            pass
        print(time.time(), time.process_time(), file=trace)
        time.sleep(0.04)
sys.exit(int(open(stop).read() or 0))
"""
# Next to no CPU, and no I/O that the agent could count.
TRICKLE = "#!/usr/bin/python3\nimport time\nwhile True:\n    print(flush=True)\n    time.sleep(2)\n"
HOOKED = '+HookKeyword = "JOBLEDGER"'
# All that an owner could hope to pass off as the slot's own.
FORGED = """+JobPid = 1
+JobId = "1.0"
+JobStart = 5
+JobCurrentStartDate = 7
+RemoteUser = "alice@example.org"
+RemoteScheddName = "other"
+ScheddName = "other"
+IsDataSlot = true
+DiskUsage = 5000
+CPUsUsage = 1e999
+GPUsAverageUsage = 3
+JobledgerStalledAt = time()
+JobledgerStalledRuns = strcat(TARGET.Name, "/", TARGET.JobId, "/", TARGET.JobStart)
+Wish = "hold"
hold = true"""


class Site:
    def __init__(self, stack, kafka, search, jobledger):
        self.kafka, self.search, self.jobledger = kafka, search, jobledger
        self.pool = stack.enter_context(closing(pool_with_hook(jobledger, self._prepare, self._amend)))
        jobledger("setup")
        jobledger.start("produce", "schedd")
        self.consumer = jobledger.start("consume")
        self.agent = start_agent(jobledger, self.pool)
        stack.callback(lambda: self.agent.kill())
        self.pool.write("worker.py", WORKER)

    def _prepare(self, pool):
        site_script = write_program(pool.folder / "site-probe.sh", '#!/bin/sh\necho "shared 1"\necho "uid $(id -u)"\n')
        node = node_settings(
            pool,
            interval_seconds=1,
            script_interval_seconds=2,
            scripts=[site_script],
            user_scripts=True,
            stall_seconds=3,
            chirp_summary=True,
        )
        configure_pipeline(self.jobledger, PREFIX, self.kafka, self.search, pool.queue_log, node=node)
        old_hook = write_program(
            pool.folder / "old.sh", f"#!/bin/sh\ngrep ^JobBatchName >> {pool.work}/old.$(id -un)\n"
        )
        prepare = write_program(pool.folder / "prepare.sh", f"#!/bin/sh\ncat > /dev/null; touch {pool.work}/prepared\n")
        pool.add_configuration(f"{HURRY}OLD_HOOK_UPDATE_JOB_INFO = {old_hook}\nSTAGE_HOOK_PREPARE_JOB = {prepare}\n")

    def _amend(self, printed):
        """The hook only for jobs that ask, none of its help in naming runs, and a rule for each wish."""
        text = re.sub(r"(?m)^(STARTER_DEFAULT_JOB_HOOK_KEYWORD|STARTD_JOB_ATTRS) .*", "", printed)
        for wish in ("hold", "requeue", "remove"):
            rule = self.jobledger("hook", "stalls", wish).stdout.replace("JOBLEDGER_STALLED", f"STALLED_{wish}")
            text += rule.replace("((MY.Activity", f'((TARGET.Wish =?= "{wish}" && MY.Activity')
        return text + "STARTD_CRON_JOBLIST = JOBLEDGER\nSTARTD_CRON_JOBLEDGER_PERIOD = 1s\n"

    def work(self, name, extra="", megabytes=0, user="alice"):
        files = "should_transfer_files = YES\nexecutable = worker.py\nrequest_memory = 400"
        return self.pool.submit(user, name, f"{files}\narguments = {self.pool.work / name} {megabytes}\n{extra}\nqueue")

    def sleep(self, name, extra=""):
        description = f"executable = /bin/sleep\ntransfer_executable = false\narguments = 900\n{extra}\nqueue"
        return self.pool.submit("alice", name, description)

    def stop(self, name, start=1, code=0):
        self.pool.write("stop", str(code))
        (self.pool.work / "stop").rename(self.pool.work / f"{name}.stop{start}")

    def find(self, kind, **wanted):
        query = {"bool": {"filter": [{"term": {name: value}} for name, value in wanted.items()]}}
        return self.search.documents(f"{PREFIX}-{kind}-*", query=query, size=1000)

    def job(self, job_id, condition=lambda job: True):
        def found():
            return [job for job in self.find("jobs", job_id=job_id) if condition(job)]

        return wait_for(found, lambda: f"{self.find('jobs', job_id=job_id)}; the agent says: {self.agent.log}")[0]

    def samples(self, job_id, condition):
        job = self.job(job_id)

        def found():
            samples = sorted(self.find("samples", job=job["id"]), key=lambda sample: sample["@timestamp"])
            return samples and condition(samples) and samples

        return self.agent.wait_until(found, f"samples of {job_id}")

    def finished(self, job_id):
        """Its record, once that counts every sample up to the last of each run."""

        def is_whole(job):
            sent = [sample for sample in self.sent() if sample.id == job["id"]]
            sampled = {(sample.run_start_time, sample.slot) for sample in sent}
            ended = {(each.run_start_time, each.slot) for each in sent if each.summary and each.summary.final}
            counted = (job["metrics"] or {}).get("samples")
            return ended == sampled and counted == len({(sample.time, sample.slot) for sample in sent})

        return self.job(job_id, lambda job: job["state"] == "finished" and is_whole(job))

    def sent(self):
        return [decode(message.value()) for message in messages_in(self.kafka, f"{PREFIX}.samples")]


def seconds(document, field="@timestamp"):
    return datetime.fromisoformat(document[field]).timestamp()


@pytest.fixture(scope="module")
def site(kafka, elasticsearch8, tmp_path_factory):
    with ExitStack() as stack:
        jobledger = stack.enter_context(closing(Jobledger(tmp_path_factory.mktemp("sampled"))))
        try:
            site = Site(stack, kafka, elasticsearch8, jobledger)
        except machine.CannotRunHereError as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"HTCondor cannot run here: {error}")
        yield site


@pytest.fixture(scope="module")
def jobs(site):
    """All at once, so that they run side by side."""
    site.pool.write(
        "own.sh", '#!/bin/sh\necho "shared 2"\necho "answer 42"\ngrep -c "^JobPid = $1$" | sed "s/^/ads /"\n'
    )
    site.pool.write("broken.sh", "#!/bin/sh\necho 'lost 1'\nexit 3\n")
    # It fails at once, then stalls, and ends in good order when it is told to go.
    site.pool.write("retries.sh", '#!/bin/sh\nmkdir "$1" && exit 1\ntrap "exit 0" TERM\nsleep 900 &\nwait\n')
    site.pool.write("trickle.py", TRICKLE)
    retries = f'executable = retries.sh\narguments = {site.pool.work}/tried\nmax_retries = 1\n+Wish = "hold"\nqueue'
    parallel = 'universe = parallel\nmachine_count = 2\n+Wish = "hold"'
    secret = 'environment = "TOKEN=CANARYTOKEN"'
    return {
        "burner": site.work(
            "burner", f'{HOOKED}\ntransfer_input_files = own.sh\n+MetricsScript = "own.sh"\n{secret}', MEGABYTES
        ),
        "busy": site.work("busy", '+Wish = "hold"\n+MetricsWatchFile = "worker.py"\n+HookKeyword = "OLD"'),
        "evicted": site.work("evicted", user="bob"),
        "broken": site.work("broken", f'{HOOKED}\ntransfer_input_files = broken.sh\n+MetricsScript = "broken.sh"'),
        "restarts": site.work("restarts", "checkpoint_exit_code = 85"),
        "staged": site.sleep("staged", '+HookKeyword = "STAGE"'),
        "parallel": site.sleep("parallel", parallel),
        "retries": site.pool.submit("alice", "retries", retries),
        "trickle": site.pool.submit("alice", "trickle", 'executable = trickle.py\n+Wish = "hold"\nqueue'),
        **{wish: site.sleep(wish, f'+Wish = "{wish}"') for wish in ("hold", "remove", "nothing")},
        # As if it had run once already, to save time.
        "requeue": site.sleep("requeue", '+Wish = "requeue"\n+NumJobStarts = 1'),
    }


def with_enough_cpu(samples):
    return [sample for sample in samples if sample["values"].get("cpu_seconds", 0) > 2]


@pytest.fixture(scope="module")
def burner(site, jobs):
    site.samples(jobs["burner"], lambda samples: len(with_enough_cpu(samples)) >= 4)
    site.stop("burner")
    return site.finished(jobs["burner"])


def test_samples_are_within_a_tenth_of_what_the_job_itself_measured(site, burner):
    samples = site.samples(burner["job_id"], lambda samples: len(samples) == burner["metrics"]["samples"])
    trace = [tuple(map(float, line.split())) for line in (site.pool.work / "burner.trace").read_text().splitlines()]

    def truth(sample):
        return min(trace, key=lambda noted: abs(noted[0] - seconds(sample)))[1]

    steady = [sample for sample in with_enough_cpu(samples) if seconds(sample) < trace[-1][0]]
    assert len(steady) >= 3
    for sample in steady:
        assert sample["values"]["cpu_seconds"] == pytest.approx(truth(sample), rel=0.1)
        assert sample["values"]["memory_bytes"] == pytest.approx(MEGABYTES << 20, rel=0.1)
        assert sample["values"]["processes"] == 2
    # The job notes nothing until it has filled its memory, which takes CPU too.
    rated = [sample for sample in samples if trace[0][0] < seconds(sample) < trace[-1][0]]
    from_rates = sum(
        later["values"].get("cpu_cores", 0) * (seconds(later) - seconds(earlier)) for earlier, later in pairwise(rated)
    )
    assert from_rates == pytest.approx(truth(rated[-1]) - truth(rated[0]), rel=0.1)

    series = burner["metrics"]["series"]
    assert series["memory_bytes"]["peak"] == max(sample["values"].get("memory_bytes", 0) for sample in samples)
    assert {"scratch_bytes", "swap_bytes"} <= series.keys()
    assert "oom_kills" not in series
    assert 0 < burner["metrics"]["sampled_fraction"] <= 1
    assert burner["outcome"] == "succeeded"


def test_the_record_has_the_values_of_the_sites_script_and_the_users(site, burner):
    metrics = burner["metrics"]
    alice = int(site.pool.run("alice", "id", "-u"))
    assert {name: totals["last"] for name, totals in metrics["scripts"].items()} == {
        "shared": 1,
        "uid": alice,
        "answer": 42,
        "ads": 1,
    }
    assert metrics["script_problems"] == {"MetricsScript": "the name shared belongs to a script of the site"}


def test_history_has_the_chirped_summary(site, burner):
    answer, memory = site.pool.history(burner["job_id"], "ChirpJobledgerScript_answer", "ChirpJobledgerMemoryBytesPeak")
    assert (int(answer), int(memory)) == (42, pytest.approx(MEGABYTES << 20, rel=0.1))


def test_an_evicted_jobs_samples_fall_in_the_right_runs(site, jobs):
    site.samples(jobs["evicted"], lambda samples: len(samples) >= 3)
    site.pool.run("root", "condor_vacate_job", jobs["evicted"])
    site.samples(jobs["evicted"], lambda samples: sum(each["run"] != samples[0]["run"] for each in samples) >= 3)
    site.stop("evicted", start=2)
    job = site.finished(jobs["evicted"])
    samples = site.samples(jobs["evicted"], lambda samples: len(samples) == job["metrics"]["samples"])

    def settled():
        runs = sorted(site.find("runs", job=job["id"]), key=lambda run: run["number"])
        return (
            sum(run["metrics"]["samples"] for run in runs if run["metrics"] and run["ended"]) == len(samples) and runs
        )

    runs = wait_for(settled, "both runs")
    assert [run["ended"] for run in runs] == ["evicted", "exited"]
    named = sorted({sample["run"] for sample in samples})
    first, second = ([seconds(sample) for sample in samples if sample["run"] == run] for run in named)
    assert [len(first), len(second)] == [run["metrics"]["samples"] for run in runs]
    # The last of a run is taken after its end.
    assert seconds(runs[0], "start_time") <= first[0] < first[-2] < seconds(runs[1], "start_time") + 1
    assert seconds(runs[1], "start_time") <= second[0]
    assert job["metrics"]["scripts"] == {}
    shown = json.loads(site.jobledger("show", jobs["evicted"], "--json").stdout)
    assert {sample["run"] for sample in shown["samples"]} == {run["id"] for run in runs}


def test_a_script_that_fails_is_flagged(site, jobs):
    site.samples(jobs["broken"], lambda samples: any(sample["script_values"] for sample in samples))
    site.stop("broken")
    job = site.finished(jobs["broken"])
    assert job["metrics"]["script_problems"] == {"MetricsScript": "it exited with code 3"}
    assert (job["metrics"]["scripts"].keys(), "script_failed" in job["flags"]) == ({"shared", "uid"}, True)


def test_a_job_that_restarts_from_a_checkpoint_keeps_its_watch(site, jobs):
    before = site.samples(jobs["restarts"], lambda samples: len(samples) >= 3)
    site.stop("restarts", code=85)
    wait_for(lambda: (site.pool.work / "restarts.starts").read_text() == "..", "the second start")
    restarted = (site.pool.work / "restarts.starts").stat().st_mtime
    site.samples(jobs["restarts"], lambda samples: sum(seconds(each) > restarted for each in samples) >= 4)
    site.stop("restarts", start=2)
    job = site.finished(jobs["restarts"])
    sent = [sample for sample in site.sent() if sample.id == job["id"]]
    assert len({sample.summary.first_time for sample in sent if sample.summary}) == 1
    used = [sample.values["cpu_seconds"] for sample in sent if "cpu_seconds" in sample.values]
    assert used == sorted(used)
    assert used[-1] > used[len(before)]


def test_each_node_of_a_parallel_job_joins_its_one_run(site, jobs):
    site.samples(jobs["parallel"], lambda samples: len({each["slot"] for each in samples if each["stalled"]}) == 2)
    site.pool.run("root", "condor_rm", jobs["parallel"])
    job = site.finished(jobs["parallel"])
    wait_for(
        lambda: [run["metrics"]["samples"] for run in site.find("runs", job=job["id"])] == [job["metrics"]["samples"]],
        "the run's samples",
    )


def test_an_earlier_runs_exit_code_does_not_spare_a_stalled_job(site, jobs):
    job = site.job(jobs["retries"], lambda job: job["state"] in ("held", "finished"))
    assert (job["state"], site.pool.attribute(jobs["retries"], "NumJobStarts")) == ("held", "2")


def test_the_sites_hooks_still_run_for_the_jobs_that_ask_for_them(site, jobs):
    site.samples(jobs["busy"], bool)
    site.samples(jobs["staged"], bool)
    assert set((site.pool.work / "old.alice").read_text().splitlines()) == {'JobBatchName = "busy"'}
    assert (site.pool.work / "prepared").exists()


def test_nothing_that_an_owner_sets_is_believed(site, jobs):
    pool, other = site.pool, site.job(jobs["busy"])
    forged = site.work("forged", FORGED, user="bob")
    own_id = site.job(forged)["id"]
    pool.run("bob", "condor_qedit", forged, "GlobalJobId", json.dumps(f"other#{jobs['busy']}#{own_id.split('#')[2]}"))
    pool.run("bob", "condor_release", forged)
    samples = site.samples(forged, lambda samples: len(samples) > 2)
    site.stop("forged")
    job = site.finished(forged)
    assert (job["outcome"], job["run_count"]) == ("succeeded", 1)
    assert {(sample["owner"], sample["values"].get("gpus_busy")) for sample in samples} == {("bob", None)}
    assert max(sample["values"].get("scratch_bytes") or 0 for sample in samples) < 1_000_000
    assert job["metrics"]["series"]["processes"]["peak"] == 2
    assert {sample.owner for sample in site.sent() if sample.id == other["id"]} == {"alice"}


def test_doctor_finds_the_node_in_order_but_for_the_hook(site, jobs):
    environment = {"PATH": tools_outside(site.pool), "JOBLEDGER_METRICS_LISTEN": "off"}
    lines = site.jobledger("doctor", status=1, **environment).stdout
    for fact in ("The agent answers", "The startd answers", "Kafka has the topic", "Every user can run the script"):
        assert f"ok       {fact}" in lines
    assert "PROBLEM  The hook is installed on HTCondor 23.9.6" in lines
    assert "busy slots: 0" not in lines


def test_a_sleeping_job_is_dealt_with_as_the_site_chose_and_a_busy_one_is_not(site, jobs):
    reason = "The job stalled: it showed no sign of life for 3 seconds"
    site.job(jobs["hold"], lambda job: job["state"] == "held" and "stalled" in job["flags"])
    assert site.pool.attribute(jobs["hold"], "HoldReason").endswith(reason)
    assert site.job(jobs["remove"], lambda job: job["state"] == "finished")["outcome"] == "removed"
    assert " ".join(site.pool.history(jobs["remove"], "RemoveReason")) == reason
    # It stalls anew in each run, and none is cut short for the stall of the one before.
    site.job(jobs["requeue"], lambda job: job["state"] == "held")
    assert site.pool.attribute(jobs["requeue"], "NumJobStarts") == "3"
    site.samples(jobs["requeue"], lambda samples: len({each["run"] for each in samples if each["stalled"]}) == 2)

    assert site.job(jobs["nothing"], lambda job: "stalled" in job["flags"])["state"] == "running"
    assert site.agent.metric("jobledger_node_stalled_jobs") >= 1
    busy = site.samples(jobs["busy"], lambda samples: seconds(samples[-1]) - seconds(samples[0]) > 15)
    assert not any(sample["stalled"] for sample in busy)
    assert [site.job(jobs[name])["hold_count"] for name in ("busy", "trickle", "parallel")] == [0, 0, 0]
    assert not any(sample["stalled"] for sample in site.samples(jobs["trickle"], lambda samples: len(samples) > 10))
    assert len(WORKER) in {sample["values"].get("watched_file_bytes") for sample in busy}


def test_the_startd_acts_on_no_old_verdict_and_on_none_about_another_run(site, jobs):
    def publish(runs, age):
        now = int(time.time())
        (site.pool.folder / "agent/stalled.ad").write_text(f'StalledRuns = "{runs}"\nStalledAt = {now - age}\n')
        wait_for(lambda: slot("JobledgerStalledAt") == [str(now - age)], "the startd to read it")

    def slot(*names):
        address = (site.pool.folder / "log/.startd_address").read_text().split()[0]
        query = ("condor_status", "-direct", address, "-constraint", f'JobId == "{job}"', "-af", *names)
        return site.pool.run("bob", *query).split()

    job = jobs["trickle"]
    name, start = slot("Name", "JobStart")
    rule = site.pool.run("root", "condor_config_val", "STALLED_hold").replace('TARGET.Wish =?= "hold"', "true")
    site.agent.process.send_signal(signal.SIGSTOP)
    try:
        for runs, age in ((f"{name}/{job}/{start}", 31), (f"{name}/{job}/{int(start) - 1},{name}/0.0/{start}", 0)):
            publish(runs, age)
            assert slot(rule) == ["false"]
        publish(f"{name}/0.0/0", 1)
        assert site.pool.attribute(job, "JobStatus") == "2"
        (site.pool.folder / "agent/stalled.ad").write_text(
            f'StalledRuns = "{name}/{job}/{start}"\nStalledAt = {int(time.time())}\n'
        )
        wait_for(lambda: site.pool.attribute(job, "JobStatus") == "5", "a fresh verdict to hold it")
    finally:
        site.agent.process.send_signal(signal.SIGCONT)


def test_a_run_keeps_its_watch_through_a_reconnect_and_a_restart_of_the_agent(site, jobs):
    site.agent.stop()
    site.pool.run("root", "condor_rm", jobs["nothing"])
    site.pool.restart_schedd(signal.SIGKILL)
    site.agent = start_agent(site.jobledger, site.pool)
    wait_for(lambda: site.pool.attribute(jobs["busy"], "TotalJobReconnectAttempts").isdigit(), "the reconnect")
    count = len(site.samples(jobs["busy"], bool))
    site.samples(jobs["busy"], lambda samples: len(samples) > count + 2)
    site.stop("busy")
    job = site.finished(jobs["busy"])
    assert job["run_count"] == 1
    sent = [sample for sample in site.sent() if sample.id == job["id"]]
    assert len({(each.run_start_time, each.summary.first_time) for each in sent if each.summary}) == 1
    assert sum(sample.summary is not None for sample in sent) <= len(sent).bit_length() + 3
    site.finished(jobs["nothing"])


def test_jobs_finish_while_the_agent_hangs_or_is_stopped(site, jobs):
    for name, ail in (("frozen", lambda: site.agent.process.send_signal(signal.SIGSTOP)), ("gone", site.agent.kill)):
        ail()
        job_id = site.work(name, '+HookKeyword = "OLD"')
        # The site's hook runs beside ours, so its third call shows that ours has had the job's pid.
        wait_for(lambda name=name: (site.pool.work / "old.alice").read_text().count(name) >= 3, "calls of the hook")
        site.stop(name)
        job = site.job(job_id, lambda job: job["state"] == "finished")
        assert (job["outcome"], job["run_count"], job["metrics"]) == ("succeeded", 1, None)
        assert job["cpu_seconds"] is not None


def test_one_machine_joins_samples_and_records_and_gives_a_command_the_summary(site, tmp_path):
    site.agent.kill()
    pool, notices = site.pool, tmp_path / "notices"
    command = ["sh", "-c", 'cat > "$0.new" && mv "$0.new" "$0"', notices]
    with closing(Jobledger(tmp_path)) as jobledger:
        jobledger.environment |= pool.environment | LOOPBACK
        jobledger.configure(
            labels=["Wish"],
            webhooks=[
                {"name": "end", "command": command, "labels": {"Wish": "told"}}
                | {"metrics": True, "metrics_wait_seconds": 120}
            ],
            node=node_settings(pool, interval_seconds=1),
        )
        run = jobledger.start("run")
        job_id = site.work("alone", '+Wish = "told"', megabytes=100)

        def samples():
            return [sample for sample in jobledger.export("samples") if f"#{job_id}#" in sample["job"]]

        run.wait_until(
            lambda: sum((each["values"].get("memory_bytes") or 0) > 100 << 20 for each in samples()) > 2, job_id
        )
        site.stop("alone")
        run.wait_until(notices.exists, "the command")
        run.stop()
        (job,) = (job for job in jobledger.export("jobs") if job["job_id"] == job_id)
        assert (job["outcome"], job["metrics"]["samples"]) == ("succeeded", len(samples()))
        peak = job["metrics"]["series"]["memory_bytes"]["peak"]
        assert peak == pytest.approx(100 << 20, rel=0.1)
        assert json.loads(notices.read_text())["data"]["metrics"] == job["metrics"]
        shown = jobledger("show", job_id).stdout
        assert re.search(r"CPU of run 1\n +0\.\d\d cores \|.*[█#]", shown)
        assert re.search(rf"Memory of run 1\n +{re.escape(size(peak))} \|.*[█#]", shown)


def test_no_secret_leaves_the_node(site, jobs):
    messages = messages_in(site.kafka, f"{PREFIX}.samples")
    assert messages
    assert not any(b"CANARY" in message.value() for message in messages)
    logs = "".join(log.read_text() for log in site.jobledger.folder.glob("agent-*.log"))
    assert "CANARY" not in logs
    assert "ERROR" not in logs
