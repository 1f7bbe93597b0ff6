import sys
import tempfile
from pathlib import Path

import pytest

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


@pytest.fixture
def socket_path():
    """pytest's own folders can be too long a path for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "node.sock")
