"""`doctor` on each kind of search server, with no security."""

import pytest

from jobledger_consumers.stores.elasticsearch.checks import check_search_server
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from tests.servers.machine import free_port
from tests.support.doctor import found

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["elasticsearch8", "elasticsearch9", "opensearch"])
def test_each_tells_its_time_and_its_templates(request, kind, prefix):
    report = found(check_search_server, ElasticsearchSettings(request.getfixturevalue(kind).url, prefix), writes=True)
    assert "clock agrees" in report.ok
    assert "Run `jobledger setup templates`" in report.warning
    assert "the server does not tell them" in report.skipped
    assert not report.problem


def test_a_node_that_does_not_answer_is_named_though_another_does(elasticsearch8, prefix):
    lost = f"http://127.0.0.1:{free_port()}"
    report = found(check_search_server, ElasticsearchSettings((elasticsearch8.url, lost), prefix), writes=True)
    assert f"The node at {elasticsearch8.url} answers" in report.ok
    assert f"Cannot reach Elasticsearch at {lost}: Connection refused" in report.warning
    assert not report.problem
