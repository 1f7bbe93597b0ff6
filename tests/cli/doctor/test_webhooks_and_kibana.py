"""The checks of the webhooks and their outbox, and of Kibana, for which a stand-in answers."""

import json
import threading
from base64 import b64encode
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from jobledger_consumers.kibana.checks import check_kibana
from jobledger_consumers.kibana.definitions import DASHBOARDS
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.notify.checks import check_outbox, check_webhook, check_wishes
from jobledger_consumers.notify.outbox import Choice, NewNotice, Outbox
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from tests.servers.machine import free_port
from tests.support.doctor import doctor, found
from tests.support.receiver import SECRET


def test_sound_webhooks_are_not_called(jobledger, receiver):
    jobledger.configure(webhooks=[receiver.endpoint(), {"name": "local", "command": ["touch", "called"]}])
    report = doctor(jobledger)
    assert (report.parts, report.is_content, report.ok.count("can be used")) == (["run"], True, 2)
    assert SECRET not in report.text
    assert receiver.connections == []
    assert [path.name for path in jobledger.folder.iterdir()] == ["jobledger.toml"]


@pytest.mark.parametrize(
    ("keys", "level", "words"),
    [
        ({"secret": "hunter-17"}, "problem", "is not whsec_ and base64"),
        ({"secret": SECRET, "headers": {"Authorization_file": "/nowhere"}}, "problem", "Cannot read"),
        ({}, "warning", "has no secret"),
        ({"secret": SECRET, "url": "http://portal.invalid/hunter-17"}, "warning", "unencrypted"),
        ({"url": None, "command": ("/nowhere",)}, "problem", "cannot run /nowhere"),
    ],
)
def test_a_webhook_s_wrong_settings(keys, level, words):
    report = found(check_webhook, WebhookSettings("portal", **{"url": "https://portal.invalid/hunter-17"} | keys))
    assert words in getattr(report, level)
    assert "hunter-17" not in report.text


def test_a_webhook_that_asks_for_what_no_job_has():
    endpoint = WebhookSettings("portal", command=("true",), labels={"PortalId": "*"}, environment=("RUN_ID",))
    assert found(check_wishes, endpoint, ["portalid"], ["RUN_ID"], own_producers=True).text == ""
    assert "asks for PortalId" in found(check_wishes, endpoint, [], ["RUN_ID"], own_producers=True).problem
    assert "asks for RUN_ID" in found(check_wishes, endpoint, ["PortalId"], [], own_producers=False).warning


def test_an_outbox_in_use_and_the_printed_commands_that_clear_it(jobledger):
    path, endpoints = jobledger.folder / "jobledger.db.outbox", [WebhookSettings("portal", command=("true",))]
    with closing(Outbox(path, create=True)) as outbox:
        assert "No notice waits" in found(check_outbox, path, endpoints).ok
        outbox.register(["portal", "former"], 0)
        names = enumerate(["portal", "portal", "portal", "former"])
        for n, name in names:
            outbox.add(
                [NewNotice(name, bytes([n]), "job.finished", "j", None, 0, 0, awaits_metrics=False, body=b"{}")], 0
            )
    with closing(Outbox(path, create=True)) as outbox:
        first, second, *_ = (
            each._replace(attempts=1, problem="it answered 500") for each in outbox.entries(Choice(all=True))
        )
        outbox.settle([], [first, second._replace(due=None)])
        former, failing, given_up = found(check_outbox, path, endpoints).warning.splitlines()
        assert "former, which is not in the settings: 1" in former
        assert "will be tried again: 1 (it answered 500)" in failing
        assert "given up: 1 (it answered 500)" in given_up
        for line in (former, given_up):
            jobledger(*line.split("`")[1].split()[1:])
        outbox.settle([first], [])
        report = found(check_outbox, path, endpoints)
    assert report.is_content
    assert "none of which has failed: 2" in report.ok


class _Kibana(BaseHTTPRequestHandler):
    def do_POST(self):
        wanted = json.loads(self.rfile.read(int(self.headers["content-length"])))
        missing = {} if self.server.has_dashboards else {"error": {"statusCode": 404}}
        status, answer = 200, {"saved_objects": [{"id": each["id"]} | missing for each in wanted]}
        if self.headers["authorization"] != "Basic " + b64encode(b"reader:right-17").decode():
            status, answer = 401, {"message": "Unauthorized"}
        elif self.path != "/s/batch/api/saved_objects/_bulk_get" or "kbn-xsrf" not in self.headers:
            status, answer = 404, {"message": "Not Found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def test_kibana_s_credentials_space_and_dashboards():
    with HTTPServer(("127.0.0.1", 0), _Kibana) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        search = ElasticsearchSettings(url, username="reader", password="right-17")

        def checked(**keys):
            report = found(check_kibana, KibanaSettings(**{"url": url, "space": "batch"} | keys), search)
            assert "-17" not in report.text
            return report

        server.has_dashboards = False
        assert all(dashboard.title in checked().warning for dashboard in DASHBOARDS)
        server.has_dashboards = True
        assert checked().is_content
        assert "Check [kibana] username and password" in checked(username="reader", password="wrong-17").problem
        assert "that the space exists" in checked(space="other").problem
        assert "Cannot reach Kibana" in checked(url=f"http://127.0.0.1:{free_port()}").problem
        server.shutdown()
