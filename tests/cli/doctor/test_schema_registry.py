"""`doctor` on a real schema registry. The file's name puts it in the process that has that server."""

from contextlib import closing

from jobledger.commands.doctor import RoleChecks
from jobledger.commands.setup import register_schemas
from jobledger.settings.sections import Settings
from jobledger_runtime.kafka.settings import KafkaSettings
from tests.support.certificates import Authority
from tests.support.doctor import found
from tests.support.registry_gate import RegistryGate


def test_credentials_and_missing_schemas(schema_registry, prefix, tmp_path):
    with closing(RegistryGate(schema_registry, Authority(tmp_path))) as gate:

        def kafka(user, **change):
            return KafkaSettings("kafka.invalid:9092", prefix, **gate.account(user) | change)

        def checked(part, settings):
            checks = RoleChecks(Settings(kafka=settings), tmp_path / "ledger.db", {part}).of(part)
            (check,) = (check for subject, check in checks if subject.startswith("the schema registry"))
            return found(check)

        assert checked("consume", kafka("reader")).is_content
        assert f"such as {prefix}.samples-" in checked("node", kafka("writer")).warning
        assert all(register_schemas(kafka("writer"), dry_run=False).values())
        assert checked("node", kafka("reader")).is_content
        for part in ("node", "consume"):
            report = checked(part, kafka("reader", schema_registry_password="guess-17"))
            assert "Check [kafka] schema_registry_username" in report.problem
            assert "guess-17" not in report.text
