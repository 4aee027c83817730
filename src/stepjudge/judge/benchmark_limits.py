"""Measuring a benchmark's limits on a few seeds of its own, once, and keeping them."""

import hashlib
from contextlib import ExitStack, suppress

from pydantic import BaseModel

from stepjudge.contract.job import SEASON_SEEDS
from stepjudge.contract.limits import Limits
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.audit import limits as audit_limits
from stepjudge.judge.audit.limits import AuditNoise
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.release import release_hash
from stepjudge.judge.verify import limits
from stepjudge.judge.verify.cache import Cache
from stepjudge.judge.verify.limits import Noise
from stepjudge.judge.verify.reference import CALIBRATION, TrustedRuns

_KEPT_BYTES = 1 << 30


class _SeedNoise(BaseModel):
    quick: Noise
    audit: AuditNoise | None


def seeds_of(hparams: Hparams, count: int) -> list[str]:
    return [str(hparams.benchmark_master_seed + index) for index in range(count)]


def benchmark_limits(at_hand: TrustedRuns, *, audit: bool) -> Limits:
    """From one seed, for the `dp_size` of the runs at hand. Their seed has no bearing on them."""
    return _limits(_noises(at_hand, at_hand.replicas, 1, audit, share=True), at_hand)


def season_limits(at_hand: TrustedRuns) -> dict[int, Limits]:
    """For each `dp_size`."""
    ranks = at_hand.hparams.ranks
    return {dp: proven_limits(at_hand, dp) for dp in range(1, ranks + 1) if ranks % dp == 0}


def proven_limits(at_hand: TrustedRuns, replicas: int, most_seeds: int = SEASON_SEEDS) -> Limits:
    """It raises unless every check can tell honest files from others, on any seed."""
    # More replicas train on more rows, which stand in for more seeds.
    noises = _noises(at_hand, replicas, min(most_seeds, -(-SEASON_SEEDS // replicas)), True)
    found = _limits(noises, at_hand)
    for noise in noises:
        limits.require_room(noise.quick, at_hand.hparams.verification)
    return found


def _limits(noises: list[_SeedNoise], at_hand: TrustedRuns) -> Limits:
    layout, dtype = at_hand.hello.layout, at_hand.hparams.dtype
    quick = limits.calibrated([noise.quick for noise in noises], layout, dtype)
    audited = [noise.audit for noise in noises if noise.audit]
    audit = audit_limits.calibrated(audited, dtype) if audited else None
    return quick.model_copy(update={"audit": audit})


def _noises(
    at_hand: TrustedRuns, replicas: int, seeds: int, audit: bool, share: bool = False
) -> list[_SeedNoise]:
    """The runs at hand keep their weights in memory, so they `share` only if no seed follows."""
    benchmark, noises = at_hand.trainer.benchmark, []
    kept = Cache(benchmark.home / "limits", _KEPT_BYTES)
    for seed in seeds_of(benchmark.hparams, seeds):
        facts = repr((at_hand.surroundings, release_hash(), seed, replicas))
        key = hashlib.sha256(facts.encode()).hexdigest()
        noise = _SeedNoise.model_validate_json(bytes(data)) if (data := kept.get(key)) else None
        if noise is None or (audit and noise.audit is None):
            with ExitStack() as keep:
                trusted = at_hand
                if not (share and seed == at_hand.seed):
                    trainer, hello = at_hand.trainer, at_hand.hello
                    trusted = TrustedRuns(trainer, hello, seed, replicas, keep if audit else None)
                noise = _measure(trusted, audit)
            with suppress(OSError):  # A full disk costs the next run time, and this one nothing.
                kept.put(key, noise.model_dump_json().encode())
        noises.append(noise if audit else _SeedNoise(quick=noise.quick, audit=None))
    return noises


def _measure(trusted: TrustedRuns, audit: bool) -> _SeedNoise:
    reference, sample = trusted.reference, trusted.sample
    with Buffer() as weights:
        run = trusted.run(CALIBRATION, [weights] * audit)
        quick = limits.measure_noise(run, reference, sample, trusted.hparams)
        if not audit:
            return _SeedNoise(quick=quick, audit=None)
        tally = trusted.replay([weights])
    return _SeedNoise(quick=quick, audit=audit_limits.measure_noise(tally, sample.layout))
