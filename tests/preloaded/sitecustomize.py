"""Python imports this as it starts. A sandbox's launcher asks the server to take its place."""

import os
import sys

if sys.orig_argv[-2:] == ["-m", "stepjudge.ranks"]:
    import json
    import resource
    import socket
    from contextlib import suppress

    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        folder = os.open(__file__.rpartition("/")[0], os.O_PATH)
        try:
            server.connect(f"/proc/self/fd/{folder}/server")
        finally:
            os.close(folder)
        kinds = (resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE, resource.RLIMIT_CORE)
        limits = json.dumps([(kind, resource.getrlimit(kind)) for kind in kinds])
        socket.send_fds(server, [limits.encode()], [0, 1, 2])
        if server.recv(1):  # Otherwise it has declined, and this process goes on by itself.
            os._exit(ord(server.recv(1) or b"\1"))
