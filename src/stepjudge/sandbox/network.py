"""The private network between ranks, and the link profiles that put a price on it.

Ranks in one sandbox share its loopback interface. Isolated ranks each have a veth to a bridge, the
switch, in a namespace that leads nowhere else.
"""

import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from stepjudge.hparams.link import Link

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_MTU, _STORE_PORT = 9000, 29500
# No NVLink and no shared memory, so that everything crosses the shaped interface.
_SOCKETS_ONLY = {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_SHM_DISABLE": "1"}
_NCCL = {
    "unthrottled": {},
    "shaped": _SOCKETS_ONLY,
    "isolated": {
        **_SOCKETS_ONLY,
        # On a veth NCCL starts no helper threads by itself, and one socket is slow.
        "NCCL_SOCKET_NTHREADS": "2",
        "NCCL_NSOCKS_PERTHREAD": "2",
        "CUDA_CACHE_DISABLE": "1",  # The driver's cache takes file locks, which are refused here.
    },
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


class Port(NamedTuple):
    """Bytes, as the ranks behind it see them."""

    sent: int
    received: int


def link_environment(link: Link) -> dict[str, str]:
    name = "eth0" if link.isolated else "lo"
    interface = {"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": name, "NCCL_IB_DISABLE": "1"}
    quiet = {"PYTHONWARNINGS": "ignore:flock not supported"} if link.isolated else {}
    return interface | quiet | _NCCL[link.kind]


def rendezvous(link: Link) -> tuple[str, int]:
    return (_address(0), _STORE_PORT) if link.isolated else ("127.0.0.1", 0)


def write_hosts(folder: Path, ranks: int) -> Path:
    """An /etc/hosts. torch looks up each client of its store by the IPv6 form of its address."""
    names = {"127.0.0.1": "localhost"} | {_address(r): f"rank-{r}" for r in range(ranks)}
    path = folder / "hosts"
    path.write_text("".join(f"{a} {name}\n::ffff:{a} {name}\n" for a, name in names.items()))
    path.chmod(0o644)
    return path


def tool(name: str) -> str:
    """A program's full path. `tc` is rarely on an ordinary user's PATH."""
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}") or name


def burst_bytes(link: Link) -> int:
    """What an idle link lets through at once. A fast one needs some milliseconds' worth."""
    return max(256 << 10, link.bits_per_second // 8 // 250)


def shaping_arguments(link: Link, interface: str = "lo") -> list[str]:
    """Arguments for `tc`."""
    burst = burst_bytes(link)
    queue = min(burst + link.bits_per_second // 20, 1 << 31)  # 400 ms, if that fits the field.
    bucket = f"rate {link.bits_per_second}bit burst {burst} limit {queue}"
    return f"qdisc add dev {interface} root tbf {bucket}".split()


def in_private_network(link: Link, command: list[str]) -> list[str]:
    """Wrap a command so that it runs in a new network namespace, shaped before it starts."""
    steps = [[tool("ip"), "link", "set", "lo", "up"]]
    if link.kind == "shaped":
        steps.append([tool("tc"), *shaping_arguments(link)])
    script = " && ".join([*map(shlex.join, steps), 'exec "$@"'])
    flags = "-n" if os.geteuid() == 0 else "-Urn"
    return [tool("unshare"), flags, "/bin/sh", "-c", script, "sh", *command]


def port_script(link: Link, rank: int, switch_pid: int) -> str:
    """Run in a rank's network. It shapes what the rank sends, and gives the switch the far end."""
    peer = f"peer name rank{rank} mtu {_MTU} netns {switch_pid}"
    return _script(
        ip=[
            "link set lo up",
            f"link add eth0 mtu {_MTU} type veth {peer}",
            f"address add {_address(rank)}/24 dev eth0",
            "link set eth0 up",
        ],
        tc=[" ".join(shaping_arguments(link, "eth0"))],
    )


def switch_script(link: Link, ranks: int) -> str:
    """Run in the switch's network, once it has all its ports. It shapes what each rank receives."""
    ports = [f"rank{rank}" for rank in range(ranks)]
    return _script(
        ip=["link add switch up type bridge", *(f"link set {p} master switch up" for p in ports)],
        tc=[" ".join(shaping_arguments(link, port)) for port in ports],
    )


def read_ports(process: Path) -> list[Port]:
    """From a process's folder in /proc."""
    try:
        return ports_in((process / "net/dev").read_text())
    except OSError:
        return []


def ports_in(table: str) -> list[Port]:
    """A switch's ports by rank, or else loopback. What a port receives, its rank has sent."""
    rows = (line.partition(":") for line in table.splitlines())
    counts = {name.strip(): fields.split() for name, colon, fields in rows if colon}
    names = [f"rank{r}" for r in range(len(counts)) if f"rank{r}" in counts] or ["lo"]
    return [Port(int(counts[name][0]), int(counts[name][8])) for name in names if name in counts]


def _address(rank: int) -> str:
    return f"10.0.0.{rank + 1}"


def _script(**batches: list[str]) -> str:
    return "\n".join(
        f"printf '%s\\n' {shlex.join(lines)} | {program} -batch -"
        for program, lines in batches.items()
    )
