"""One evaluation: a job goes in, and a verdict comes out whatever happens."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, replace
from functools import partial

from stepjudge import paths
from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.job import Job
from stepjudge.contract.limits import Limits
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Diagnostics, Verdict
from stepjudge.hparams.settings import Hparams
from stepjudge.judge import score
from stepjudge.judge.audit.outcome import outcome_of
from stepjudge.judge.benchmark_limits import benchmark_limits, season_limits
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.compile_cache import compile_cache
from stepjudge.judge.explain.explanation import explain
from stepjudge.judge.handover import Plan
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.journal.report import journalled
from stepjudge.judge.phases import OnPhase, Phases
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.spares import Spares
from stepjudge.judge.start import HeadStart, alone, started
from stepjudge.judge.stopping import raise_if_interrupted
from stepjudge.judge.submission_run import SubmissionRun, Timing
from stepjudge.judge.too_slow import ended_if_too_slow
from stepjudge.judge.traffic import metered
from stepjudge.judge.verify import checks, limits
from stepjudge.judge.verify.causes import Evidence
from stepjudge.judge.verify.diagnosis import is_accounted_for, reject_failed
from stepjudge.judge.verify.measure import changed_share, measure
from stepjudge.judge.verify.reader import Result, assemble, read_result
from stepjudge.judge.verify.reference import Trainer, TrustedRuns, seems_cached
from stepjudge.static_check.check import notices_for, static_check
from stepjudge.static_check.strategy import Strategy

Screen = Callable[[Source, Hparams], Strategy]


def evaluate(
    job: Job,
    on_phase: OnPhase = lambda name: None,
    screen: Screen = static_check,
    head_start: HeadStart | None = None,
) -> Verdict:
    """`screen` is replaceable so that tests can show that the sandbox holds without it."""
    verdict = _judged(job, on_phase, screen, head_start or HeadStart())
    if job.mode == "explain":  # In runs of its own, once the verdict is settled.
        phase = Phases(verdict.diagnostics.phases, on_phase)
        verdict.diagnostics.explanation = explain(
            job, verdict, phase, lambda: alone(paths.home(), on_phase)
        )
    return verdict


def _judged(job: Job, on_phase: OnPhase, screen: Screen, head_start: HeadStart) -> Verdict:
    standby = head_start.standby
    notes = standby.notes if standby else Diagnostics(mode=job.mode, ranked=job.is_ranked)
    notes.ranked &= not head_start.compile_cache
    verdict = Verdict(seed=job.seed, diagnostics=notes)
    try:
        with journalled(job, notes, standby.journals if standby else None) as journals:
            _evaluate(job, verdict, Phases(notes.phases, on_phase), screen, journals, head_start)
    except Failure as failure:
        if is_accounted_for(failure):
            warnings = notices_for(job.source, job.hparams)
            notes.notices = [notice for notice in notes.notices if notice not in warnings]
        return verdict.failed(failure)
    except Exception as error:
        raise_if_interrupted()
        message = f"The judge failed: {type(error).__name__}: {error}"
        return verdict.failed(ErrorCode.judge_failed(message, traceback=traceback.format_exc()))
    verdict.success = True
    return verdict


def _evaluate(
    job: Job,
    verdict: Verdict,
    phase: Phases,
    screen: Screen,
    journals: Journals,
    head_start: HeadStart,
) -> None:
    hparams, notes, standby = job.hparams, verdict.diagnostics, head_start.standby
    with phase("static check"):
        strategy = screen(job.source, hparams)
        notes.strategy = asdict(strategy)
        notes.notices += notices_for(job.source, hparams)
    spares = head_start.spares or Spares()
    with alone(paths.home(), phase.announce), spares.evaluation(), ExitStack() as stack:
        with phase("assets"):
            prepare = partial(PreparedBenchmark.of, hparams, job.sandbox, notes.notices.append)
            benchmark = replace(standby.benchmark if standby else prepare(), spares=spares)
            batches = benchmark.batches(job.seed, strategy.dp_size)
        # A validator always starts it, or the host's free memory would tell a file of an audit.
        trains = spares.lasting or job.mode == "audit"
        trains = trains or not seems_cached(benchmark, job.seed, strategy.dp_size)
        start = standby.taken() if standby else started(benchmark, notes, phase, journals, trains)
        with spares.withheld(), start as (session, hello):
            buffers = [stack.enter_context(Buffer()) for _ in session.sandbox.spec.mounts]
            run = SubmissionRun(
                job, strategy, benchmark.task, hello.layout, session, buffers, journals
            )
            compiled = compile_cache(benchmark, session, hello)
            with phase("warm-up"), compiled if head_start.compile_cache else nullcontext():
                run.warm_up(on_compiling=partial(phase.announce, "compiling"))
            with phase("weights"):
                run.load_weights()
            phase.announce("steps")
            work = score.mfu_seconds(hparams, hello.layout, strategy.dp_size, notes)
            with (
                metered(session.sandbox, notes),
                ended_if_too_slow(session, work, hparams.mfu.min_mfu, notes),
            ):
                plan, timing = run.timed_steps(batches)
            _record(timing, verdict)
        with phase("checks"):
            keep = stack if job.mode == "audit" else None
            trainer, sealed = Trainer(benchmark, stack), [b.descriptor for b in buffers]
            trusted = TrustedRuns(trainer, hello, job.seed, strategy.dp_size, keep)
            result = read_result(sealed, plan, trusted.sample, hparams.dtype)
            notes.checks.append(checks.check_tokens(plan.total_tokens, hparams.replica_tokens))
            notes.checks.append(checks.check_finite(result))
            reject_failed(notes.checks)
        evidence = _compare(job, result, trusted, notes, phase, journals)
        if job.mode == "audit":
            with phase("audit"):
                _audit(sealed, plan, trusted, evidence.limits, notes)
        reject_failed(notes.checks, evidence)
    if job.mode != "rehearse":
        score.score(verdict, benchmark, hello.layout, strategy.dp_size)
    if job.mode in ("score", "audit", "explain"):
        notes.checks += checks.check_mfu(verdict.mfu, hparams.mfu)
        reject_failed(notes.checks)


def survey(hparams: Hparams, sandbox: str) -> Diagnostics:
    """What this host would judge in: its sandbox, link, hardware and season."""
    notes = Diagnostics()
    phase = Phases(notes.phases, lambda name: None)
    with alone(paths.home(), phase.announce), ExitStack() as stack:
        benchmark = PreparedBenchmark.of(hparams, sandbox, notes.notices.append)
        benchmark.batches("", hparams.ranks)  # It raises if some layout would lack rows.
        with started(benchmark, notes, phase, Journals(hparams.ranks, stack)):
            return notes


def _record(timing: Timing, verdict: Verdict) -> None:
    verdict.wall_time_seconds = timing.seconds
    notes = verdict.diagnostics
    notes.phases.update(steps=timing.steps, handover=timing.handover)
    notes.handover_share = timing.handover / timing.seconds


def _compare(
    job: Job,
    result: Result,
    trusted: TrustedRuns,
    notes: Diagnostics,
    phase: Phases,
    journals: Journals,
) -> Evidence:
    sample, layout, hparams = trusted.sample, trusted.sample.layout, job.hparams
    # Before the reference, so that an audit never holds two seeds' runs in memory.
    allowed = _limits_ahead(job, trusted, notes, phase)
    with phase("reference"):
        reference = trusted.reference
        notes.reference_cached = trusted.reference_cached
    with phase("checks"):
        errors = measure(result, reference, sample, hparams)
        floors = limits.floors(float(reference.losses.mean()), layout, hparams.dtype)
        possible = changed_share(reference.weights[-1], reference.weights[0], sample)
    if not allowed and not all(c.passed for c in checks.check_training(errors, floors, layout)):
        with phase("calibration"):
            allowed = benchmark_limits(trusted, audit=False)
    notes.calibrated, allowed = allowed is not None, allowed or floors
    notes.checks += checks.check_training(errors, allowed, layout)
    limits.require_change(possible, hparams.verification)
    notes.checks += checks.check_crusades(errors, hparams.verification)
    strategy = Strategy(**notes.strategy)
    return Evidence(result, reference, sample, errors, allowed, hparams, strategy, journals)


def _limits_ahead(
    job: Job, trusted: TrustedRuns, notes: Diagnostics, phase: Phases
) -> Limits | None:
    """None where the floors may do, since a file that meets them meets any limits."""
    if isinstance(job.limits, dict):
        return job.limits[trusted.replicas]
    if job.limits is None and job.mode != "audit":
        return None
    with phase("calibration"):
        if job.limits is None:
            return benchmark_limits(trusted, audit=True)
        notes.limits = season_limits(trusted)
        return notes.limits[trusted.replicas]


def _audit(
    sealed: list[int], plan: Plan, trusted: TrustedRuns, allowed: Limits, notes: Diagnostics
) -> None:
    layout, hparams = trusted.sample.layout, trusted.hparams
    with Buffer() as weights:
        assemble(sealed, plan, layout, hparams.dtype, weights)
        tally = trusted.replay([weights])
    outcome = outcome_of(tally, 0, layout, allowed, hparams.benchmark_batch_size)
    others, notes.audit = notes.checks, outcome.audit
    notes.checks = [*others, outcome.check]
    outcome.reject(others)
