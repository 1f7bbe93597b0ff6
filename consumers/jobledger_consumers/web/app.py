"""Makes the site's Flask application."""

from collections.abc import Sequence
from datetime import tzinfo

from flask import Flask

from jobledger_consumers.web.login import Login, StoreOpener, current_store, protect


def create_app(login: Login, open_store: StoreOpener, *, zone: tzinfo, labels: Sequence[str]) -> Flask:
    app = Flask(__name__)
    app.config.update(ZONE=zone, LABELS=labels)
    protect(app, login, open_store)

    @app.get("/")
    def home() -> str:
        current_store().require_reachable()
        return "<!doctype html><title>jobledger</title>"

    return app
