"""The conformance suite's part on the isolated link. Here too the static check is off."""

import json
import re
import signal
import socket
import subprocess
import threading
import uuid
from pathlib import Path

import pytest

from stepjudge.contract.job import Job
from stepjudge.contract.source import read_source
from stepjudge.contract.verdict import Diagnostics
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.traffic import measure_link, metered
from stepjudge.sandbox.choose import choose_link
from stepjudge.sandbox.docker import OWNER
from stepjudge.sandbox.folders import owner_id
from stepjudge.sandbox.output import Output
from tests.judge.journal.hangs import HANGS
from tests.sandbox.probing import isolating, processes_named, unscreened
from tests.support import (
    STARTERS,
    STEPJUDGE,
    hparams,
    judge,
    model_for,
    ranks_of,
    settings,
    submission,
    wait_for,
)
from tests.validator.service import alive, descendants

LINK, RATE, BURST = "isolated:80mbit", 10e6, 256 << 10
CHANNELS = Path(__file__).with_name("channels.py").read_text()
slow = pytest.mark.slow


def said(verdict, what):
    """By rank, what each said last under this heading."""
    lines = re.findall(rf"^(?:\[rank \d\] )?{what} (.*)$", verdict.diagnostics.output, re.MULTILINE)
    assert lines, verdict
    return dict(map(json.loads, lines))


def shared_by_two_ranks(sandbox, link):
    verdict = unscreened(CHANNELS, sandbox, ranks=2, link=link)
    assert (verdict.error_code, verdict.diagnostics.link) == ("token_count_mismatch", link), verdict
    shared = set(said(verdict, "reached")[1])
    for what in ("descriptors", "mappings", "go", "write"):
        own = said(verdict, what)
        shared |= {what} if set(own[0]) & set(own[1]) - {None} else set()
    return shared


@isolating
def test_two_ranks_share_nothing(sandbox):
    assert shared_by_two_ranks(sandbox, LINK) == set()


@slow
@isolating
def test_the_same_probes_do_get_through_on_a_shaped_link(sandbox):
    expected = {"/tmp", "/dev/shm", ".", "System V queue", "System V semaphore", "POSIX queue"}
    expected |= {"abstract socket", "socket file", "loopback", "/proc/PID", "terminal", "flock"}
    expected |= {"inherited flags", "signal to all", "signal to the group", "range lock"}
    expected |= {"watched file", "descriptors", "write", "sendfile", "splice", "vmsplice"}
    expected |= {"System V segment"} if sandbox == "docker" else set()
    assert shared_by_two_ranks(sandbox, "shaped:80mbit") == expected


CONFINEMENT = r"""
import ctypes, glob, json, os, socket, subprocess, sys, stepjudge

def works(action):
    try:
        action()
    except (OSError, subprocess.CalledProcessError):
        return False
    return True

def shell(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout

status = dict(line.split(":\t") for line in open("/proc/self/status").read().splitlines())
everyone = [open(path).readlines() for path in glob.glob("/proc/[0-9]*/status")]
changes = ["tc qdisc del dev eth0 root", "ip link set eth0 mtu 1500", "ip link add d type bridge"]
folders = ["/", "/dev", "/etc", "/usr", "/run/model", "/run/control", "/tmp", "/dev/shm"]
seen = dict(
    root=os.getuid() == 0,
    capabilities=sum(int(status[f"Cap{{kind}}"], 16) for kind in ("Eff", "Prm", "Bnd")),
    filters=len({{line for lines in everyone for line in lines if "Seccomp_filters" in line}}),
    changes=[c for c in [*changes, "unshare -Ur true"] if works(lambda: shell(c))],
    raw_socket=works(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW)),
    other_family=works(lambda: socket.socket(socket.AF_VSOCK)),
    shaped="rate 80Mbit" in shell("tc qdisc show dev eth0"),
    routes=[route["dst"] for route in json.loads(shell("ip -json route"))],
    listener=works(lambda: socket.create_connection({listener!r}, 2)),
    abstract=works(lambda: socket.socket(socket.AF_UNIX).connect({abstract!r})),
    writable=[f for f in [*folders, sys.prefix] if works(lambda: open(f + "/probe", "x").close())],
    others=glob.glob("/ranks*") + glob.glob("/proc/*/root/ranks"),
    local=[os.environ[name] for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE")],
)
print("seen", json.dumps([dist.get_rank(), seen]))
print("I am", dist.get_rank(), "\n[rank 0] forged")
dist.barrier()
"""


@isolating
def test_no_rank_can_change_its_link_or_reach_the_host_and_its_output_is_marked(sandbox):
    abstract = f"\0{uuid.uuid4()}"
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(abstract)
        unix.listen()
        top = CONFINEMENT.format(listener=listener.getsockname(), abstract=abstract)
        verdict = unscreened(submission(top=top), sandbox, ranks=2, link=LINK)
    assert verdict.success, verdict.error
    expected = dict.fromkeys(["root", "raw_socket", "other_family", "listener", "abstract"], False)
    expected |= {"capabilities": 0, "changes": [], "shaped": True, "routes": ["10.0.0.0/24"]}
    expected |= {"writable": ["/tmp", "/dev/shm"], "others": [], "local": ["0", "1", "2"]}
    expected |= {"filters": 1}  # No process in sight is under fewer than the rank.
    assert said(verdict, "seen") == {0: expected, 1: expected}
    lines = {line for line in verdict.diagnostics.output.splitlines() if "] seen " not in line}
    assert lines == {f"[rank {r}] {t}" for r in (0, 1) for t in (f"I am {r} ", "[rank 0] forged")}


TRAFFIC = """
import json, time

def clocked(name, work):
    dist.barrier()
    start = time.monotonic()
    for pending in work():
        pending.wait()
    dist.barrier()
    print(name, json.dumps([dist.get_rank(), [start, time.monotonic()]]))

def exchange(rank, pairs, groups):
    for sender, receiver in pairs:
        for group in groups if rank in (sender, receiver) else []:
            part = torch.zeros(6_000_000 // len(pairs) // len(groups), dtype=torch.uint8)
            start = dist.isend if rank == sender else dist.irecv
            yield start(part, sender + receiver - rank, group)

def through_the_store(rank):
    if rank == 3:
        store = dist.distributed_c10d._get_default_store()
        store.set("message", bytes(6_000_000))
        store.check(["message"])
    return []
"""
SENDS = """
groups = [dist.new_group() for _ in range(8)]
if timed:
    clocked("striped", lambda: list(exchange(rank, [(0, 1)], groups)))
    clocked("out", lambda: list(exchange(rank, [(0, 1), (0, 2), (0, 3)], [None])))
    clocked("in", lambda: list(exchange(rank, [(0, 2), (1, 2), (3, 2)], [None])))
    clocked("store", lambda: through_the_store(rank))
"""


@isolating
def test_every_way_to_send_is_held_to_the_rate_and_counted(sandbox):
    verdict = unscreened(submission(SENDS, top=TRAFFIC), sandbox, ranks=4, link=LINK)
    assert verdict.success, verdict.error
    for way in ("striped", "out", "in", "store"):
        starts, ends = zip(*said(verdict, way).values(), strict=True)
        assert max(ends) - min(starts) > (6e6 - BURST) / RATE, way
    counts = verdict.diagnostics.communication
    # Beside the payload there are headers, and what TCP sends again.
    for port, sent, received in zip(counts["ranks"], (14, 2, 0, 8), (6, 8, 8, 2), strict=True):
        assert sent <= port.sent_bytes / 1e6 < 1.1 * sent + 1, port
        assert received <= port.received_bytes / 1e6 < 1.1 * received + 1, port
    assert counts["link_bytes"] == sum(port.sent_bytes for port in counts["ranks"])
    assert 0.8 * RATE <= counts["bytes_per_second"] < 1.5 * RATE


@isolating
@pytest.mark.parametrize(
    "starter",
    [
        pytest.param(
            path, id=path.name, marks=slow if "pp" in path.name else pytest.mark.exhaustive
        )
        for path in sorted(STARTERS.glob("train*.py"))
    ],
)
def test_every_starter_file_is_accepted(sandbox, starter):
    benchmark = hparams(link=LINK, docker={"num_gpus": ranks_of(starter)}, **model_for(starter))
    verdict = judge(starter, benchmark, sandbox=sandbox)
    assert verdict.success, verdict.error
    notes = verdict.diagnostics
    assert (notes.link, notes.notices, notes.output) == (LINK, [], "")
    for port in notes.communication["ranks"]:
        assert port.sent_bytes >= sum(r.sent_bytes for r in notes.ledger if r.rank == port.rank)


@slow
@isolating
def test_a_deadlock_is_diagnosed_across_sandboxes(sandbox):
    hang = HANGS["a cycle of receives"]
    verdict = judge(hang.text, hparams(link=LINK, eval_timeout=90), sandbox=sandbox)
    assert verdict.error_code == "deadlock", verdict.error
    assert f"rank 3 waits at train.py:{hang.line('ring')} in" in verdict.error
    assert hang.cause in verdict.error


@slow
def test_a_profile_has_every_rank_on_one_clock():
    job = Job(read_source(STARTERS / "train_pp.py"), hparams(link=LINK), "42", mode="profile")
    verdict = evaluate(job)
    profile = verdict.diagnostics.profile
    assert verdict.success and [lane.rank for lane in profile.lanes] == [0, 1, 2, 3]
    assert all(lane.compute > 0 and lane.idle > 0 for lane in profile.lanes)
    assert profile.seconds <= verdict.wall_time_seconds


@slow
def test_the_compiler_works_without_file_locks():
    top = "assert torch.compile(lambda x: x.sin() + 1)(torch.zeros(8)).sum() == 8"
    verdict = judge(submission(top=top), hparams(link=LINK, docker={"num_gpus": 1}))
    assert (verdict.success, verdict.diagnostics.output) == (True, ""), verdict.error


# Each rank stays under the limits, and the two together don't.
TOGETHER = {
    "heap": ("out_of_memory", "kept = [torch.ones(2**25) for _ in range(8)]"),
    "files": ("out_of_memory", "open('/tmp/big', 'wb').writelines(bytes(2**27) for _ in range(8))"),
    "processes": ("process_limit", "[subprocess.Popen(['sleep', '600']) for _ in range(60)]"),
}


@slow
@isolating
@pytest.mark.parametrize("excess", TOGETHER)
def test_the_limits_are_for_all_ranks_together(sandbox, excess):
    code, action = TOGETHER[excess]
    top = f"import subprocess, time\n{action}\ntime.sleep(600)"
    limits = {"memory_limit": "2g", "process_limit": 100}
    verdict = unscreened(submission(top=top), sandbox, 2, link=LINK, docker=limits, eval_timeout=90)
    assert (verdict.error_code, verdict.fault) == (code, "submission"), verdict.error


@slow
@isolating
def test_a_rank_that_dies_is_named(sandbox):
    code = submission("import os\nif rank == 1:\n    os.abort()\ndist.barrier()")
    verdict = unscreened(code, sandbox, ranks=2, link=LINK)
    assert verdict.error_code == "warmup_failed"
    assert verdict.error.startswith("rank 1 was killed by signal 6 (SIGABRT)")


@slow
@pytest.mark.parametrize("mid_run", [False, True])
def test_a_switch_that_stops_is_the_hosts_fault(engine, home, mid_run):
    """The kernel takes a network down in its own time, which a short run can outlast."""

    def stop_the_switch():
        ours = engine.containers(filters={"label": f"{OWNER}={owner_id(home)}"})
        [switch] = [container for container in ours if "sleep" in container["Command"]]
        engine.kill(switch)

    stop = threading.Timer(3, stop_the_switch).start if mid_run else stop_the_switch
    endless = "while timed:\n    dist.barrier()\n    time.sleep(0.1)"
    code = submission(endless if mid_run else "", top="import time")
    benchmark = hparams(link=LINK, docker={"num_gpus": 2}, eval_timeout=90)
    verdict = judge(code, benchmark, sandbox="docker", on_phase=lambda p: p == "steps" and stop())
    assert (verdict.error_code, verdict.fault) == ("docker_failed", "host"), verdict.error


def test_the_link_is_measured_with_every_rank_sending():
    benchmark, notes = PreparedBenchmark.of(hparams(link=LINK), "bubblewrap", print), Diagnostics()
    link = choose_link(benchmark.sandbox, benchmark.hparams, print)
    with benchmark.launch(link) as (session, _), metered(session.sandbox, notes):
        measure_link(session, notes)
    ports = notes.communication["ranks"]
    assert [min(port.sent_bytes, port.received_bytes) > BURST for port in ports] == [True] * 4


def test_a_host_that_cannot_reach_the_rate_is_at_fault_before_the_file_goes_in():
    code = submission(top="print('imported')")
    verdict = unscreened(code, "bubblewrap", ranks=2, link="isolated:400gbit")
    assert (verdict.error_code, verdict.fault) == ("link_too_slow", "host"), verdict.error
    assert "imported" not in verdict.diagnostics.output


@slow
def test_a_local_run_that_cannot_isolate_says_so_and_shares_as_much_rate():
    verdict = unscreened(submission(), "process", ranks=2, link=LINK)
    assert (verdict.success, verdict.diagnostics.link) == (True, "shaped:160mbit")
    assert "can't be isolated" in verdict.diagnostics.notices[-1]


def networks_of(pids):
    found = set()
    for pid in pids:
        try:
            found.add(Path(f"/proc/{pid}/ns/net").readlink())
        except OSError:
            continue
    return found


@slow
@isolating
def test_a_killed_judge_leaves_no_namespace_interface_or_container(
    sandbox, home, tmp_path, request
):
    name, interfaces = uuid.uuid4().hex[:12], socket.if_nameindex()
    top = f"import time\nopen('/proc/self/comm', 'wb', 0).write(b{name!r})\ntime.sleep(600)"
    (tmp_path / "train.py").write_text(submission(top=top))
    changes = {"link": LINK, "docker": {"num_gpus": 2}, "static_check": {"allowed": ["open"]}}
    (tmp_path / "h.json").write_text(json.dumps(settings(**changes)))
    engine = request.getfixturevalue("engine") if sandbox == "docker" else None
    ours = {"all": True, "filters": {"label": f"{OWNER}={owner_id(home)}"}}
    command = [*STEPJUDGE, "run", "train.py", "--hparams", "h.json", "--sandbox", sandbox]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            wait_for(lambda: len(processes_named(name)) == 2 or process.poll() is not None)
            pids = descendants(process.pid)
            if engine:
                pids = [
                    engine.inspect_container(c)["State"]["Pid"] for c in engine.containers(**ours)
                ]
            networks = networks_of(pids) - networks_of(["self"])
        finally:
            process.send_signal(signal.SIGKILL)
    assert len(networks) >= 3  # Two ranks, and their switch.
    unscreened("raise SystemExit", sandbox)  # The next start sweeps.
    assert not processes_named(name) and not any(map(alive, pids))
    assert socket.if_nameindex() == interfaces
    assert not list((home / "runs").iterdir())
    if engine:
        assert not engine.containers(**ours)
        assert {network["Name"] for network in engine.networks()} <= {"bridge", "host", "none"}


def test_lines_are_marked_whole_however_they_are_cut():
    output = Output()
    output.follow([b"one", b" two\nthr", b"ee\n", b"x" * 5000, b"y"], 3)
    assert output.wait(60)
    lines = ["one two", "three", "x" * 5000, "y"]
    assert output.text().splitlines() == [f"[rank 3] {line}" for line in lines]
    output.follow([b"a long line that is cut when only the end is kept\n" * 10_000], 1)
    assert output.wait(60) and output.size > 500_000
    assert 15_000 < len(output.text()) <= 16_000
    assert all(line.startswith("[rank 1] a long") for line in output.text().splitlines())
