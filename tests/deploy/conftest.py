import os
from contextlib import closing

import pytest

from tests.servers import machine, prometheus
from tests.servers.host import Host


@pytest.fixture(scope="session")
def needed():
    """What `get()` gives, or else a skip: a failure with CI=true."""

    def get_or_skip(get):
        try:
            return get()
        except machine.CannotRunHereError as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"This cannot run here: {error}")

    return get_or_skip


@pytest.fixture(scope="module")
def host(needed):
    with closing(needed(Host)) as started:
        yield started


@pytest.fixture
def promtool(needed):
    return needed(prometheus.promtool)
