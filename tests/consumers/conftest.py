import pytest

from tests.contract.conftest import _ledger

_ELASTICSEARCH8 = pytest.param("elasticsearch8", marks=pytest.mark.slow)
_OTHER_SERVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("elasticsearch9", "opensearch")]


@pytest.fixture(params=["sqlite", _ELASTICSEARCH8])
def ledger(request, prefix, tmp_path):
    """One store of each sort, for what does not depend on the server."""
    yield from _ledger(request, prefix, tmp_path)


@pytest.fixture(params=["sqlite", _ELASTICSEARCH8, *_OTHER_SERVERS])
def any_ledger(request, prefix, tmp_path):
    yield from _ledger(request, prefix, tmp_path)


@pytest.fixture(params=[_ELASTICSEARCH8, _OTHER_SERVERS[-1]])
def any_server(request, prefix, tmp_path):
    yield from _ledger(request, prefix, tmp_path)


@pytest.fixture(params=[_ELASTICSEARCH8])
def one_server(request, prefix, tmp_path):
    yield from _ledger(request, prefix, tmp_path)
