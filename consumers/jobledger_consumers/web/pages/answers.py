"""Answers with JSON or CSV, in the bytes that the commands print."""

import io
from collections.abc import Iterable
from typing import Any

from flask import Response, request

from jobledger_consumers.maintenance.export import write_csv_rows, write_jsonl

API = "api"


def is_api() -> bool:
    """Goes by the path, because a request that fits no route has no blueprint."""
    return f"{request.path}/".startswith(f"/{API}/")


def as_json(document: object, status: int = 200) -> Response:
    output = io.BytesIO()
    write_jsonl([document], output)
    return Response(output.getvalue(), status, mimetype="application/json")


def as_csv(stem: str, headings: list[str], rows: Iterable[list[Any]]) -> Response:
    """`stem` names the file, and must have none of a user's text."""
    output = io.BytesIO()
    write_csv_rows(headings, rows, output)
    response = Response(output.getvalue(), mimetype="text/csv")
    response.headers.set("Content-Disposition", "attachment", filename=f"{stem}.csv")
    return response
