"""`hook htcondor` and `doctor`, with HTCondor's own reader of its configuration."""

import sys
import tempfile
from pathlib import Path

import pytest

from jobledger_producers.htcondor.node.hook.files import read_hook
from tests.servers.machine import IS_ROOT, free_port
from tests.support.worker_node import write_program


class Host:
    def __init__(self, jobledger, folder):
        self.jobledger, self.folder, self.hooks = jobledger, folder, folder / "libexec/jobledger"
        self.python = write_program(folder / "python", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        self.old = write_program(folder / "old", "#!/bin/sh\n")
        self.condor_config, self._printed = folder / "condor_config", ""
        self.condor_config.write_text(f"LOG = {folder}\nNETWORK_INTERFACE = 127.0.0.1\n")
        self.run_version("25.0.14")
        jobledger.environment["CONDOR_CONFIG"] = str(self.condor_config)
        jobledger.configure(node={"socket": folder / "node.sock"})

    def run_version(self, version):
        (self.folder / ".startd_address").write_text(f"<127.0.0.1:{free_port()}>\n$CondorVersion: {version} $\n")

    def add(self, text):
        self.condor_config.write_text(self.condor_config.read_text() + text.format(old=self.old) + "\n")

    def install(self, *options):
        """The settings that it printed, which take the place of those that it printed before."""
        printed = self.jobledger("hook", "htcondor", self.hooks, "--python", self.python, *options).stdout
        self.condor_config.write_text(self.condor_config.read_text().replace(self._printed, "") + printed)
        self._printed = printed
        return dict(line.split(" = ") for line in printed.splitlines() if line and not line.startswith("#"))

    def doctor(self):
        """Its lines of each level. No agent or startd runs here."""
        printed = self.jobledger("doctor", status=1, JOBLEDGER_METRICS_LISTEN="off").stdout
        lines = [line.split(None, 1) for line in printed.splitlines() if line.startswith(" ")]
        about_hooks = [(level, text) for level, text in lines if "No agent" not in text and "startd" not in text]
        return {level: "\n".join(text for each, text in about_hooks if each == level) for level, _ in about_hooks}


@pytest.fixture
def host(jobledger):
    # Users must be able to reach a hook, and pytest's folders are private.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Host(jobledger, Path(name))


@pytest.mark.parametrize(
    ("site", "keyword_lines", "chained"),
    [
        ("", {"STARTER_JOB_HOOK_KEYWORD": "JOBLEDGER"}, {"JOBLEDGER": False}),
        ("STARTER_JOB_HOOK_KEYWORD = site\nSTARTER.Site_HOOK_UPDATE_JOB_INFO = {old}", {}, {"SITE": True}),
        ("STARTER_DEFAULT_JOB_HOOK_KEYWORD = A\nB_HOOK_UPDATE_JOB_INFO = {old}", {}, {"A": False, "B": True}),
        (
            "MY_B_HOOK_JOB_EXIT = {old}\nC_HOOK_UPDATE_JOB_INFO = {old}\nD_HOOK_PREPARE_JOB =",
            {"STARTER_DEFAULT_JOB_HOOK_KEYWORD": "JOBLEDGER"},
            {"JOBLEDGER": False, "MY_B": False, "C": True},
        ),
    ],
    ids=["no hooks", "a forced keyword", "a default keyword", "keywords that jobs choose"],
)
def test_the_hook_goes_under_every_keyword_and_a_second_install_changes_nothing(host, site, keyword_lines, chained):
    host.add(site)
    printed = host.install()
    assert host.install() == printed
    hooks = {
        name.removeprefix("STARTER.").partition("_HOOK_UPDATE")[0]: Path(path)
        for name, path in printed.items()
        if "_UPDATE_" in name
    }
    assert {name: value for name, value in printed.items() if "KEYWORD" in name} == keyword_lines
    assert {keyword: read_hook(path).chained == str(host.old) for keyword, path in hooks.items()} == chained
    found = host.doctor()
    assert "PROBLEM" not in found
    assert all(f"Jobs under {keyword} run {path}" in found["ok"] for keyword, path in hooks.items())


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda host: (host.hooks / "jobledger-update").unlink(), "No job under JOBLEDGER can start"),
        (lambda host: host.hooks.chmod(0o777), "anyone can write"),
        (lambda host: host.hooks.chmod(0o700), "closed to users"),
        (lambda host: host.python.unlink(), "does not run"),
        (lambda host: host.add("NEW_HOOK_PREPARE_JOB = {old}"), "turns off the hooks of NEW"),
        (lambda host: host.run_version("24.0.24"), "installed on HTCondor 24.0.24: with any update hook"),
    ],
)
def test_doctor_finds_what_broke_later(host, damage, words):
    host.install()
    damage(host)
    assert words in host.doctor()["PROBLEM"]


def test_a_starter_that_would_crash_gets_the_hook_only_by_force(host):
    host.run_version("23.9.6")
    refusal = host.jobledger.error("hook", "htcondor", host.hooks, "--python", host.python, status=2)
    assert "would harm HTCondor 23.9.6: with any update hook, its starter crashes" in refusal
    assert not host.hooks.exists()
    assert "JOBLEDGER_HOOK_UPDATE_JOB_INFO" in host.install("--force")


def test_hooks_that_the_site_adds_later_work_after_another_install(host):
    host.install()
    host.add("NEW_HOOK_UPDATE_JOB_INFO = {old}")
    host.install()
    found = host.doctor()
    assert "PROBLEM" not in found
    assert f"which also runs {host.old}" in found["ok"]


def test_doctor_finds_changed_settings_a_missing_script_and_open_credentials(host):
    host.install()
    (secret := host.folder / "password").write_text("secret")
    secret.chmod(0o644)
    host.jobledger.configure(
        node={"socket": host.folder / "node.sock", "scripts": [host.folder / "none.sh"]},
        kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}", "properties": {"sasl.password_file": secret, "no": 1}},
    )
    found = host.doctor()
    assert "other settings" in found["warning"]
    for words in ("none.sh is missing", f"Any account can read the credentials in {secret}", "Kafka's client refuses"):
        assert words in found["PROBLEM"]


def test_doctor_finds_a_hook_that_still_runs_users_scripts(host):
    host.jobledger.configure(node={"socket": host.folder / "node.sock", "user_scripts": True})
    host.install()
    assert "PROBLEM" not in host.doctor()
    host.jobledger.configure(node={"socket": host.folder / "node.sock"})
    assert "runs users' scripts outside their jobs' cgroups" in host.doctor()["PROBLEM"]
    host.install()
    assert "PROBLEM" not in host.doctor()


def test_doctor_says_when_it_has_checked_nothing(jobledger):
    assert "Nothing else was checked" in jobledger("doctor", CONDOR_CONFIG="ONLY_ENV").stdout


def test_no_hook_is_written_that_would_stop_jobs_or_not_run(host):
    def refusal(folder, python, status):
        return host.jobledger.error("hook", "htcondor", folder, "--python", python, status=status)

    assert "does not exist" in refusal(host.hooks, host.folder / "none", 1)
    assert "plain characters" in refusal(host.folder / "$(LOG)", host.python, 2)
    host.hooks.chmod(0o1777)
    assert "starts no job" in refusal(host.hooks, host.python, 2)
    assert not list(host.hooks.iterdir())


@pytest.mark.skipif(not IS_ROOT, reason="a personal HTCondor can use any folder of its owner's")
def test_no_hook_is_written_where_only_root_could_find_it(host):
    (private := host.folder / "private").mkdir(mode=0o700)
    refusal = host.jobledger.error("hook", "htcondor", private / "hooks", "--python", host.python, status=2)
    assert f"{private} is closed to users, and HTCondor starts no job" in refusal


def test_the_agent_says_what_it_lacks(jobledger, tmp_path):
    kafka = {"bootstrap_servers": f"127.0.0.1:{free_port()}"}
    jobledger.configure(kafka=kafka, node={"socket": "/dev/null/node.sock"})
    assert "startd_address_file" in jobledger.error("produce", "node", status=2, CONDOR_CONFIG=str(tmp_path / "none"))
    assert "Cannot listen" in jobledger.error("produce", "node", status=1, JOBLEDGER_NODE_STARTD_ADDRESS_FILE="none")
    jobledger.configure(kafka=kafka, node={"interval_seconds": 0})
    assert "[node]: interval_seconds must be from 1" in jobledger.error("produce", "node", status=2)


def test_a_hook_is_rewritten_only_if_it_differs(host):
    (hook,) = (Path(value) for name, value in host.install().items() if name.endswith("UPDATE_JOB_INFO"))
    written = hook.stat().st_mtime_ns
    host.install()
    assert hook.stat().st_mtime_ns == written
    hook.chmod(0o777)
    host.install()
    assert hook.stat().st_mode & 0o777 == 0o755
