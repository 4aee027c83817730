"""A private network with one interface, and the link profiles that put a price on it."""

import os
import shlex
import shutil
from pathlib import Path

from stepjudge.hparams.link import Link

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_NCCL = {
    "unthrottled": {},
    # No NVLink and no shared memory, so that everything crosses the shaped interface.
    "shaped": {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_SHM_DISABLE": "1"},
    "pcie": {
        "NCCL_P2P_DISABLE": "1",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_SHM_USE_CUDA_MEMCPY": "0",
        "NCCL_MAX_NCHANNELS": "1",
        # A communicator's own min_ctas would override the channel cap, but not these.
        "NCCL_MIN_CTAS": "1",
        "NCCL_MAX_CTAS": "1",
        # These beat both caps and are read lazily, so they are pinned too.
        "NCCL_MIN_NCHANNELS": "1",
        "NCCL_MIN_P2P_NCHANNELS": "1",
    },
}


def link_environment(link: Link) -> dict[str, str]:
    interface = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    return interface | _NCCL[link.kind]


def write_hosts(folder: Path) -> Path:
    """An /etc/hosts. torch looks up each client of its store by the IPv6 form of its address."""
    path = folder / "hosts"
    path.write_text("127.0.0.1 localhost\n::ffff:127.0.0.1 localhost\n")
    path.chmod(0o644)
    return path


def tool(name: str) -> str:
    """A program's full path. `tc` is rarely on an ordinary user's PATH."""
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}") or name


def shaping_arguments(link: Link) -> list[str]:
    """Arguments for `tc`. A fast link needs a bucket of some milliseconds to reach its rate."""
    burst = max(256 << 10, link.bits_per_second // 8 // 250)
    bucket = f"rate {link.bits_per_second}bit burst {burst} latency 400ms"
    return f"qdisc add dev lo root tbf {bucket}".split()


def in_private_network(link: Link, command: list[str]) -> list[str]:
    """Wrap a command so that it runs in a new network namespace, shaped before it starts."""
    steps = [[tool("ip"), "link", "set", "lo", "up"]]
    if link.kind == "shaped":
        steps.append([tool("tc"), *shaping_arguments(link)])
    script = " && ".join([*map(shlex.join, steps), 'exec "$@"'])
    flags = "-n" if os.geteuid() == 0 else "-Urn"
    return [tool("unshare"), flags, "/bin/sh", "-c", script, "sh", *command]


def sent_bytes(pid: int) -> int | None:
    """What the loopback interface of a process's network has carried."""
    try:
        return loopback_bytes(Path(f"/proc/{pid}/net/dev").read_text())
    except OSError:
        return None


def loopback_bytes(table: str) -> int | None:
    for line in table.splitlines():
        name, _, counters = line.partition(":")
        if name.strip() == "lo":
            return int(counters.split()[0])
    return None
