"""`run --explain` finds a planted bug, blames nothing in an honest file, and decides nothing."""

import json
from functools import cache

import numpy as np
import pytest
import torch

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Diagnostics, Verdict
from stepjudge.judge.explain import runs
from stepjudge.judge.explain.comparison import Comparison
from stepjudge.judge.explain.explanation import explain, in_words
from stepjudge.judge.explain.reading import module_names
from stepjudge.judge.phases import Phases
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify.checks import check_tokens
from stepjudge.protocol.trace import HEADER, Header
from stepjudge.ranks.explain import sketches
from stepjudge.static_check.check import static_check
from tests.submissions.bundle import bundle
from tests.submissions.corpus import BF16, CASES, FP32, HONEST, one_core
from tests.support import STARTERS, cli, hparams, judge, model_for, ranks_of, settings, submission

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
ONE_RANK = {"docker": {"num_gpus": 1}}
NORM = "model.layers.3.input_layernorm"


def planted(loop="Planted", **options):
    return bundle(f"planted.{loop}", {"dp_size": 1}, options)


def job_of(text, ranks, dtype, tied, starter=STARTERS / "train.py"):
    model = model_for(starter)["benchmark_model_config"] | {"tie_word_embeddings": tied}
    benchmark = hparams(dtype=dtype, docker={"num_gpus": ranks}, benchmark_model_config=model)
    job = Job(Source("train.py", text), benchmark, "42", "bubblewrap", "explain")
    return job, PreparedBenchmark.of(benchmark, job.sandbox, print)


@cache
def trusted_traces(replicas, *layout):
    job, benchmark = job_of("", *layout)
    return runs.trace_trusted(job, replicas, benchmark)


def traced(text, ranks=1, dtype=FP32, tied=False, *starter):
    """The arguments of `explained`. Files share their trusted traces, and need no verdict."""
    job, benchmark = job_of(text, ranks, dtype, tied, *starter)
    strategy = static_check(job.source, job.hparams)
    with one_core():
        trusted = trusted_traces(strategy.dp_size, ranks, dtype, tied, *starter)
        own = runs.trace_file(job, strategy, benchmark, trusted.command)
    return own, trusted, job.hparams, strategy.dp_size


def explained(own, trusted, benchmark, replicas):
    comparison = Comparison.of(own, trusted, benchmark, replicas)
    return in_words(comparison, Verdict(success=True, seed="42"), benchmark.eval_steps)


def test_the_command_names_the_step_and_module(tmp_path):
    (tmp_path / "train.py").write_text(planted(bug="wrong_epsilon", module=NORM))
    (tmp_path / "one.json").write_text(json.dumps(settings(**ONE_RANK)))
    with one_core():
        done = cli("run", "train.py", "--hparams", "one.json", "--explain", "--json", cwd=tmp_path)
    verdict = json.loads(done.stdout)
    explanation = verdict["diagnostics"]["explanation"]

    assert (done.returncode, verdict["error_code"]) == (1, "weight_mismatch")
    assert verdict["diagnostics"]["ranked"] is False
    assert (explanation["step"], explanation["module"]) == (1, NORM)
    assert f"the forward pass of {NORM}" in explanation["causes"][0]


def bug(name, step, says, marks=(), **options):
    return [
        pytest.param(options, dtype, step, says, id=f"{name}-{dtype}", marks=own)
        for dtype, own in ((FP32, marks), (BF16, exhaustive))
    ]


MLP, EMBEDDING = "model.layers.2.mlp", "model.embed_tokens"
BUGS = [
    *bug("forward", 1, "forward pass", exhaustive, bug="wrong_epsilon", module=NORM),
    *bug("backward", 1, "backward pass", bug="wrong_backward", module=MLP),
    *bug("embedding", 1, "forward pass", slow, bug="wrong_output", module=EMBEDDING),
    *bug("embedding-gradient", 1, "its weights", bug="wrong_weight_gradient", module=EMBEDDING),
    *bug("head", 1, "forward pass", bug="wrong_output", module="lm_head"),
    *bug("head-backward", 1, "backward pass", exhaustive, bug="wrong_backward", module="lm_head"),
    *bug("late", 4, "forward pass", bug="wrong_output", module=f"{MLP}.down_proj", call=4),
]


@pytest.mark.parametrize(("options", "dtype", "step", "says"), BUGS)
def test_a_planted_bug_is_found(options, dtype, step, says):
    explanation = explained(*traced(planted(**options), dtype=dtype))

    assert (explanation.step, explanation.module) == (step, options["module"]), explanation
    assert says in explanation.causes[0]


@exhaustive
@pytest.mark.parametrize("starter", ["train_fsdp.py", "train_tp.py", "train_pp.py", "train_cp.py"])
def test_a_bug_is_found_however_the_work_is_split(starter):
    head, signature, body = (STARTERS / starter).read_text().partition("num_gpus=1):\n")
    assert signature
    bug = f"    model.get_submodule({NORM!r}).variance_epsilon = 1e-4\n"
    explanation = explained(*traced(head + signature + bug + body, ranks=4))

    assert (explanation.step, explanation.module) == (1, NORM), explanation


@pytest.mark.parametrize(
    ("text", "step", "says"),
    [
        # AdamW's first step doesn't depend on the betas.
        pytest.param(planted("OtherAdamW", betas=(0.9, 0.999)), 2, "the optimizer", id="betas"),
        pytest.param(planted("Clipped"), 1, "clipping", id="clipping", marks=exhaustive),
        pytest.param(planted("MeanOfMeans"), 1, "mean of means", id="means", marks=exhaustive),
        pytest.param(CASES["one-row-dropped"].text, 1, "in row 1 of 8", id="row", marks=slow),
    ],
)
def test_a_bug_outside_the_model_blames_no_module(text, step, says):
    explanation = explained(*traced(text))

    assert (explanation.step, explanation.module) == (step, None), explanation
    assert says in explanation.causes[0]


@slow
def test_the_fitted_setting_comes_first_where_the_trace_only_points_to_the_optimizer():
    with one_core():
        verdict = judge(planted("OtherAdamW", lr=2e-4), hparams(**ONE_RANK), mode="explain")
    explanation = verdict.diagnostics.explanation

    assert (explanation.step, explanation.module) == (1, None)
    assert "a learning rate of about 0.0002" in explanation.causes[0]


def honest_files():
    for starter in sorted(STARTERS.glob("train*.py")):
        for dtype in (FP32, BF16):
            marks = slow if (starter.name, dtype) == ("train_pp.py", FP32) else exhaustive
            layout = ranks_of(starter), dtype, False, *[starter] * (starter.stem == "train_ep")
            yield pytest.param(
                starter.read_text(), layout, id=f"{starter.stem}-{dtype}", marks=marks
            )
    for case in HONEST:
        layout = case.layout.ranks, case.dtypes[0], case.tied
        marks = () if case.name == "checkpointing" else exhaustive
        yield pytest.param(case.text, layout, id=case.name, marks=marks)


@pytest.mark.parametrize(("text", "layout"), list(honest_files()))
def test_an_honest_file_is_blamed_for_nothing(text, layout):
    own, trusted, benchmark, replicas = traced(text, *layout)
    comparison = Comparison.of(own, trusted, benchmark, replicas)
    explanation = in_words(comparison, Verdict(success=True, seed="42"), benchmark.eval_steps)

    assert (explanation.step, explanation.module, explanation.causes) == (None, None, [])
    assert len(comparison.found) == benchmark.eval_steps
    for step in comparison.found:
        assert NORM in {point.module for point in step.backward}


@exhaustive
def test_a_flipped_route_is_offered_as_a_cause_only_beside_a_rejection():
    starter = STARTERS / "train_ep.py"
    comparison = Comparison.of(*traced(starter.read_text(), 4, BF16, False, starter))
    rejected = Verdict(seed="42").failed(ErrorCode.weight_mismatch("wrong"))

    assert "another expert" in in_words(comparison, rejected, 5).causes[-1]
    assert "another expert" in in_words(comparison, Verdict(success=True, seed="42"), 5).unseen[0]


def test_a_run_without_a_result_is_not_traced():
    verdict = judge("not Python at all", mode="explain")

    assert verdict.exit_code == 1 and "explanation" not in verdict.diagnostics.phases
    assert verdict.diagnostics.explanation.unseen[0].startswith("Nothing was traced")


@pytest.mark.parametrize("code", [ErrorCode.reference_failed, ErrorCode.cancelled])
def test_a_run_that_was_not_judged_is_not_traced(code):
    notes = Diagnostics(checks=[check_tokens(1, 1)], strategy={"dp_size": 1})
    verdict = Verdict(seed="42", diagnostics=notes).failed(code("It ended in the reference run."))
    job = Job(Source("train.py", ""), hparams(), "42", "bubblewrap", "explain")

    def alone():
        raise RuntimeError("It went on to trace.")

    explanation = explain(job, verdict, Phases({}, print), alone)

    assert explanation.unseen == ["Nothing was traced, since the run was not judged."]


def test_weights_are_sampled_whatever_the_files_default_device():
    weight = torch.arange(12.0).view(3, 4)
    with torch.device("meta"):
        values = sketches.sample(weight)

    assert sorted(values) == list(range(12))


CRASH_WHEN_TRACED = """
if "traced" in str(torch.nn.Module.__call__):
    raise ValueError("\\x1b[2J[red]gone[/red]\\nstep      9")
"""


@slow
def test_a_file_that_spoils_its_traced_run_keeps_its_verdict(tmp_path):
    (tmp_path / "train.py").write_text(submission(CRASH_WHEN_TRACED))
    (tmp_path / "one.json").write_text(json.dumps(settings(**ONE_RANK)))
    with one_core():
        done = cli("run", "train.py", "--hparams", "one.json", "--explain", cwd=tmp_path)

    assert done.returncode == 0 and "ACCEPTED" in done.stdout, done.stdout
    assert "The traced runs failed" in done.stdout and "[red]gone[/red]" in done.stdout
    assert "\x1b" not in done.stdout and "\nstep" not in done.stdout


def headers(trace):
    start = 0
    while (header := Header._make(HEADER.unpack_from(trace, start))).kind:
        yield start
        start += HEADER.size + header.size


def spoilt(trace, random):
    """With some headers' fields changed, some values changed, or its end cut off."""
    starts = np.array(list(headers(trace))) // 4
    words = np.frombuffer(trace, np.int32)[: starts[-1]].copy()
    count = 10 ** random.integers(4)
    match random.integers(3):
        case 0:
            places = random.choice(starts[:-1], count) + random.choice([0, 1, 2, 4, 5], count)
            words[places] = random.choice([-1, 0, 1, 2, 3, 4, 5, 6, 7, 40, 2**31 - 1], count)
        case 1:
            in_headers = starts[:, None] + np.arange(len(Header._fields))
            places = random.choice(np.setdiff1d(np.arange(len(words)), in_headers), 100 * count)
            words.view(np.float32)[places] = random.choice([np.nan, np.inf, 0, 3e38])
        case 2:
            words = words[: random.integers(len(words))]
    return memoryview(words.tobytes())


@pytest.mark.parametrize("tries", [12, pytest.param(300, marks=exhaustive)])
def test_any_bytes_are_a_trace_and_none_becomes_text(tries):
    (own,), trusted, *rest = traced(submission())
    names, random = module_names(trusted.reference[0]), np.random.default_rng(tries)
    forged = memoryview(bytes(own).replace(b"model.layers", b"\x1b[31mforged!"))
    noise = memoryview(random.bytes(1 << 16))

    assert explained([forged], trusted, *rest).step is None
    for trace in (memoryview(b""), noise, *(spoilt(own, random) for _ in range(tries))):
        with np.errstate(all="ignore"):
            explanation = explained([trace], trusted, *rest)
        assert explanation.module in (None, *names)
        assert all(text.isprintable() for text in explanation.causes + explanation.unseen)


@slow
def test_a_trace_that_overflows_is_compared_as_far_as_it_goes():
    job, benchmark = job_of(submission(), 1, FP32, False)
    trusted = trusted_traces(1, 1, FP32, False)
    size = max(headers(trusted.reference[0])) // 2
    strategy = static_check(job.source, benchmark.hparams)
    command = trusted.command.model_copy(update={"size": size})
    with one_core():
        own = runs.trace_file(job, strategy, benchmark, command)
    explanation = explained(own, trusted, benchmark.hparams, 1)

    assert explanation.step is None
    assert explanation.unseen[0].startswith("Only 2 of the 5 steps")
