"""Jobs on a real startd, sampled through its hook, and found in real Elasticsearch by way of real Kafka."""

import json
import os
import re
import signal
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
from tests.support.worker_node import LOOPBACK, node_settings, pool_with_hook, start_agent, uncommented, write_program

PREFIX = "jobledger-sampled"
MEGABYTES = 200
HURRY = """
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 2
STARTER_UPDATE_INTERVAL_TIMESLICE = 0.9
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
# A job is a child of its starter, just as the hook is.
IMPOSTOR = """#!/usr/bin/python3
import json, os, socket, sys, time
path, victim, victim_pid, answers = sys.argv[1:]

def call(pid):
    ad = {"globaljobid": json.dumps(victim), "jobpid": str(pid), "jobcurrentstartdate": "1700000000"}
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(path)
        try:
            agent.sendall(json.dumps({"version": 1, "kind": "hello", "ad": ad}).encode() + b"\\n")
        except BrokenPipeError:
            pass
        return agent.recv(1000).decode().splitlines()[1]

heard = {"the victim's process": call(victim_pid)}
while (answer := call(os.getpid())) != "refused not_its_job":
    time.sleep(1.1)
heard["its own process"] = answer
heard["a flood"] = [call(os.getpid()) for _ in range(200)].count("refused too_often")
if not os.fork():
    heard["a child"] = call(os.getppid())
    json.dump(heard, open(answers, "w"))
    os._exit(0)
os.wait()
"""


class Site:
    def __init__(self, stack, kafka, search, jobledger):
        self.kafka, self.search, self.jobledger = kafka, search, jobledger
        self.pool = stack.enter_context(closing(pool_with_hook(jobledger, self._prepare, _with_a_rule_for_each_wish)))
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
            stall_seconds=6,
            chirp_summary=True,
        )
        configure_pipeline(self.jobledger, PREFIX, self.kafka, self.search, pool.queue_log, node=node)
        old_hook = write_program(
            pool.folder / "old.sh", f"#!/bin/sh\ngrep ^JobBatchName >> {pool.work}/old.$(id -un)\n"
        )
        prepare = write_program(pool.folder / "prepare.sh", f"#!/bin/sh\ncat > /dev/null; touch {pool.work}/prepared\n")
        pool.add_configuration(f"{HURRY}OLD_HOOK_UPDATE_JOB_INFO = {old_hook}\nSTAGE_HOOK_PREPARE_JOB = {prepare}\n")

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
            ended = {sample.run_start_time for sample in sent if sample.summary and sample.summary.final}
            counted = (job["metrics"] or {}).get("samples")
            return len(ended) == job["run_count"] and counted == len({sample.time for sample in sent})

        return self.job(job_id, lambda job: job["state"] == "finished" and is_whole(job))

    def sent(self):
        return [decode(message.value()) for message in messages_in(self.kafka, f"{PREFIX}.samples")]


def _with_a_rule_for_each_wish(printed):
    rules = {"HOLD_JobledgerHold": "hold", "HOLD_JobledgerRequeue": "requeue", "REMOVE_JobledgerRemove": "remove"}
    narrowed = (
        f'SYSTEM_PERIODIC_{rule} = $(SYSTEM_PERIODIC_{rule}) && Wish =?= "{wish}"\n' for rule, wish in rules.items()
    )
    return uncommented(printed, "SYSTEM_PERIODIC") + "".join(narrowed)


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
    os.mkfifo(site.pool.work / "alarm")
    (site.pool.work / "alarm").chmod(0o666)
    retries = f'executable = retries.sh\narguments = {site.pool.work}/tried\nmax_retries = 1\n+Wish = "hold"\nqueue'
    # As when the word that it has stalled reaches the shadow only with its exit.
    wakes = 'executable = /bin/cat\narguments = alarm\n+Wish = ExitCode =?= 0 ? "remove" : "nothing"\nqueue'
    secret = 'environment = "TOKEN=CANARYTOKEN"'
    return {
        "burner": site.work("burner", f'transfer_input_files = own.sh\n+MetricsScript = "own.sh"\n{secret}', MEGABYTES),
        "busy": site.work("busy", '+Wish = "hold"\n+MetricsWatchFile = "worker.py"\n+HookKeyword = "OLD"'),
        "evicted": site.work("evicted", 'transfer_input_files = broken.sh\n+MetricsScript = "broken.sh"', user="bob"),
        "restarts": site.work("restarts", 'checkpoint_exit_code = 85\n+HookKeyword = "STAGE"'),
        "retries": site.pool.submit("alice", "retries", retries),
        "wakes": site.pool.submit("alice", "wakes", wakes),
        **{wish: site.sleep(wish, f'+Wish = "{wish}"') for wish in ("hold", "requeue", "remove", "nothing")},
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
    rated = samples[: samples.index(steady[-1]) + 1]
    from_rates = sum(
        later["values"].get("cpu_cores", 0) * (seconds(later) - seconds(earlier)) for earlier, later in pairwise(rated)
    )
    assert from_rates == pytest.approx(truth(rated[-1]) - truth(rated[0]), rel=0.1)

    series = burner["metrics"]["series"]
    assert series["memory_bytes"]["peak"] == max(sample["values"].get("memory_bytes", 0) for sample in samples)
    assert {"scratch_bytes", "written_bytes", "swap_bytes"} <= series.keys()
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
    first, second = ([seconds(sample) for sample in samples if sample["run"] == run["id"]] for run in runs)
    assert [len(first), len(second)] == [run["metrics"]["samples"] for run in runs]
    # The last of a run is taken after its end.
    assert seconds(runs[0], "start_time") <= first[0] < first[-2] < seconds(runs[1], "start_time") + 1
    assert seconds(runs[1], "start_time") <= second[0]
    assert job["metrics"]["script_problems"] == {"MetricsScript": "it exited with code 3"}
    assert job["metrics"]["scripts"].keys() == {"shared", "uid"}
    assert "script_failed" in job["flags"]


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


def test_a_sleeping_job_is_dealt_with_as_the_site_chose_and_a_busy_one_is_not(site, jobs):
    reason = "The job stalled: no CPU, no I/O and no progress for 6 seconds"
    site.job(jobs["hold"], lambda job: job["state"] == "held" and "stalled" in job["flags"])
    assert site.pool.attribute(jobs["hold"], "HoldReason") == reason
    assert site.job(jobs["remove"], lambda job: job["state"] == "finished")["outcome"] == "removed"
    assert " ".join(site.pool.history(jobs["remove"], "RemoveReason")) == reason
    # It stalls anew in its second run, and is not held for the first one's stall.
    site.samples(jobs["requeue"], lambda samples: len({each["run"] for each in samples if each["stalled"]}) >= 2)
    assert reason in {site.pool.attribute(jobs["requeue"], name) for name in ("LastHoldReason", "HoldReason")}
    site.pool.run("root", "condor_rm", jobs["requeue"])

    assert site.job(jobs["nothing"], lambda job: "stalled" in job["flags"])["state"] == "running"
    assert site.agent.metric("jobledger_node_stalled_jobs") >= 1
    busy = site.samples(jobs["busy"], lambda samples: seconds(samples[-1]) - seconds(samples[0]) > 15)
    assert not any(sample["stalled"] for sample in busy)
    assert site.job(jobs["busy"])["hold_count"] == 0
    assert len(WORKER) in {sample["values"].get("watched_file_bytes") for sample in busy}


def test_a_stalled_job_that_wakes_and_ends_keeps_its_result(site, jobs):
    site.samples(jobs["wakes"], lambda samples: sum(sample["stalled"] for sample in samples) >= 3)
    (site.pool.work / "alarm").write_text("")
    assert site.pool.history(jobs["wakes"], "JobStatus", "ChirpJobledgerStalled") == ["4", "true"]


def test_an_earlier_runs_exit_code_does_not_spare_a_stalled_job(site, jobs):
    job = site.job(jobs["retries"], lambda job: job["state"] in ("held", "finished"))
    assert (job["state"], job["run_count"]) == ("held", 2)


def test_the_sites_hooks_still_run_for_the_jobs_that_ask_for_them(site, jobs):
    site.samples(jobs["busy"], bool)
    site.samples(jobs["restarts"], bool)
    assert set((site.pool.work / "old.alice").read_text().splitlines()) == {'JobBatchName = "busy"'}
    assert (site.pool.work / "prepared").exists()


def test_a_job_can_neither_speak_for_another_nor_flood_the_agent(site, jobs):
    pool, victim = site.pool, site.job(jobs["busy"])
    victim_pid = pool.run("root", "pgrep", "-o", "-f", f"python3 .*{pool.work}/busy ")
    pool.write("impostor.py", IMPOSTOR)
    arguments = f"{pool.folder}/agent/node.sock {victim['id']} {victim_pid} {pool.work}/answers"
    # Under a keyword that has no hooks, so that only the job itself calls.
    impostor = pool.submit(
        "bob", "impostor", f'executable = impostor.py\narguments = {arguments}\n+HookKeyword = "NONE"\nqueue'
    )
    edited = site.work("edited", "hold = true", user="bob")
    pool.run("bob", "condor_qedit", edited, "GlobalJobId", json.dumps(victim["id"]))
    pool.run("bob", "condor_release", edited)

    assert site.job(impostor, lambda job: job["state"] == "finished")["outcome"] == "succeeded"
    heard = json.loads((pool.work / "answers").read_text())
    assert heard.pop("a flood") > 100
    assert heard == {
        "the victim's process": "refused not_its_job",
        "its own process": "refused not_its_job",
        "a child": "refused not_a_hook",
    }
    site.agent.wait_until(lambda: site.agent.log.count("does not confirm") >= 2, "both to be refused")
    site.stop("edited")
    assert {(sample.owner, sample.slot) for sample in site.sent() if sample.id == victim["id"]} == {
        ("alice", site.samples(jobs["busy"], bool)[0]["slot"])
    }


def test_doctor_finds_the_node_in_order(site, jobs):
    tools = site.jobledger.folder / "bin"
    tools.mkdir()
    write_program(tools / "condor_status", site.pool.tool_outside("condor_status"))
    environment = {"PATH": f"{tools}:{os.environ['PATH']}", "JOBLEDGER_METRICS_LISTEN": "off"}
    lines = site.jobledger("doctor", status=None, **environment).stdout
    for fact in ("The agent answers", "The startd answers", "Kafka has the topic", "Every user can run the script"):
        assert f"ok       {fact}" in lines
    assert "busy slots: 0" not in lines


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
