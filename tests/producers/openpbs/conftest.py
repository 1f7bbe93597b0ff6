import pytest

from tests.support.openpbs import captured_calls, fill_spool


@pytest.fixture(scope="session")
def captured_spool(tmp_path_factory):
    """What the hook writes for the captured calls. No test may change it."""
    return fill_spool(tmp_path_factory.mktemp("hook") / "spool", captured_calls())
