"""Names Unix accounts in messages."""

import pwd


def account_name(uid: int) -> str:
    """Return the account's name, or its number if it has none."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
