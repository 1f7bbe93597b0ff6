"""Answers a request that cannot be met: with a page, or under /api/ with JSON. It needs no login and no store."""

from flask import make_response, render_template
from werkzeug.exceptions import HTTPException, InternalServerError, NotFound
from werkzeug.wrappers import Response

from jobledger_consumers.web.pages.answers import as_json, is_api

_TITLES = {
    400: "That cannot be shown as asked",
    401: "You are not logged in",
    403: "You may not see this",
    404: "Nothing was found",
    503: "That cannot be shown just now",
}
# In place of the framework's own sentences.
_PLAINER = {
    NotFound.description: "There is no such page.",
    InternalServerError.description: "Something went wrong on the server. Its log has the cause.",
}


def answer_error(error: HTTPException) -> Response:
    status = error.code or 500
    message = _PLAINER.get(error.description or "", error.description)
    if is_api():
        response = as_json({"error": {"status": status, "message": message}}, status)
    else:
        title = _TITLES.get(status, error.name)
        response = make_response(render_template("error.html.jinja", title=title, message=message, code=status), status)
    response.headers.extend((name, value) for name, value in error.get_headers() if name != "Content-Type")
    return response
