from contextlib import closing

import pytest

from tests.support.shared_kafka import Site


@pytest.fixture
def bare_site(jobledger, secure_kafka, prefix):
    with closing(Site(jobledger, secure_kafka, prefix)) as site:
        yield site


@pytest.fixture
def site(bare_site):
    bare_site.make_topics()
    return bare_site
