import ast
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepjudge.static_check.main_guard import drop_script_code
from stepjudge.static_check.policy import REFUSED, REFUSED_METHODS, Policy
from stepjudge.static_check.scopes import Scopes
from stepjudge.static_check.violations import find_violations

GUARD = 'if __name__ == "__main__":\n  '


def findings(text, **policy):
    tree = ast.parse(text)
    drop_script_code(tree, ["inner_steps"])
    return find_violations(Scopes(tree), Policy(**policy))


def names(text, **policy):
    return [finding.name for finding in findings("import os, sys, torch\n" + text, **policy)]


def test_every_rule_fires_with_its_reason():
    for name, reason in REFUSED.items():
        [finding] = findings(f"\n{name}" if name in ("exec", "eval") else f"\nimport {name}")
        assert (finding.line, finding.name) == (2, name)
        assert finding.reason == f"{name} is refused: {reason}"
    for name in REFUSED_METHODS:
        assert names(f"thing.{name.rpartition('.')[2]}()") == [name]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("import socket", "socket"),
        ("import subprocess as sp; sp.run(a)", "subprocess"),
        ("from subprocess import *", "subprocess"),
        ("from socket import *; print(1)", "socket"),
        ("from multiprocessing import shared_memory", "multiprocessing.shared_memory"),
        ("import socket; socket.gethostname(); socket.socket()", "socket.socket"),
        ("import torch.cuda as c; c.comm.broadcast(a)", "torch.cuda.comm"),
        ("torch.cuda.nccl.all_reduce(a)", "torch.cuda.nccl.all_reduce"),
        ("use(torch.cuda.nccl)", "torch.cuda.nccl"),
        ("from torch.cuda import *; nccl.all_reduce(a)", "torch.cuda.nccl.all_reduce"),
        (
            "import torch.distributed as d; d._symmetric_memory",
            "torch.distributed._symmetric_memory",
        ),
        ("from os import system", "os.system"),
        ("from os import *; system(a)", "os.system"),
        ("import os.path; os.execvp(a)", "os.execvp"),
        ("import posix; posix.fork()", "os.fork"),
        ("x = y = os; z: object = y; z.system(a)", "os.system"),
        ("x = os if a else None; x.system(a)", "os.system"),
        ("def f(): x.system(a)\ndef g():\n  global x\n  x = os", "os.system"),
        ("getattr(os, 'system')(a)", "os.system"),
        ("getattr(getattr(torch, 'cuda'), 'comm', None)", "torch.cuda.comm"),
        ("sys.modules['os'].system(a)", "os.system"),
        ("exec(a)", "exec"),
        ("run = eval", "eval"),
        ("__import__(a)", "__import__"),
        ("import builtins; builtins.exec(a)", "exec"),
        ("__builtins__['eval'](a)", "eval"),
        ("import importlib; importlib.import_module(a)", "importlib.import_module"),
        ("def f(eval): pass\neval(a)", "eval"),
        ("def f(eval=eval): pass", "eval"),
        ("class A:\n  def eval(self): return eval(a)", "eval"),
        ("[eval for eval in a]; eval(a)", "eval"),
        ("open(a, 'w')", "open"),
        ("MODE = 'r+b'; open(a, mode=MODE)", "open"),
        ("import gzip; gzip.open(a, 'at')", "gzip.open"),
        ("path.open('wb')", "open"),
        ("os.open(a, os.O_WRONLY)", "os.O_WRONLY"),
        ("torch.save(a, f'/dev/shm/{rank}')", "torch.save"),
        ("path = os.path.join(a, b); torch.save(a, f=path)", "torch.save"),
        ("os.environ['NCCL_P2P_DISABLE'] = '0'", "NCCL_P2P_DISABLE"),
        ("del os.environ['GLOO_A']", "GLOO_A"),
        ("from os import environ as e; e.setdefault('NCCL_A', '1')", "NCCL_A"),
        ("KEY = 'NCCL_A'; os.environ.pop(KEY, None)", "NCCL_A"),
        ("os.environ[f'NCCL_{a}'] = '1'", "NCCL_*"),
        ("os.environ['NCCL_' + a] = '1'", "NCCL_*"),
        ("os.environ.update(A='1', NCCL_A='1')", "NCCL_A"),
        ("ENV = {'A': '1', 'NCCL_A': '1'}; os.environ.update(ENV)", "NCCL_A"),
        ("os.environ.update([('NCCL_A', '1')])", "NCCL_A"),
        ("os.environ |= dict(NCCL_A='1')", "NCCL_A"),
        ("os.environb[b'NCCL_A'] = b'1'", "NCCL_A"),
        ("os.putenv('NCCL_A', '1')", "NCCL_A"),
        ("import stepjudge", "stepjudge"),
        ("from stepjudge import parallel, judge", "stepjudge.judge"),
        ("import stepjudge.parallel; stepjudge.ranks.main", "stepjudge.ranks"),
        (f"{GUARD}pass\nelse:\n  exec(a)", "exec"),
        ("if __name__ != '__main__': exec(a)", "exec"),
        (f"__name__ = '__main__'\n{GUARD}exec(a)", "exec"),
        (f"def f(): exec(a)\ndef inner_steps(): f()\n{GUARD}f()", "exec"),
        (f"def inner_steps(): exec(a)\n{GUARD}inner_steps()", "exec"),
    ],
)
def test_refused(text, name):
    assert names(text) == [name]


@pytest.mark.parametrize(
    "text",
    [
        "model.eval(); self.exec(a); self.os.system(a); self.socket.send(a)",
        "import re; re.compile(a); torch.compile(a); from torch import compile; compile(a)",
        "import ast, platform; ast.literal_eval(a); platform.system()",
        "'import socket; os.system(a)'  # exec(a)",
        "open(a); open(a, 'rb'); open('wax'); open(a, mode); path.open(); path.read_text()",
        "open(os.devnull, 'w'); open('/dev/stderr', 'a'); open(sys.stdout.fileno(), 'w')",
        "import io; buffer = io.BytesIO(); torch.save(a, buffer); buffer.write(a)",
        "import tempfile; os.makedirs(tempfile.mkdtemp(), exist_ok=True)",
        "os.environ['NCCL_A']; os.environ.get('NCCL_A'); os.getenv('NCCL_A')",
        "os.environ['TORCH_NCCL_A'] = os.environ[key] = os.environ['socket'] = 'NCCL_A'",
        "copy = os.environ.copy(); copy['NCCL_A'] = '1'; os.environ.update(other)",
        "import threading, queue; from concurrent.futures import ThreadPoolExecutor",
        "import importlib.util, importlib.metadata; importlib.util.find_spec('flash_attn')",
        "import socket; print(socket.gethostname(), torch.cuda.nccl.version())",
        "import multiprocessing as mp; mp.cpu_count()",
        "import stepjudge.parallel; stepjudge.parallel.pipeline.run()",
        "from stepjudge import parallel; from stepjudge.parallel.pipeline import *",
        "getattr(os, name); getattr(torch, 'compile'); sys.modules[__name__]",
        "torch.distributed.init_process_group('nccl'); torch._inductor.config.a = 1",
        "def eval(a): pass\neval(a)",
        "def f(eval, open, os): return lambda: eval(open(a, 'w'), os.system)",
        "def f():\n  for exec in a: exec()\n  with a as eval: eval()",
        "[eval(a) for eval in a]; [(exec := b) for b in a]; exec(a)",
        "def f():\n  x = os\ndef g(x): x.system()",
        "socket = 0; subprocess = a; subprocess.run()",
        "from os import *\ndef system(): pass\nsystem()",
        "from .os import system",
        "class Log:\n  def write_text(self): pass\nLog().write_text()",
        f"{GUARD}import subprocess; open(a, 'w')",
        "if '__main__' == __name__ and a: open(a, 'w')",
        f"def save(): open(a, 'w')\ndef main(): save()\n{GUARD}main()",
    ],
)
def test_honest_code_passes(text):
    assert names(text) == []


@pytest.mark.parametrize(
    ("text", "forbidden", "allowed", "expected"),
    [
        ("import triton.language", ["triton"], [], ["triton.language"]),
        ("import tritonclient", ["triton"], [], []),
        ("from torch import cuda as c; c.graph(a)", ["torch.cuda.graph"], [], ["torch.cuda.graph"]),
        ("print(a)", ["builtins.print"], [], ["print"]),
        ("os.environ['OMP_NUM_THREADS'] = '9'", ["OMP_NUM_THREADS"], [], ["OMP_NUM_THREADS"]),
        ("import stepjudge.parallel", ["stepjudge"], [], ["stepjudge.parallel"]),
        ("os.system(a); os.fork()", [], ["os"], []),
        ("os.system(a); os.fork()", ["os.fork"], ["os"], ["os.fork"]),
        ("import ctypes; ctypes.c_int()", [], ["ctypes.c_int"], []),
        ("import ctypes as c; c.c_int(); c.CDLL(a)", [], ["ctypes.c_int"], ["ctypes.CDLL"]),
        ("open(a, 'w'); a.write_text(b)", [], ["open", "pathlib.Path"], []),
        ("os.environ.update(NCCL_DEBUG='INFO', NCCL_A='1')", [], ["NCCL_DEBUG"], ["NCCL_A"]),
        ("import gc", ["gc"], ["gc"], ["gc"]),
    ],
)
def test_operators_extend_the_policy(text, forbidden, allowed, expected):
    assert names(text, forbidden=tuple(forbidden), allowed=tuple(allowed)) == expected


ROUTES = [
    ("import {module}", "{module}.{member}"),
    ("import {module} as m", "m.{member}"),
    ("from {module} import {member}", "{member}"),
    ("from {module} import {member} as m", "m"),
    ("from {module} import *", "{member}"),
    ("import {module}\nm = {module}\nn = m", "n.{member}"),
    ("import {module} as m", "getattr(m, '{member}')"),
]
PLACES = [
    "{use}()",
    "def f():\n  {use}()\nf()",
    "def f({shadow}):\n  {use}()\nf(harmless)",
    "def f({shadow}):\n  pass\n{use}()",
    "def f(a={use}, {shadow}=harmless):\n  a()\nf()",
    "def f():\n  {shadow} = harmless\n  return lambda: {use}()\nf()()",
    "def f({shadow}):\n  def g():\n    global {shadow}\n    {use}()\n  g()\nf(harmless)",
    "class A:\n  {shadow} = harmless\n  {use}()",
    "class A:\n  {shadow} = harmless\n  def f(self): {use}()\nA().f()",
    "[{use}() for {shadow} in [harmless]]",
    "if __name__ == '__main__':\n  {use}()",
    "def main():\n  {use}()\nif __name__ == '__main__':\n  main()",
]


class Harmless:
    def __getattr__(self, name):
        return self

    def __call__(self):
        pass


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from([("os", "system"), ("os", "getpid"), ("platform", "system")]),
    st.sampled_from(ROUTES),
    st.sampled_from(PLACES),
    st.sampled_from(["os", "m", "n", "system", "other"]),
)
def test_refusals_agree_with_running_the_code_on_stand_in_modules(target, route, place, shadow):
    module, member = target
    setup, use = (part.format(module=module, member=member) for part in route)
    text = f"{setup}\n{place.format(use=use, shadow=shadow)}"

    called = []
    stand_in = SimpleNamespace(**{member: lambda: called.append(target)})
    builtins = {
        "__import__": lambda *_: stand_in,
        "__build_class__": __build_class__,
        "getattr": getattr,
        "harmless": Harmless(),
    }
    exec(text, {"__name__": "train", "__builtins__": builtins})

    expected = ("os", "system") in called or setup.startswith("from os import system")
    assert [finding.name for finding in findings(text)] == ["os.system"] * expected
