import os

import pytest

from tests.servers import machine, prometheus


@pytest.fixture
def promtool():
    try:
        return prometheus.promtool()
    except machine.CannotRunHereError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"Prometheus cannot run here: {error}")
