"""An agent that has no privilege, and a pool with the hook installed as the docs say."""

import os
import shutil
import sys
from pathlib import Path

from tests.servers import condor, machine
from tests.support import command

LOOPBACK = {"_CONDOR_NETWORK_INTERFACE": "127.0.0.1"}
_NOBODY = 65534


def node_settings(pool, **more):
    return {"socket": pool.folder / "agent/node.sock", **more}


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def pool_with_hook(jobledger, prepare, amend=lambda printed: printed):
    """`prepare(pool)` writes the settings and the site's own configuration, which the command then reads."""

    def configure(pool):
        prepare(pool)
        jobledger.environment |= pool.environment | LOOPBACK
        # The command tries the hook out here, where the pool's own Python is out of reach.
        here = pool.folder / "python"
        here.symlink_to(os.path.realpath(sys.executable))
        printed = jobledger("hook", "htcondor", pool.folder / "hooks", "--python", here, "--force").stdout
        here.unlink()
        here.symlink_to("/usr/bin/python3")
        pool.add_configuration(amend(printed))

    return condor.Pool(configure)


def tools_outside(pool):
    """A folder for PATH, with HTCondor's own query tools. Unlike chroot, this way needs no privilege."""
    root, folder = condor.installed_root(), pool.folder / "tools"
    folder.mkdir(exist_ok=True)
    (loader,) = root.glob("usr/lib/*/ld-linux*.so*")
    libraries = f"{loader.parent}:{root}/usr/lib:{root}/usr/lib/condor"
    for name in ("condor_status", "condor_config_val", "condor_version"):
        write_program(
            folder / name, f'#!/bin/sh\nexec {loader} --library-path {libraries} {root}/usr/bin/{name} "$@"\n'
        )
    return f"{folder}:{os.environ['PATH']}"


def start_agent(jobledger, pool, **environment):
    """As nobody. It may read any file only because this Python can be in root's home; /proc stays closed."""
    for folder in (pool.folder / "agent", state := pool.folder / "agent-state"):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        shutil.chown(folder, _NOBODY)
    unprivileged = [
        machine.program("setpriv", "util-linux"),
        *(f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"),
        *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
    ]
    environment = {
        "JOBLEDGER_STATE_DIR": str(state),
        "JOBLEDGER_METRICS_LISTEN": "127.0.0.1:0",
        "JOBLEDGER_NODE_STARTD_ADDRESS_FILE": str(pool.folder / "log/.startd_address"),
        "CONDOR_CONFIG": "ONLY_ENV",
        "PATH": tools_outside(pool),
        **LOOPBACK,
    } | environment
    program = Path(sys.executable).with_name("jobledger")
    log = jobledger.folder / f"agent-{len(list(jobledger.folder.glob('agent-*.log')))}.log"
    return command.Service([*unprivileged, program, "produce", "node"], log, env=jobledger.environment | environment)
