"""The manual stays short, its generated pages are current, and what it names exists."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from jobledger.settings.sections import load_settings
from scripts.generate import EXAMPLE_LOG, GENERATED_MARK, PAGES, PROJECT, REFERENCE, page_text

ALL_PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])
HANDWRITTEN = [page for page in ALL_PAGES if not (page.parent == REFERENCE and page.name in PAGES)]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_manual_is_under_20_000_words_and_the_readme_fits_two_screens():
    manual = [page for page in HANDWRITTEN if page.name not in ("CHANGELOG.md", "CONTRIBUTING.md")]
    # Markdown's bullets, fences and table rules are no words.
    assert sum(len(re.findall(r"\S*\w\S*", page.read_text())) for page in manual) < 20_000
    assert len((PROJECT / "README.md").read_text().splitlines()) <= 75


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (REFERENCE / name).read_text() == page_text(name), "run `make generated`"
    assert GENERATED_MARK in page_text(name)


@pytest.mark.parametrize("name", ["settings.md", "records.md", "metrics.md"])
def test_every_setting_field_value_and_metric_has_a_description(name):
    assert re.findall(r"^\| (`.*?`).*\|  \|$", page_text(name), re.MULTILINE) == []


def test_every_metric_that_a_page_names_is_served():
    metric = re.compile(r"\bjobledger_(?:service|producer|consumer|store|scheduler|notify|node)_\w+")
    served = set(metric.findall(page_text("metrics.md")))
    variables = set(metric.findall((PROJECT / "deploy/ansible/roles/jobledger_node/defaults/main.yml").read_text()))
    for page in HANDWRITTEN:
        assert set(metric.findall(page.read_text())) <= served | variables, page


def test_every_example_of_settings_is_accepted(tmp_path):
    for page in HANDWRITTEN:
        for example in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
            (tmp_path / "example.toml").write_text(example)
            load_settings(tmp_path / "example.toml")


def test_every_link_leads_somewhere():
    """MkDocs checks the site; this also covers the pages outside it, and the anchors that plain files get."""
    for page in ALL_PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {name}#{anchor}"


def test_every_path_that_a_page_names_exists():
    folders = "benchmarks|cli|consumers|deploy|docs|examples|producers|runtime|schemas|scripts|tests"
    for page in HANDWRITTEN:
        for path in re.findall(rf"`((?:{folders})/[\w./-]+)`", page.read_text()):
            assert (PROJECT / path).exists(), f"{page.name}: {path}"


def test_every_page_that_the_code_names_exists():
    folders = ["benchmarks", "cli", "consumers", "producers", "runtime", "schemas", "deploy", "examples", "Makefile"]
    found = subprocess.run(
        ["grep", "-rIohE", "--exclude-dir=.*", r"docs/[a-z/-]+\.md", *folders, "docker-compose.yml"],
        cwd=PROJECT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert {name for name in found.stdout.split() if not Path(PROJECT, name).exists()} == set()


def test_the_architecture_shows_the_example_jobs_real_data():
    page = (PROJECT / "docs/internals/architecture.md").read_text()
    log_lines = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1].splitlines()
    assert set(log_lines) <= set(EXAMPLE_LOG.read_text().splitlines())
    for excerpt, whole in zip(json_blocks_of(page), json_blocks_of(page_text("examples.md")), strict=True):
        assert excerpt == part_of(whole, like=excerpt)


def json_blocks_of(text):
    return [json.loads(block) for block in re.findall(r"```json\n(.*?)```", text, re.DOTALL)]


def part_of(whole, like):
    return {name: part_of(whole[name], like[name]) for name in like} if isinstance(like, dict) else whole
