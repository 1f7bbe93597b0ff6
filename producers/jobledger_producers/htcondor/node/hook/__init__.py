"""Holds the starter's update hook, which is optional: it runs scripts, looks at the watched file and chirps.

- `update` is the hook's program, which stands alone, and `server` is the socket that it calls.
- `files` writes the program, `keywords` reads the site's own hooks, and `installation` does both for the command.
"""
