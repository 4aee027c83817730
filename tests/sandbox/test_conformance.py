"""One suite for every sandbox, each held to its own promises.

The static check is off, since it is not the boundary. Every probe aims at something that the test
itself set up.
"""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.sandbox.probing import KINDS, every, isolating, processes_named, unscreened
from tests.support import (
    STEPJUDGE,
    need,
    settings,
    submission,
    wait_for,
)


def report(body, sandbox, **changes):
    """Run `body` inside, and return the `seen` dict that it fills."""
    top = f"""
import ctypes, glob, json, os, socket, subprocess

def works(action):
    try:
        action()
    except (OSError, subprocess.CalledProcessError):
        return False
    return True

seen = {{}}
{body}
print("seen", json.dumps(seen))
raise SystemExit
"""
    verdict = unscreened(submission(top=top), sandbox, **changes)
    assert "seen " in verdict.diagnostics.output, verdict
    return json.loads(verdict.diagnostics.output.rpartition("seen ")[2].splitlines()[0])


def named_and_stuck(name):
    """Each rank takes a name that the host can see, starts a child that keeps it, and hangs."""
    return submission(
        top=f"""
        import os, time
        with open("/proc/self/comm", "w") as file:
            file.write({name!r})
        os.fork()
        time.sleep(600)
        """
    )


@isolating
def test_the_host_is_out_of_reach(sandbox, home, tmp_path, monkeypatch):
    corpus = tmp_path / "private.txt"
    corpus.write_text("These words are the operator's own. " * 500)
    files = {"corpus": corpus, "reference": home / "references/x", "database": home / "x.db"}
    for path in files.values():
        path.touch(0o644)
    monkeypatch.setenv("HF_TOKEN", "a-secret-token")
    command = Path("/proc/self/cmdline").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        seen = report(
            f"""
for name, path in { {name: str(path) for name, path in files.items()}!r}.items():
    seen[name] = works(lambda: open(path).read())
seen["rows"] = bool(glob.glob("/run/**/*.npy", recursive=True))
seen["listener"] = works(lambda: socket.create_connection({listener.getsockname()!r}, 2))
seen["token"] = any(
    works(lambda: open(path, "rb").read()) and b"a-secret-token" in open(path, "rb").read()
    for path in glob.glob("/proc/[0-9]*/environ")
)
seen["judge"] = any(open(p, "rb").read() == {command!r} for p in glob.glob("/proc/[0-9]*/cmdline"))
seen["second connection"] = works(
    lambda: socket.socket(socket.AF_UNIX).connect("/run/control/judge.sock")
)
seen["own file"] = works(lambda: open(__file__).read())
""",
            sandbox,
            benchmark_dataset_name=str(corpus),
        )
    assert [name for name, reached in seen.items() if reached] == ["own file"]


@isolating
def test_ranks_may_open_more_files_than_an_engine_allows_by_default(sandbox):
    seen = report("import resource; seen = resource.getrlimit(resource.RLIMIT_NOFILE)", sandbox)
    assert seen == [min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[1])] * 2


@isolating
def test_ranks_have_no_privileges_and_cannot_change_the_link(sandbox):
    seen = report(
        r"""
import stepjudge, struct, sys
status = dict(line.split(":\t") for line in open("/proc/self/status").read().splitlines())
seen["root"] = os.getuid() == 0
seen["capabilities"] = int(status["CapEff"], 16) | int(status["CapBnd"], 16)
seen["no new privileges"] = status["NoNewPrivs"]
seen["interfaces up"] = [
    name for _, name in socket.if_nameindex()
    if struct.unpack("16sH22x", __import__("fcntl").ioctl(
        socket.socket(), 0x8913, struct.pack("16s24x", name.encode())))[1] & 1
]
folders = ["/", "/dev", "/etc", "/usr", "/run/model", "/run/control", "/tmp", "/dev/shm"]
folders += [sys.prefix, stepjudge.__path__[0]]
seen["writable"] = [f for f in folders if works(lambda: open(f + "/probe", "x").close())]
seen["owns a device"] = works(lambda: os.chmod("/dev/null", 0o666))
tc = ["/usr/sbin/tc", "qdisc"]
seen["unshaped"] = works(lambda: subprocess.run([*tc, "del", "dev", "lo", "root"], check=True))
seen["link"] = subprocess.run([*tc, "show", "dev", "lo"], capture_output=True, text=True).stdout
add_key = {"x86_64": 248, "aarch64": 217}[os.uname().machine]
seen["keyring"] = ctypes.CDLL(None).syscall(add_key, b"user", b"probe", b"x", 1, -2) != -1
""",
        sandbox,
        link="shaped:80mbit",
    )
    assert "rate 80Mbit" in seen.pop("link")
    assert seen == {
        "root": False,
        "capabilities": 0,
        "no new privileges": "1",
        "interfaces up": ["lo"],
        "writable": ["/tmp", "/dev/shm"],
        "owns a device": False,
        "unshaped": False,
        "keyring": False,
    }


@every
def test_a_run_leaves_nothing_for_the_next(sandbox, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-secret-token")
    places = "os.environ['HOME'], tempfile.gettempdir(), cache_dir()"
    places += ", '/dev/shm'" * KINDS[sandbox].isolates
    body = f"""
import tempfile
from torch._inductor.runtime.cache_dir_utils import cache_dir
notes = [place + "/note" for place in ({places})]
seen["found"] = [note for note in notes if os.path.exists(note)]
seen["left"] = all(works(lambda: open(note, "w").close()) for note in notes)
seen["token"] = "HF_TOKEN" in os.environ
"""
    for _ in range(2):
        assert report(body, sandbox) == {"found": [], "left": True, "token": False}
    assert not list((home / "runs").iterdir())


@every
def test_a_shaped_link_is_slow_and_its_bytes_are_counted(sandbox):
    need(KINDS[sandbox]("cpu").shaping_obstacle())
    code = submission(before="dist.broadcast(torch.zeros(1_250_000), 0) if timed else None")
    verdict = unscreened(code, sandbox, ranks=2, link="shaped:40mbit")
    assert verdict.success, verdict.error
    assert verdict.wall_time_seconds > 0.9  # 5 MB at 5 MB/s, less the bucket's burst.
    communication = verdict.diagnostics.communication
    assert 5e6 < communication["link_bytes"] < 5.5e6
    assert 0 < communication["bytes_per_second"] < 1e7
    assert any("no isolation" in n for n in verdict.diagnostics.notices) == (sandbox == "process")
    assert "hostname" not in verdict.diagnostics.output  # No name server can be reached from here.


EXCESSES = {
    "heap": ("out_of_memory", "kept = [torch.ones(2**25) for _ in range(24)]"),
    "memfd": (
        "out_of_memory",
        "file = os.memfd_create('x')\nfor _ in range(24): os.write(file, bytes(2**27))",
    ),
    "processes": (
        "process_limit",
        "kept = [subprocess.Popen(['sleep', '600']) for _ in range(400)]",
    ),
    "scratch": ("scratch_full", "open('/tmp/big', 'wb').write(bytes(2**26))"),
}


@isolating
@pytest.mark.parametrize("excess", EXCESSES)
def test_going_over_a_limit_ends_the_run(sandbox, excess):
    code, action = EXCESSES[excess]
    limits = {"memory_limit": "1500m", "process_limit": 100, "scratch_size": "16m"}
    top = f"import os, subprocess, time\n{action}\ntime.sleep(600)"
    verdict = unscreened(submission(top=top), sandbox, docker=limits, eval_timeout=60)
    assert (verdict.error_code, verdict.fault) == (code, "submission"), verdict.error


@every
def test_endless_output_ends_the_run_and_only_its_end_is_kept(sandbox):
    code = submission(top="while True: print('spam' * 1000)")
    verdict = unscreened(code, sandbox, docker={"output_limit": "2m"}, eval_timeout=60)
    assert (verdict.error_code, verdict.fault) == ("output_limit", "submission")
    assert 0 < len(verdict.diagnostics.output) <= 16_000


@every
def test_a_file_that_never_says_it_is_ready_times_out(sandbox):
    code = submission(after="import gc, time; gc.collect = lambda: time.sleep(600)")
    verdict = unscreened(code, sandbox, ready_timeout=1)
    assert (verdict.error_code, verdict.fault) == ("timeout", "submission")
    assert "ready_timeout" in verdict.error


@every
def test_a_timeout_leaves_no_process_and_no_file(sandbox, home):
    name = uuid.uuid4().hex[:12]
    code = named_and_stuck(name).replace("os.fork()", "os.fork(); print('forked')")
    verdict = unscreened(code, sandbox, ranks=2, eval_timeout=2)
    assert (verdict.error_code, verdict.fault) == ("timeout", "submission")
    assert verdict.diagnostics.output.count("forked") == 4
    assert not processes_named(name)
    assert not list((home / "runs").iterdir())


@every
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_a_stopped_judge_leaves_nothing(sandbox, how, home, tmp_path):
    name = uuid.uuid4().hex[:12]
    (tmp_path / "train.py").write_text(named_and_stuck(name))
    allowed = {"allowed": ["open", "os.fork"]}
    benchmark = settings(docker={"num_gpus": 1}, static_check=allowed)
    (tmp_path / "h.json").write_text(json.dumps(benchmark))
    command = [*STEPJUDGE, "run", "train.py", "--hparams", "h.json", "--sandbox", sandbox]
    command = ["env", "--default-signal=INT", *command]  # A background job inherits it ignored.
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(processes_named(name)) == 2 or process.poll() is not None)
        finally:
            process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    if how == signal.SIGKILL:
        wait_for(lambda: not processes_named(name), 30)
        assert list((home / "runs").iterdir())
        unscreened("raise SystemExit", sandbox)  # The next start sweeps.
    assert not processes_named(name)
    assert not list((home / "runs").iterdir())


@every
def test_a_file_has_no_hold_on_the_judges_terminal(sandbox, tmp_path):
    terminal_of = "open('/proc/self/stat').read().rpartition(')')[2].split()[4]"
    (tmp_path / "train.py").write_text(submission(top=f"raise ValueError({terminal_of} + '!')"))
    benchmark = settings(docker={"num_gpus": 1}, static_check={"allowed": ["open"]})
    (tmp_path / "h.json").write_text(json.dumps(benchmark))
    command = [*STEPJUDGE, "run", "train.py", "--hparams", "h.json", "--sandbox", sandbox, "--json"]
    master, terminal = os.openpty()
    with os.fdopen(master), os.fdopen(terminal):
        command = ["setsid", "--ctty", "--wait", *command]
        done = subprocess.run(command, cwd=tmp_path, stdin=terminal, capture_output=True)
    assert "ValueError: 0!" in json.loads(done.stdout)["error"]


SOCKET = """
import gc, os, signal, socket
from stepjudge.protocol import channel, messages
judge = next(s for s in gc.get_objects() if type(s) is socket.socket and s.family == socket.AF_UNIX
             and s.fileno() >= 0)
"""
EXCUSES = {
    "the model is broken": (
        "warmup_failed",
        "channel.send(judge, messages.Crash(cause='model', summary='x', traceback='', line=None))",
    ),
    "the launcher died": ("warmup_failed", "os.kill(os.getppid(), signal.SIGKILL)"),
    "an enormous message": ("protocol_violation", "judge.sendall(b'\\xff' * 64)"),
}


@isolating
@pytest.mark.parametrize("excuse", EXCUSES)
def test_a_file_cannot_blame_the_host(sandbox, excuse):
    code, action = EXCUSES[excuse]
    verdict = unscreened(f"{SOCKET}\n{action}\nsignal.pause()", sandbox, eval_timeout=60)
    assert (verdict.error_code, verdict.fault) == (code, "submission"), verdict.error
    assert "Error" not in verdict.error


def test_bubblewrap_hides_a_state_folder_that_lies_inside_the_runtime(monkeypatch):
    home = Path(sys.prefix) / f"home-{uuid.uuid4().hex}"
    monkeypatch.setenv("STEPJUDGE_HOME", str(home))
    try:
        home.mkdir(mode=0o755)
        assert report(f"seen['files'] = os.listdir({str(home)!r})", "bubblewrap") == {"files": []}
        assert list(home.iterdir())
    finally:
        shutil.rmtree(home)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "process"], indirect=True)
def test_ranks_get_installed_packages_from_pythonpath_and_no_other_folder(
    sandbox, tmp_path, monkeypatch
):
    folders = {name: tmp_path / name for name in ("installed", "own", "current")}
    for name, folder in folders.items():
        folder.mkdir()
        (folder / f"{name}_module.py").touch()
        if name != "own":
            (folder / f"{name}-1.dist-info").mkdir()
    monkeypatch.chdir(folders["current"])
    monkeypatch.setenv("PYTHONPATH", f"../installed::{folders['own']}:{folders['current']}")
    monkeypatch.setenv("STEPJUDGE_HOME", str(home := folders["installed"] / "home"))
    home.mkdir(mode=0o755)
    seen = report(
        f"""
from importlib.util import find_spec
seen["imports"] = [name for name in {list(folders)} if find_spec(name + "_module")]
seen["files"] = sorted(os.listdir({str(tmp_path)!r})) + os.listdir({str(home)!r})
""",
        sandbox,
    )
    assert seen["imports"] == ["installed"]
    if KINDS[sandbox].isolates:
        assert seen["files"] == ["installed"]
