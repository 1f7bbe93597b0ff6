"""The package as users get it, run far from the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import captures

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def compile_only_what_is_imported(monkeypatch):
    monkeypatch.setenv("PIP_COMPILE", "no")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the project as it stands, without what working in it leaves behind."""
    litter = (".git", ".venv", ".ansible", ".*_cache", ".hypothesis", "__pycache__", "*.db", "dist")
    return shutil.copytree(PROJECT, tmp_path / "checkout", ignore=shutil.ignore_patterns(*litter))


def assert_works_once_installed(requirement, checkout, tmp_path):
    scripts = tmp_path / "elsewhere/bin"
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    pip = (sys.executable, "-m", "pip", "--python", scripts / "python")
    run(*pip, "install", "-q", "-c", PROJECT / "constraints.txt", requirement)
    shutil.rmtree(checkout)
    alone = {"cwd": scripts.parent, "env": {"HOME": str(tmp_path), "JOBLEDGER_CONFIG": "/dev/null"}}
    run(scripts / "jobledger", "ingest", captures.queue_log("dags"), **alone)
    exported = (run(scripts / "jobledger", "export", kind, **alone) for kind in ("jobs", "runs"))
    captures.assert_as_expected(*([json.loads(line) for line in lines.splitlines()] for lines in exported), "dags")
    # SQLite alone never opens the Avro schemas.
    message = next((captures.DATA / "released").glob("messages/Finished.v1.avro"))
    read = "import sys, jobledger_schemas as s; print(s.decode(open(sys.argv[1], 'rb').read()).end.outcome)"
    assert run(scripts / "python", "-c", read, message, **alone) == "failed\n"


def test_from_a_built_wheel(checkout, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", checkout)
    assert_works_once_installed(next(tmp_path.glob("dist/*.whl")), checkout, tmp_path)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_from_a_git_url(checkout, tmp_path):
    git = (
        "git",
        "-C",
        checkout,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    )
    for step in (("init", "-q"), ("add", "."), ("commit", "-q", "-m", "test")):
        run(*git, *step)
    assert_works_once_installed(f"git+{checkout.as_uri()}", checkout, tmp_path)


def test_make_demo_in_a_fresh_checkout(checkout):
    assert "Usage by group" in run("make", "demo", f"PYTHON={sys.executable}", cwd=checkout)
