import os
import re
import uuid
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from jobledger_runtime.service.health import HEALTH
from tests.servers import condor, machine, search
from tests.servers.kafka import Kafka
from tests.servers.nginx import Nginx
from tests.servers.registry import Registry
from tests.support.command import Jobledger
from tests.support.queue_logs import QueueLog
from tests.support.receiver import Receiver

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Unlike a benchmark, the tests time nothing, and ask little of their servers.
machine.JAVA_OPTIONS += machine.LIGHT_JAVA
machine.LONGEST_PAUSE = 1
Jobledger.may_fork = True

_RARE_SERVERS = ("elasticsearch9", "opensearch", "secure_elasticsearch", "schema_registry")
_SERVERS = {"pool", "kafka", "elasticsearch8", "search_cluster", "nginx", *_RARE_SERVERS}
# The long ones first, so that no process is left with one at the end. Of the first three, only one needs HTCondor:
# on a new machine, another would sit waiting for its install.
_FIRST = (
    "deploy/test_roles",
    "end_to_end/test_everything_fails",
    "end_to_end/test_services",
    "deploy/test_prometheus",
    "end_to_end/",
    "deploy/",
    "dagman/test_real_dags",
    "doctor/test_schedd",
    *_RARE_SERVERS,
    "kafka/",
)
# Each of these is also run on another store or in another way, so only `make test-all` spends the time.
# So is every test of Elasticsearch 9.
_REPEATS = re.compile(
    r"contract/test_(?!every_store|search_servers|readings)\w+\.py::.*opensearch"
    r"|(test_all_usage_is_billed|test_pruned|test_one_policy|test_a_job_of_long_ago).*elasticsearch8"
    r"|consumers/maintenance/.*opensearch|test_6000_new_attribute_names.*opensearch"
    r"|test_roles\.py::test_(an_upgrade|removal|a_purge)"
    r"|test_make_demo_in_a_fresh_checkout|test_from_a_git_url|test_from_a_built_wheel|test_lost_node"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _SERVERS.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if _REPEATS.search(item.nodeid) or _group(item) == "elasticsearch9":
            item.add_marker(pytest.mark.repeat)
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=_turn)


def _group(item):
    """Each process starts its own servers, so a file's tests stay together, and so do those of a rare server."""
    named = {*item.fixturenames, *re.split(r"[][-]", item.name)}
    return next((name for name in _RARE_SERVERS if name in named), f"{item.path.parent.name}/{item.path.stem}")


def _turn(item):
    group = _group(item)
    return next((turn for turn, start in enumerate(_FIRST) if group.startswith(start)), len(_FIRST))


def _serve(name, start):
    try:
        server = start()
    except machine.CannotRunHereError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} cannot run here: {error}")
    yield server
    server.close()


@pytest.fixture(scope="module")
def pool():
    yield from _serve("HTCondor", condor.Pool)


@pytest.fixture(scope="session")
def kafka():
    yield from _serve("Kafka", Kafka)


@pytest.fixture(scope="session")
def secure_kafka(kafka):
    """The same broker: see its `password_account`, `certificate_account` and `grant`."""
    return kafka


@pytest.fixture(scope="session")
def schema_registry():
    yield from _serve("The schema registry", Registry)


@pytest.fixture(scope="session")
def elasticsearch8():
    yield from _serve("Elasticsearch 8", lambda: search.elasticsearch("8.19.20"))


@pytest.fixture(scope="session")
def elasticsearch9():
    yield from _serve("Elasticsearch 9", lambda: search.elasticsearch("9.5.2"))


@pytest.fixture(scope="session")
def opensearch():
    yield from _serve("OpenSearch", lambda: search.opensearch("3.5.0"))


@pytest.fixture(scope="session")
def secure_elasticsearch():
    yield from _serve("Elasticsearch 8", lambda: search.elasticsearch("8.19.20", secure=True))


@pytest.fixture
def search_cluster():
    yield from _serve("Elasticsearch 8", lambda: search.Cluster("8.19.20"))


@pytest.fixture(scope="module")
def nginx():
    """It is not started yet, because its locations are the test's."""
    yield from _serve("nginx", Nginx)


@pytest.fixture(autouse=True)
def _no_stop_outlives_its_test():
    """A service that a test stops in this process would otherwise cut later tests' requests short."""
    yield
    HEALTH.is_stopping = False


@pytest.fixture
def prefix():
    """Tests share the servers, so each has its own topics and indices."""
    return f"jobledger-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def log(tmp_path):
    return QueueLog(tmp_path / "spool")


@pytest.fixture
def receiver():
    with closing(Receiver()) as website:
        yield website


@pytest.fixture
def jobledger(tmp_path):
    command = Jobledger(tmp_path)
    yield command
    command.close()
