"""A portal's end of a webhook: when a job or a DAG finishes, it updates the row that the job's PortalId names.

WEBHOOK_SECRET=whsec_... python portal_receiver.py portal.db 8077
"""

import os
import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

MAX_BODY_BYTES = 1_000_000
TABLE = """CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY, status TEXT NOT NULL DEFAULT 'submitted', job TEXT, ended TEXT, wall_seconds REAL,
    failed_nodes INTEGER
)"""
# Notifications can come twice and out of order. Written this way, neither does any harm.
UPDATE = """UPDATE tasks SET status = :status, job = :job, ended = :ended, wall_seconds = :wall, failed_nodes = :failed
    WHERE id = :id AND (ended IS NULL OR ended <= :ended)"""


def update_row(database: str, notification: dict[str, Any]) -> None:
    if notification["type"] not in ("job.finished", "dag.finished"):
        return
    job = notification["data"]
    dag = job["dag"] or {}
    row = {
        "id": job["labels"].get("PortalId"),
        "status": dag.get("result") or job["outcome"],
        "job": job["id"],
        "ended": job["end_time"],
        "wall": job["wall_seconds"],
        "failed": dag.get("nodes_failed"),
    }
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        connection.execute(UPDATE, row)


class Portal(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, database: str, port: int, secret: str) -> None:
        super().__init__(("127.0.0.1", port), Receiver)
        self.database, self.webhook = database, Webhook(secret)


class Receiver(BaseHTTPRequestHandler):
    server: Portal

    def do_POST(self) -> None:
        try:
            body = self.rfile.read(min(max(int(self.headers["content-length"] or 0), 0), MAX_BODY_BYTES))
            notification = self.server.webhook.verify(body, dict(self.headers))
        except (WebhookVerificationError, ValueError):
            self.send_error(401)
            return
        # Answer only once the row is saved: if this fails, the notification comes again.
        update_row(self.server.database, notification)
        self.send_response(204)
        self.end_headers()


def main() -> None:
    if len(sys.argv) != 3 or not os.environ.get("WEBHOOK_SECRET"):
        sys.exit(__doc__)
    with closing(sqlite3.connect(sys.argv[1])) as connection:
        connection.execute(TABLE)
    with Portal(sys.argv[1], int(sys.argv[2]), os.environ["WEBHOOK_SECRET"]) as portal:
        print(f"Listening on http://127.0.0.1:{portal.server_port}/", flush=True)
        portal.serve_forever()


if __name__ == "__main__":
    main()
