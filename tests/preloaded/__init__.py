"""Sandboxes that don't import torch again, which is most of what a small evaluation costs.

The judge is unchanged, and makes a real sandbox for each run. It lets packages on PYTHONPATH in,
and so sitecustomize.py reaches the sandboxes of commands, daemons and workers too.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from stepjudge.judge.prepared_benchmark import RANK_ENVIRONMENT
from stepjudge.sandbox import local
from stepjudge.sandbox.base import scratch_environment

_HERE = Path(__file__).parent


@contextmanager
def preloading():
    """Gives the PYTHONPATH that turns it on. Only root may enter a sandbox from outside."""
    own = os.environ.get("PYTHONPATH", "")
    if os.geteuid() != 0:
        yield own
        return
    with tempfile.TemporaryDirectory() as name, socket.socket(socket.AF_UNIX) as listener:
        folder = Path(name)
        shutil.copy(_HERE / "sitecustomize.py", folder)
        (folder / "preloaded-0.dist-info").mkdir()
        (folder / "preloaded-0.dist-info/METADATA").write_text("Name: preloaded\nVersion: 0\n")
        listener.bind(str(folder / "server"))
        listener.listen()
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o777 if path.is_socket() else 0o755)
        search_path = os.pathsep.join(filter(None, [own, name]))
        with patch.dict(os.environ, PYTHONPATH=search_path):
            environment = local.runtime_environment() | local.visible_gpus(None) | RANK_ENVIRONMENT
        with subprocess.Popen(
            [sys.executable, "-P", _HERE / "server.py", str(listener.fileno())],
            env=environment | scratch_environment("/tmp", {"control": "/run/control"}),
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ) as server:
            listener.close()
            try:
                yield search_path
            finally:
                server.kill()
