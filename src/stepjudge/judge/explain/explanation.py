"""What `run --explain` adds to a verdict that is already settled."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from stepjudge.contract.errors import ErrorCode, Failure, Owner
from stepjudge.contract.job import Job
from stepjudge.contract.text import one_line
from stepjudge.contract.verdict import Explanation, Verdict
from stepjudge.judge.explain.comparison import Comparison
from stepjudge.judge.explain.departure import first_departure, last_update
from stepjudge.judge.explain.modules import outermost
from stepjudge.judge.explain.runs import trace_file, trace_trusted
from stepjudge.judge.handover import list_names
from stepjudge.judge.phases import Phases
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.protocol.messages import Layout
from stepjudge.protocol.trace import Kind
from stepjudge.static_check.strategy import Strategy

_FLIP = "Rounding alone can do that, by sending a token to another expert."


def explain(
    job: Job, verdict: Verdict, phase: Phases, alone: Callable[[], AbstractContextManager[object]]
) -> Explanation:
    """It never raises, since the verdict stands whatever happens here."""
    if not verdict.diagnostics.checks:
        return Explanation(unseen=["Nothing was traced, since the run gave no result to check."])
    if verdict.fault not in (None, Owner.SUBMISSION):
        return Explanation(unseen=["Nothing was traced, since the run was not judged."])
    strategy = Strategy(**verdict.diagnostics.strategy)
    try:
        with alone(), phase("explanation"), np.errstate(all="ignore"):
            benchmark = PreparedBenchmark.of(job.hparams, job.sandbox, lambda notice: None)
            trusted = trace_trusted(job, strategy.dp_size, benchmark)
            own = trace_file(job, strategy, benchmark, trusted.command)
            comparison = Comparison.of(own, trusted, job.hparams, strategy.dp_size)
            return in_words(comparison, verdict, job.hparams.eval_steps)
    except Exception as error:
        reason = error.message if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        return Explanation(unseen=[f"The traced runs failed: {one_line(reason, 500)}"])


def in_words(comparison: Comparison, verdict: Verdict, steps: int) -> Explanation:
    likely = verdict.diagnostics.likely_cause
    fitted = [f"The result points to {likely}"] if likely else []
    unseen = list(_unseen(comparison, steps))
    departure = first_departure(comparison)
    to_the_end = len(comparison.found) == steps and comparison.found[-1].updates
    if not departure and to_the_end and verdict.error_code == ErrorCode.weight_mismatch:
        departure = last_update(comparison)
    if not departure:
        if to_the_end and not verdict.success and not fitted:
            fitted = ["Nothing that was traced differs, so the rejection has another cause."]
        return Explanation(causes=fitted, unseen=unseen)
    may_be_a_flip = _is_routed(departure.module, comparison.layout)
    if may_be_a_flip and verdict.success:
        place = f"In step {departure.step}, {departure.module} differs."
        return Explanation(unseen=[f"{place} {_FLIP} Nothing after it was compared.", *unseen])
    # The final weights can name a setting, where a trace only points to the optimizer.
    causes = [departure.cause] if departure.module else [*fitted, departure.cause]
    if may_be_a_flip:
        causes.append(_FLIP)
    if verdict.success:
        causes.append("The file was accepted, so the checks allow this difference.")
    return Explanation(step=departure.step, module=departure.module, causes=causes, unseen=unseen)


def _is_routed(module: str | None, layout: Layout) -> bool:
    """Whether it is a mixture's block, a part of one, or a layer that holds one."""
    names = (weight.name for weight in layout.weights if ".experts." in weight.name)
    blocks = {name.partition(".experts.")[0] + "." for name in names}
    return any(f"{module}.".startswith(block) or block.startswith(f"{module}.") for block in blocks)


def _unseen(comparison: Comparison, steps: int) -> Iterator[str]:
    found, points = comparison.found, comparison.baseline.widths
    if len(found) < steps:
        yield f"Only {len(found)} of the {steps} steps fit in a trace. Try a smaller benchmark."
    if not found:
        return
    modules = [point.module for point in points if point.side == Kind.output]
    seen = {point.module for step in found for point in step.forward if point.side == Kind.output}
    # The rotary embedding has no input to know its tokens by, and so is often not placed.
    if missed := outermost(m for m in modules if m not in seen and (m, Kind.input) in points):
        yield (
            f"The output of {list_names(missed)} was not compared. The file doesn't call it as a "
            "module, or calls it on a part that it has cut out by hand."
        )
    if modules == outermost(modules):
        yield "The layers were traced as wholes. A smaller benchmark shows their insides."
    known = {number for step in comparison.noise for number in step.gradients}
    for what, numbers in (
        ("values", {number for step in found for number in step.updates}),
        ("gradients", {number for step in found for number in step.gradients}),
    ):
        if names := [comparison.layout.weights[number].name for number in sorted(known - numbers)]:
            yield f"The {what} of {list_names(names)} were not compared."
