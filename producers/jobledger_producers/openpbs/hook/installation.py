"""Writes the hook with a site's settings in it, and gives the commands that turn it on."""

import shlex
from importlib.resources import files
from pathlib import Path

from jobledger_producers.openpbs.settings import DEFAULT_SPOOL, OpenPbsSettings
from jobledger_runtime.errors import JobledgerError, SettingsError


def hook_text(settings: OpenPbsSettings) -> str:
    text = (files(__package__) / "jobobit.py").read_text()
    text = text.replace('\nSPOOL: str = ""\n', f"\nSPOOL: str = {str(_spool(settings))!a}\n")
    return text.replace("\nMAX_BYTES: int = 0\n", f"\nMAX_BYTES: int = {settings.spool_megabytes * 1024**2}\n")


def install(folder: Path, settings: OpenPbsSettings, reader: str) -> str:
    """Gives the commands to run as root on the server. `reader` is the group of the account that runs jobledger."""
    path = folder / "jobledger_jobobit.py"
    if not str(path).isprintable() or set(str(path)) & set(" \"'$`\\,;#=!"):
        raise SettingsError(f"qmgr could not be given the path {path}", "Use one of plain characters.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        text = hook_text(settings).encode()
        if not path.exists() or path.read_bytes() != text:
            path.write_bytes(text)
    except OSError as error:
        raise JobledgerError(f"Cannot write the hook in {folder}: {error.strerror}", "Name another folder.") from error
    make_spool = shlex.join(["install", "-d", "-m", "2770", "-g", reader, str(_spool(settings))])
    return f"""\
# Run these as root on the PBS server. To update the hook, only the last is needed.
{make_spool}
qmgr -c "create hook jobledger"
qmgr -c "set hook jobledger event = jobobit"
qmgr -c "set hook jobledger alarm = 5"
qmgr -c "import hook jobledger application/x-python default {path}"
"""


def _spool(settings: OpenPbsSettings) -> Path:
    return (settings.spool or DEFAULT_SPOOL).absolute()
