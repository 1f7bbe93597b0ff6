from pathlib import Path

import pytest

from jobledger.settings.loading import read_settings
from jobledger.settings.sections import Settings
from jobledger_runtime.errors import SettingsError
from tests.support.captures import PROJECT

CONTRACT = """
state_dir = "/var/lib/jobledger"
labels = ["PortalId"]
[schedd]
queue_log = "/var/lib/condor/spool/job_queue.log"
history = "/var/lib/condor/spool/history"
name = "ce1.example.org"
resync_seconds = 900
[kafka]
bootstrap_servers = "kafka1:9092"
prefix = "jobledger"
properties = { "security.protocol" = "SASL_SSL" }
[elasticsearch]
url = "https://es.example.org:9200"
prefix = "jobledger"
[metrics]
listen = "127.0.0.1:9711"
[[webhooks]]
name = "portal"
url = "https://portal.example.org/hooks/jobs"
secret = "whsec_..."
"""
WEBHOOK = '[[webhooks]]\nname = "a"\nurl = "http://site/"\n'


@pytest.fixture
def load(tmp_path):
    def read(text, encoding="utf-8", **environment):
        (tmp_path / "settings.toml").write_bytes(text.encode(encoding))
        return read_settings(Settings, tmp_path / "settings.toml", environment)

    return read


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_contracts_settings_load_however_they_were_saved(load, encoding, newline):
    settings = load(CONTRACT.replace("\n", newline), encoding)
    assert (settings.labels, settings.schedd.name, settings.kafka.events_topic) == (
        ("PortalId",),
        "ce1.example.org",
        "jobledger.events",
    )


@pytest.mark.parametrize(
    ("encoding", "newline", "words"), [("utf-16", "\r\n", "Save it as UTF-8"), ("utf-8", "\r", "is not valid TOML")]
)
def test_a_file_in_another_encoding_or_with_bare_returns_is_refused(load, encoding, newline, words):
    with pytest.raises(SettingsError, match=words):
        load(CONTRACT.replace("\n", newline), encoding)


def test_the_example_loads():
    assert read_settings(Settings, PROJECT / "examples/jobledger.toml", {}).attributes.drop


def test_the_environment_overrides_keys_of_every_type(load):
    settings = load(
        CONTRACT,
        JOBLEDGER_STATE_DIR="/state",
        JOBLEDGER_LABELS="A, B",
        JOBLEDGER_SCHEDD_NAME="007",
        JOBLEDGER_SCHEDD_RESYNC_SECONDS="0",
        JOBLEDGER_KAFKA_PROPERTIES="{ linger.ms = 7 }",
        JOBLEDGER_ATTRIBUTES_TYPES='{"Energy": "double"}',
        JOBLEDGER_KAFKA_PORT="tcp://set-by-kubernetes",
    )
    assert (settings.state_dir, settings.labels) == (Path("/state"), ("A", "B"))
    assert (settings.schedd.name, settings.schedd.resync_seconds) == ("007", 0)
    assert (settings.kafka.properties, settings.attributes.types) == ({"linger.ms": 7}, {"Energy": "double"})


def test_the_search_servers_url_is_one_address_or_a_list(load):
    both = "http://a:9200", "https://b/es"
    assert load(f"[elasticsearch]\nurl = {list(both)}").elasticsearch.urls == both
    for text in ("http://a:9200?to=1,2, https://b/es", str(list(both))):
        assert load(CONTRACT, JOBLEDGER_ELASTICSEARCH_URL=text).elasticsearch.urls == both
    assert load(CONTRACT, JOBLEDGER_ELASTICSEARCH_URL="http://a/x,y").elasticsearch.urls == ("http://a/x,y",)


def test_paths_start_at_the_settings_file_and_secrets_are_read_only_on_use(load, tmp_path):
    settings = load('state_dir = "state"\n[kafka]\nbootstrap_servers = "k:1"\nproperties.sasl.password_file = "secret"')
    assert settings.state_dir == tmp_path / "state"
    with pytest.raises(SettingsError, match=r"Cannot read sasl\.password_file"):
        settings.kafka.client_properties()
    (tmp_path / "secret").write_text(" pass word \n")
    assert settings.kafka.client_properties()["sasl.password"] == " pass word "


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[kafka]\nbootstrap_server = "k"', "Did you mean bootstrap_servers?"),
        ('[Kafka]\nbootstrap_servers = "k"', "Did you mean kafka?"),
        ('[schedd]\nlabels = ["A"]', "Did you mean labels, above the first section?"),
        ('queue_log = "x"', "Did you mean [schedd] queue_log?"),
        ("[metrics]\nzzz = 1", "known ones there are listen"),
        ("[kafka]", "bootstrap_servers is missing"),
        ("kafka = 5", "[kafka]: expected a section"),
        ('labels = "PortalId"', "labels: expected a list"),
        ('labels = ["a.b"]', "not an attribute's name"),
        ("state_dir = 5", "state_dir: expected a path"),
        ('[schedd]\nresync_seconds = "often"', "[schedd] resync_seconds: expected a number"),
        ('[schedd]\nname = "a#b"', "no #"),
        ('[attributes]\ntypes = { A = "number" }', "keyword, long, double, boolean or date"),
        ('[metrics]\nlisten = "9711"', "HOST:PORT"),
        ('[elasticsearch]\nurl = "es:9200"', "url must look like"),
        ('[elasticsearch]\nurl = ["http://es", "es:9200"]', "url must look like"),
        ('[elasticsearch]\nurl = "http://es:9200,es2:9200"', "url must look like"),
        ("[elasticsearch]\nurl = []", "at least one address"),
        ("[elasticsearch]\nurl = 9200", "expected text in quotes or a list"),
        ('[elasticsearch]\nurl = "http://me:hunter2@es:9200"', "use username and password"),
        ('[elasticsearch]\nurl = "http://es"\nprefix = "Ledger"', "small letters"),
        ('[kafka]\nbootstrap_servers = "k"\nproperties = { acks = 0 }', "acks is fixed"),
        ('[kafka]\nbootstrap_servers = "k"\nproperties.topic.auto.offset.reset = "latest"', "is fixed"),
        ('[kafka]\nbootstrap_servers = "k"\npartitions = 99999999999', "from 1 to"),
        ('[metrics]\nlisten = "a..b:1"', "HOST:PORT"),
        ("[schedd]\nname = hunter2", "line 2"),
        ('[kafka]\nbootstrap_servers = "k"\nproperties.group.id = "ours"', "set group_prefix"),
        ('timezone = "CEST"', '"Europe/Berlin"'),
        ("[[policy.prices]]\ncore_hours = 1", "Did you mean core_hour?"),
        ('[[policy.prices]]\nsince = "March"', "[[policy.prices]] number 1, since"),
        ("[[policy.prices]]\ncore_hour = -1", "0 or more"),
        ("[[policy.prices]]\n[[policy.prices]]", "the same since"),
        ("[policy.scores]\nper_core = 10", "Write [[policy.scores]]"),
        ("[[policy.scores]]", "either per_core or attribute"),
        ('[[policy.groups]]\nfield = "Owner2"', "labels.NAME or ad.NAME"),
        ("[[policy.groups]]\nfield = 'owner'\nvalue = '\\2'", "regular expression"),
        ('[webhooks]\nname = "a"', "Write [[webhooks]]"),
        (f'{WEBHOOK}owner = "alice"', "Did you mean owners?"),
        (f'{WEBHOOK}owners = "alice"', "[[webhooks]] number 1, owners: expected a list"),
        (f'{WEBHOOK}events = ["job.done"]', "job.submitted, job.held"),
        (f'{WEBHOOK}command = ["x"]', "either url or command"),
        (f'{WEBHOOK}headers = {{ Webhook-Id = "hunter2" }}', "cannot be set"),
        (f"{WEBHOOK}{WEBHOOK}", "two webhooks are named a"),
        ('[[webhooks]]\nname = "a"\nurl = "http://me:hunter2@site/"', "Authorization in headers"),
        ('[[webhooks]]\nurl = "http://site/"', "name is missing"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(load, text, words):
    with pytest.raises(SettingsError) as raised:
        load(text)
    assert words in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_wrong_calls_and_settings_end_with_status_2_and_one_line(jobledger, log):
    assert "missing.toml" in jobledger.error("ingest", log.path, "--config", "missing.toml", status=2)
    assert "empty" in jobledger.error("ingest", "", status=2)
    assert "--help" in jobledger.error("export", "things", status=2)
    assert "[kafka] bootstrap_servers" in jobledger.error("produce", "schedd", status=2)
    jobledger.configure(
        schedd={"queue_log": log.path}, kafka={"bootstrap_servers": "127.0.0.1:1", "properties": {"no.such": 1}}
    )
    assert "no.such" in jobledger.error("produce", "schedd", status=2)
    assert "[elasticsearch] url" in jobledger.error("consume", status=2)


def test_the_users_own_settings_file_is_found(jobledger, log, tmp_path):
    (tmp_path / ".config/jobledger").mkdir(parents=True)
    (tmp_path / ".config/jobledger/jobledger.toml").write_text('[schedd]\nname = "mine"')
    log.submit(1)
    jobledger("ingest", log.path, JOBLEDGER_CONFIG="")
    assert jobledger.export("jobs")[0]["scheduler"] == "mine"
