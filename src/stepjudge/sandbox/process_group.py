"""A process group that can't outlive the judge.

Bubblewrap's --die-with-parent is not enough. Until it has started, it can die alone and leave its
child waiting for it for ever.
"""

import os
import signal
import subprocess
import weakref


class ProcessGroup:
    """Its leader only waits. The judge's end closes the leader's input, and it kills the group."""

    def __init__(self) -> None:
        command = ["/bin/sh", "-c", "read _; kill -KILL 0"]
        leader = subprocess.Popen(command, stdin=subprocess.PIPE, env={}, process_group=0)
        self.id = leader.pid
        self._kill = weakref.finalize(self, _kill, leader)

    def close(self) -> None:
        """Kill all that is in it. So does dropping it, as when a sandbox's start raises."""
        self._kill()


def _kill(leader: "subprocess.Popen[bytes]") -> None:
    with leader:  # Until it is reaped here, the group's id can't be another's.
        os.killpg(leader.pid, signal.SIGKILL)
