"""`doctor` on each kind of search server, with no security."""

import pytest

from jobledger_consumers.stores.elasticsearch.checks import check_search_server
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from tests.support.doctor import found

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["elasticsearch8", "elasticsearch9", "opensearch"])
def test_each_tells_its_time_and_its_templates(request, kind, prefix):
    report = found(check_search_server, ElasticsearchSettings(request.getfixturevalue(kind).url, prefix), writes=True)
    assert "clock agrees" in report.ok
    assert "Run `jobledger setup templates`" in report.warning
    assert "the server does not tell them" in report.skipped
    assert not report.problem
