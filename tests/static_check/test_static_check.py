"""The whole check, from text to message. The policy's rules are in test_static_check_policy.py."""

import inspect
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stepjudge.contract.errors import HostError, SubmissionError
from stepjudge.contract.source import Source, decode_source, read_source
from stepjudge.static_check import syntax
from stepjudge.static_check.check import check_source
from stepjudge.static_check.policy import Policy
from stepjudge.static_check.strategy import Strategy
from stepjudge.static_check.tree_hash import tree_hash
from tests.support import STARTERS, ranks_of

ARGUMENTS = ["model", "data_iterator", "optimizer", "num_steps", "device"]
STEPS = f"def inner_steps({', '.join(ARGUMENTS)}, num_gpus=1): pass\n"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)

# The habits of public submissions.
HABITS = """
import functools, gc, logging, os, threading, time, warnings
from dataclasses import dataclass

import torch, triton, triton.language as tl
import torch._inductor.config as inductor
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.nn.parallel import DistributedDataParallel as DDP

try:
    from flash_attn.losses.cross_entropy import CrossEntropyLoss
except ImportError:
    CrossEntropyLoss = torch.nn.CrossEntropyLoss

os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
inductor.coordinate_descent_tuning = True
torch.backends.cuda.matmul.allow_tf32 = True
_PREPARED = {}

@dataclass
class InnerStepsResult:
    final_logits: torch.Tensor

    @property
    def final_state(self): ...

@triton.jit
def kernel(x, BLOCK: tl.constexpr):
    tl.store(x, tl.load(x))

def get_strategy():
    return {"dp_size": 2, "tp_size": 1, "pp_size": 2}

def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    if id(model) not in _PREPARED:
        model.config.use_cache = False
        model.gradient_checkpointing_disable()
        for layer in getattr(model, "model").layers:
            setattr(layer.self_attn, "layer_idx", 0)
            layer.mlp.up_proj.weight.data = torch.empty(0)
        model.forward = _PREPARED[id(model)] = torch.compile(model.forward)
    batches = [next(data_iterator).pin_memory() for _ in range(num_steps)]
    with torch.cuda.stream(torch.cuda.Stream()):
        dist.all_reduce(batches[0].to(device))
    torch.cuda.synchronize()
    gc.collect()
    return InnerStepsResult(torch.zeros(1))

if __name__ == "__main__":
    open("result.json", "w").write(str(time.perf_counter()))
"""


def check(text, ranks=1, **options):
    return check_source(Source("train.py", text), ranks, **options)


def refused(text, ranks=1, **options):
    with pytest.raises(SubmissionError) as caught:
        check(text, ranks, **options)
    return caught.value


def test_the_habits_of_real_submissions_pass():
    assert check(HABITS, 4) == Strategy(dp_size=2, pp_size=2)


def test_a_file_from_windows_gets_the_same_answer():
    data = ("# coding: utf-8\n" + HABITS).replace("\n", "\r\n").encode("utf-8-sig")
    assert check_source(decode_source("train.py", data), 4) == check(HABITS, 4)


@pytest.mark.parametrize("path", sorted(STARTERS.glob("train*.py")), ids=lambda path: path.name)
def test_the_starter_files_pass(path):
    check_source(read_source(path), ranks_of(path))


def test_everything_is_reported_at_once_and_the_most_basic_comes_first():
    error = refused('import ctypes\ndef get_strategy():\n  return {"pp_size": STAGES}\neval(a)', 4)
    findings = error.details["findings"]
    assert error.code == "missing_inner_steps"
    assert [(f["code"], f["line"], f["name"]) for f in findings] == [
        ("missing_inner_steps", 1, "inner_steps"),
        ("invalid_strategy", 3, "pp_size"),
        ("policy_violation", 1, "ctypes"),
        ("policy_violation", 4, "eval"),
    ]
    assert error.message.splitlines() == [f"train.py:{f['line']}: {f['reason']}" for f in findings]


def test_the_operators_policy_is_used():
    check(STEPS + "import ctypes", policy=Policy(allowed=("ctypes",)))
    assert refused(STEPS + "import gc", policy=Policy(forbidden=("gc",))).code == "policy_violation"


def test_a_flood_of_findings_is_capped():
    error = refused(STEPS + f"import ctypes.{'a' * 9000}\n" + "eval(a)\n" * 1500)
    assert len(error.message) < 10_000
    assert error.message.endswith("train.py: and 1,471 more.")
    assert len(error.details["findings"]) == 1000
    assert len(error.details["findings"][0]["name"]) < 200


def test_quoted_text_cannot_reach_the_terminal_or_forge_a_line():
    error = refused(STEPS + r'def get_strategy(): return {"\x1b[2J\ntrain.py:9: \ud800": 1}')
    assert error.message.isprintable()
    assert all(error.details["findings"][0][field].isprintable() for field in ("name", "reason"))


@pytest.mark.parametrize(
    "text",
    [
        "inner_steps = make_trainer()",
        "from trainer import inner_steps",
        "from trainer import *",
        "@wrap\ndef inner_steps(): pass",
        "def inner_steps(): pass\ninner_steps = wrap(inner_steps)",
        "def inner_steps(): pass\n" + STEPS,
        f"try:\n  {STEPS}except ImportError:\n  def inner_steps(): pass",
        "def install():\n  global inner_steps\n  inner_steps = train",
    ],
)
def test_ways_to_bind_inner_steps(text):
    check(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# Nothing yet.", ":1: inner_steps is not defined"),
        ("inner_steps: object", "not defined"),
        (f"class Trainer:\n  {STEPS}", "not defined at the top level"),
        (f"if __name__ == '__main__':\n  {STEPS}", "not defined at the top level"),
        (f"async {STEPS}", "is async"),
        (STEPS + "def inner_steps(*args): pass", ":2: inner_steps is called by keyword"),
        (
            STEPS.replace("data_iterator", "data"),
            "has no keyword parameter data_iterator and would get no value for data.",
        ),
    ],
)
def test_an_inner_steps_that_cannot_be_called(text, words):
    error = refused(text)
    assert error.code == "missing_inner_steps"
    assert words in error.message


@SEEDED
@given(
    names=st.permutations([*ARGUMENTS, "num_gpus", "extra"]),
    dropped=st.sets(st.sampled_from([*ARGUMENTS[:2], "num_gpus", "extra"])),
    defaults=st.integers(0, 7),
    marker=st.sampled_from(["", "*", "*args", "/"]),
    position=st.integers(1, 2),
    kwargs=st.sampled_from(["", "**kwargs"]),
)
def test_signatures_agree_with_a_real_call(names, dropped, defaults, marker, position, kwargs):
    names = [name for name in names if name not in dropped]
    parts = [f"{n}=0" if i >= len(names) - defaults else n for i, n in enumerate(names)]
    parts.insert(position, marker)
    text = f"def inner_steps({', '.join(filter(None, [*parts, kwargs]))}): pass"
    module = {}
    exec(text, module)
    parameter = inspect.signature(module["inner_steps"]).parameters.get("num_gpus")
    assume(parameter is None or parameter.kind is not parameter.POSITIONAL_ONLY)
    try:
        module["inner_steps"](**dict.fromkeys(ARGUMENTS + ["num_gpus"] * bool(parameter)))
    except TypeError:
        assert refused(text).code == "missing_inner_steps"
    else:
        check(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def f(:", ":2: not valid Python 3."),
        ("\nreturn 1", ":3: not valid Python"),
        ("if __name__ == '__main__':\n  break", ":3: not valid Python"),
        ("x = 1\0", "null bytes"),
        ("x = '\ud800'", "surrogate"),
        ("x = " + "9" * 5000, "too many digits"),
        ("x = " + "(" * 300 + ")" * 300, "nested"),
        ("x = " + "-" * 100_000 + "1", "too deeply nested"),
        ("x = a" + ".b" * 20_000, "too deeply nested"),
        ("x = a" + "+a" * 20_000, "too deeply nested"),
        ("".join(" " * depth + "if a:\n" for depth in range(150)), "too many levels"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_file_that_python_cannot_compile(text, words):
    error = refused(STEPS + text)
    assert error.code == "syntax_error"
    assert words in error.message


def test_a_file_that_stalls_the_compiler_is_cut_off(monkeypatch):
    monkeypatch.setattr(syntax, "COMPILE_CPU_SECONDS", 1)
    error = refused(STEPS + "f(" + ",".join(f"a{i:x}=1" for i in range(60_000)) + ")")
    assert error.code == "syntax_error"
    assert "too complex" in error.message


def test_a_file_that_swells_the_compiler_is_cut_off(monkeypatch):
    monkeypatch.setattr(syntax, "COMPILE_MEMORY_BYTES", 100 << 20)
    blocks = "".join(f"{' ' * depth}try: f()\n{' ' * depth}finally:\n" for depth in range(17))
    assert "too complex" in refused(STEPS + blocks + " " * 17 + "f();" * 1000).message


def test_a_missing_interpreter_is_not_the_submissions_fault(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(HostError):
        check(STEPS)


def test_deep_expressions_and_long_alias_chains_are_followed():
    aliases = "".join(f"a{i + 1} = a{i}\n" for i in reversed(range(4000)))
    started = time.process_time()
    error = refused(f"{STEPS}import os as a0\n{aliases}x = a4000.system{'.b' * 1500}")
    assert error.details["findings"][0]["name"] == "os.system"
    assert time.process_time() - started < 3


@pytest.mark.filterwarnings("error")
def test_the_compilers_warnings_are_not_shown(capfd):
    check(STEPS + 'x = "\\d" is "a"\nassert (x, 1)\ny = 1if x else 2')
    assert capfd.readouterr() == ("", "")


@SEEDED
@given(
    st.integers(0, len(HABITS)), st.integers(0, 9), st.text(" \n\t(),:=*#'\"x1é\x1b", max_size=3)
)
def test_a_damaged_file_is_a_syntax_error_exactly_when_python_says_so(start, length, patch):
    text = HABITS[:start] + patch + HABITS[start + length :]
    try:
        compile(text, "<damaged>", "exec")
    except SyntaxError as error:
        assert refused(text, 4).message.startswith(f"train.py:{error.lineno}: not valid Python")
        return
    try:
        check(text, 4)
    except SubmissionError as error:
        assert error.code != "syntax_error"


def test_the_check_needs_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import stepjudge.static_check.check; "
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["stepjudge"]


def test_threads_can_check_files_at_the_same_time():
    class Yielding:
        """Garbage that lets another thread run while the collector has interrupted this one."""

        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(0.002)

    def hashed(depth):
        if depth:
            return hashed(depth - 1)
        Yielding()
        return tree_hash(source)

    source = read_source(STARTERS / "train_pp.py")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(hashed, [0, 3, 6, 9] * 50)) == {tree_hash(source)}
