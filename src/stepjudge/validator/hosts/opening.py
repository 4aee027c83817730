"""Learning from the hosts which season a starting daemon judges."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.pool import ThreadPool
from statistics import median_high, median_low, mode
from typing import Any

import sqlalchemy as sa

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.job import RULES_VERSION
from stepjudge.contract.text import plain
from stepjudge.contract.verdict import Verdict
from stepjudge.fleet.evaluators.base import Evaluator, Host
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.evaluate import survey
from stepjudge.judge.release import release_hash
from stepjudge.protocol.messages import WIDE_MATMULS
from stepjudge.store.models import Season
from stepjudge.store.transactions import Store
from stepjudge.validator.hosts import fitness
from stepjudge.validator.hosts.fitness import Standard, known_file, with_peak
from stepjudge.validator.standings import current_season, rules_of

Probe = Callable[[Hparams], Verdict]

log = logging.getLogger("stepjudge")


def find_standard(
    store: Store, hparams: Hparams, sandbox: str, evaluator: Evaluator, urls: Sequence[str]
) -> tuple[Standard, str | None]:
    """Also returns the address of the host that has just set it, if one has.

    Remote hosts are asked only when the settings, or all of the URLs, have changed. Otherwise a
    stray host that happened to answer first would open a new season, and empty the leaderboard.
    """
    known = known_file(hparams).sha256
    settings = hparams.model_dump_json(exclude={"storage", "review"})
    inputs = (RULES_VERSION, release_hash(), settings, known, sandbox)
    setup = hashlib.sha256(repr(inputs).encode()).hexdigest()
    with store.reading() as session:
        season = current_season(session)
        last = _stored(season.standard, setup) if season and season.standard else None
    if last and last.setup == setup and set(urls) & set(last.urls):
        return last.model_copy(update={"urls": tuple(urls)}), None

    def probe(host: Host, rules: Hparams) -> Verdict:
        if not evaluator.remote:
            surveyed = Verdict(success=True, diagnostics=(notes := survey(rules, sandbox)))
            fitness.require_fit(surveyed, hparams, sandbox)  # Before the work that takes minutes.
            if last and last.setup == setup and not last.mismatch(notes):
                notes.limits = last.limits
                return surveyed
        log.info("Measuring the limits on %s, and auditing the known file.", host.address)
        job = fitness.known_job(known_file(rules), rules, sandbox)
        job = replace(job, mode="audit", limits="measure")
        return host.evaluate(secrets.token_hex(16), job, lambda phase: None)

    def examine(host: Host) -> Standard | Failure:
        log.info("Checking the benchmark and the sandbox on %s.", host.address)
        try:
            verdict = _in_earlier_unit(store, hparams, partial(probe, host))
            fitness.require_fit(verdict, hparams, sandbox)
        except Failure as failure:
            if evaluator.remote:
                log.warning("%s: %s: %s", host.address, failure.code, plain(failure.message))
            return failure
        return Standard.set_by(verdict, setup, urls)

    return _choose(evaluator.hosts(), examine, last, hparams.host_tolerance)


def _stored(fields: dict[str, Any], setup: str | None = None) -> Standard:
    """Limits hold only for their own `setup`, and another release's may have another form."""
    return Standard.model_validate(fields if fields["setup"] == setup else fields | {"limits": {}})


def _choose(
    hosts: Sequence[Host],
    examine: Callable[[Host], Standard | Failure],
    last: Standard | None,
    tolerance: float,
) -> tuple[Standard, str]:
    """The first that is as the season was, or else a typical one. An odd one puts the rest out."""

    def results() -> Iterator[Standard | Failure]:
        yield examine(hosts[0])  # It usually settles the matter.
        with ThreadPool(len(hosts)) as pool:  # Unlike an executor's, its threads don't delay exit.
            yield from pool.imap(examine, hosts[1:])

    fit: dict[str, Standard] = {}
    failure: Failure = ErrorCode.no_hosts("The Ray cluster has no live node with CPUs.")
    for host, result in zip(hosts, results(), strict=False):
        if isinstance(result, Failure):
            failure = result
        elif _has_this_release(result) and (last is None or _is_like(result, last, tolerance)):
            return result, host.address
        else:
            fit[host.address] = result
    if not fit:
        raise failure
    address = _typical(fit, last)
    return fit[address], address


def _has_this_release(standard: Standard) -> bool:
    return str(standard.software).endswith(release_hash())


def _is_like(found: Standard, last: Standard, tolerance: float) -> bool:
    same = (found.season_key, found.software) == (last.season_key, last.software)
    return same and not last.drift(found, tolerance)


def _typical(fit: dict[str, Standard], last: Standard | None) -> str:
    """Of those that can carry the season on, if any can, the middling one of the commonest kind."""

    def prefer(wanted: Callable[[Standard], bool]) -> dict[str, Standard]:
        return {address: found for address, found in fit.items() if wanted(found)} or fit

    if last:
        fit = prefer(lambda found: found.season_key == last.season_key)
        fit = prefer(lambda found: found.hardware == last.hardware)
    fit = prefer(_has_this_release)
    usual = mode((found.hardware, found.software) for found in fit.values())
    fit = prefer(lambda found: (found.hardware, found.software) == usual)
    times = {address: found.known_file_seconds or 0 for address, found in fit.items()}
    middle = median_low(times.values()), median_high(times.values())
    return next(address for address, seconds in times.items() if seconds in middle)


def _in_earlier_unit(store: Store, hparams: Hparams, probe: Probe) -> Verdict:
    """A kind of CPU keeps the peak that it had, whichever host of that kind answers now."""
    peaks: dict[str | None, float | None] = {}
    if hparams.device == "cpu" and not hparams.mfu.cpu_peak_tflops:
        with store.reading() as session:
            for season in session.scalars(sa.select(Season).order_by(Season.opened_at.desc())):
                rules = rules_of(season)
                if season.standard and _unit(rules) == _unit(hparams):
                    standard = _stored(season.standard)
                    # The peak of torch's own bfloat16 kernels is no measure of ours.
                    if rules.dtype == "float32" or WIDE_MATMULS in str(standard.software):
                        peaks.setdefault(standard.hardware, standard.peak_tflops)
    # Most likely the hardware is the latest season's, and then one probe is enough.
    guess = next(iter(peaks.values()), hparams.mfu.cpu_peak_tflops)
    verdict = probe(with_peak(hparams, guess))
    if peaks and verdict.success and (peak := peaks.get(verdict.diagnostics.hardware)) != guess:
        return probe(with_peak(hparams, peak))
    return verdict


def _unit(hparams: Hparams) -> tuple[str, str, int]:
    return hparams.device, hparams.dtype, hparams.ranks
