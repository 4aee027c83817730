import fcntl
import os
import re
import signal
import subprocess
import sys

import pytest

from stepjudge.paths import PACKAGE
from stepjudge.protocol import linux


def test_a_memfd_can_be_sealed_and_is_not_inherited():
    with os.fdopen(linux.memfd_create("test"), "wb", buffering=0) as file:
        file.write(b"before")
        seals = linux.F_SEAL_SHRINK | linux.F_SEAL_GROW | linux.F_SEAL_WRITE
        fcntl.fcntl(file, linux.F_ADD_SEALS, seals)
        assert fcntl.fcntl(file, linux.F_GET_SEALS) == seals
        assert not os.get_inheritable(file.fileno())
        with pytest.raises(PermissionError):
            os.pwrite(file.fileno(), b"after", 0)


def test_a_pidfd_signals_its_process_until_that_is_gone():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        pidfd = linux.pidfd_open(process.pid)
        linux.pidfd_send_signal(pidfd, signal.SIGTERM)
        assert process.wait(30) == -signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        linux.pidfd_send_signal(pidfd, signal.SIGTERM)
    os.close(pidfd)


def test_the_package_needs_no_name_that_condas_python_lacks():
    lacking = re.compile(r"\b(os|signal)\.(memfd|pidfd)_\w+\(|\bos\.MFD_|\bfcntl\.F_\w*SEAL")
    assert [file for file in PACKAGE.rglob("*.py") if lacking.search(file.read_text())] == []
