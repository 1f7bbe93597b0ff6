"""Remakes tests/data/apel/plugin.txt, which is what auditor-apel-plugin formats for the jobs beside it.

    .venv/bin/python -m scripts.apel_plugin_messages

It installs the plugin among the test servers, and runs itself there. It calls only the plugin's functions that add up
and format, and sends nothing.
"""

import csv
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

VERSION = "0.11.2"
DATA = Path(__file__).parents[1] / "tests/data/apel"


def main():
    from tests.servers import machine

    def build(target):
        machine.install_step(sys.executable, "-m", "venv", "--without-pip", target)
        pip = (sys.executable, "-m", "pip", "--python", target / "bin/python")
        machine.install_step(*pip, "install", "-q", "--no-compile", f"auditor-apel-plugin=={VERSION}")

    python = machine.install(f"auditor-apel-plugin-{VERSION}", build) / "bin/python"
    (DATA / "plugin.txt").write_bytes(subprocess.check_output([python, "-I", __file__, "format"]))


def auditor_records():
    from pyauditor import Component, Meta, Record, Score

    for number, job in enumerate(csv.DictReader((DATA / "jobs.csv").read_text().splitlines())):
        start, end = (datetime.fromisoformat(job[name]).replace(tzinfo=UTC) for name in ("start", "end"))
        meta = Meta().insert("vo", [job["vo"]]).insert("host", [job["submit_host"]])
        record = Record(str(number), start).with_stop_time(end).with_meta(meta.insert("collector_type", ["htcondor"]))
        record.with_component(Component("Cores", int(job["cores"])).with_score(Score("HS23", float(job["score"]))))
        yield record.with_component(Component("CPU", int(job["cpu_seconds"])))


def print_messages():
    from auditor_apel_plugin import config, core, message

    cpu, score = config.ComponentField(name="CPU"), config.ScoreField(name="HS23", component_name="Cores")
    mandatory = {
        "VO": config.MetaField(name="vo"),
        "SubmitHost": config.MetaField(name="host"),
        "Processors": config.ComponentField(name="Cores"),
        "NodeCount": config.ConstantField(value=1),
        "CpuDuration": cpu,
        "NormalisedCpuDuration": config.NormalisedField(base_value=cpu, score=score),
        "NormalisedWallDuration": config.NormalisedField(score=score),
    }
    optional = {"Infrastructure": config.ConstantField(value="grid")}
    # In place of its whole configuration, which would name a server to send to.
    settings = SimpleNamespace(get_mandatory_fields=lambda: mandatory, site=SimpleNamespace(ce="HTCondorCE"))
    for kind, fields, keys in ((message.SummaryMessage, mandatory | optional, optional), (message.SyncMessage, {}, {})):
        database = core.create_db(fields, kind())
        _, systems = core.fill_db(settings, database, kind(), fields, "EXAMPLE", list(auditor_records()))
        totals = core.create_dict(kind(), core.group_db(database, kind(), keys), keys, {})
        print(core.create_message(kind(), totals, batch_system=systems), end="")


if __name__ == "__main__":
    print_messages() if sys.argv[1:] == ["format"] else main()
