"""The read-only site of `jobledger serve`.

- `app`: the Flask application. Start here.
- `pages`: the views, which fill in `templates`.
- `drafts`: the draft statements that were slow to work out.
- `access`: who may see what. `login`: who is asking, and what every request and response must pass.
- `serving`: the sockets and the server. `settings`: the `[web]` section. `checks`: for `doctor`.
"""
