import os
import uuid
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.host.site import Release, Site, servers
from tests.support.managed_host import PROJECT


@pytest.fixture(scope="session")
def site():
    running = os.environ.get("TEST_HOST")
    with nullcontext(Path(running)) if running else servers() as home:
        yield Site(home)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(PROJECT, tmp_path_factory.mktemp("wheels"))


@pytest.fixture
def installed(site, request):
    """The site as the first step leaves it."""
    if not (site.guest.is_running() and site.guest.run("ls /etc/jobledger/node/.applied", check=False)):
        release = request.getfixturevalue("release")
        site.start_anew(release)
        site.play(release, "site.yml")
    return site


@pytest.fixture
def unique():
    """Makes a job's name this test's own, as a step may be run again on one guest."""
    mark = uuid.uuid4().hex[:6]
    return lambda name: f"{name}_{mark}"
