"""Learning from the hosts which season a starting daemon judges."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from statistics import median_high, median_low

import sqlalchemy as sa

from stepjudge.contract.errors import Failure, HostError
from stepjudge.contract.hparams import Hparams
from stepjudge.contract.job import RULES_VERSION
from stepjudge.contract.text import plain
from stepjudge.contract.verdict import Verdict
from stepjudge.judge.evaluate import survey
from stepjudge.sandbox.image import content_hash
from stepjudge.store.models import Season
from stepjudge.store.transactions import Store
from stepjudge.validator.evaluators.base import Evaluator, Host
from stepjudge.validator.fitness import Standard, known_file, known_job, require_fit, with_peak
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
    known = known_file(hparams).sha256 if evaluator.remote else None
    settings = hparams.model_dump_json(exclude={"storage", "review"})
    inputs = (RULES_VERSION, content_hash(), settings, known, sandbox)
    setup = hashlib.sha256(repr(inputs).encode()).hexdigest()
    with store.reading() as session:
        season = current_season(session)
        last = Standard.model_validate(season.standard) if season and season.standard else None
    if last and last.setup == setup and set(urls) & set(last.urls):
        return last.model_copy(update={"urls": tuple(urls)}), None

    def examine(host: Host) -> Standard | Failure:
        log.info("Checking the benchmark and the sandbox on %s.", host.address)
        probe = partial(_run_known_file, host) if evaluator.remote else _survey
        try:
            verdict = _in_earlier_unit(store, hparams, partial(probe, sandbox))
            require_fit(verdict, hparams, sandbox)
        except Failure as failure:
            if evaluator.remote:
                log.warning("%s: %s: %s", host.address, failure.code, plain(failure.message))
            return failure
        return Standard.set_by(verdict, setup, urls)

    return _choose(evaluator.hosts(), examine, last, hparams.host_tolerance)


def _choose(
    hosts: Sequence[Host],
    examine: Callable[[Host], Standard | Failure],
    last: Standard | None,
    tolerance: float,
) -> tuple[Standard, str]:
    """The first that can carry the season on at its speed, since a slow one would put the rest out.

    Failing that, the middling one of those that can carry it on, or have its hardware, or are fit.
    """

    def results() -> Iterator[Standard | Failure]:
        yield examine(hosts[0])  # It usually settles the matter.
        with ThreadPool(len(hosts)) as pool:  # Unlike an executor's, its threads don't delay exit.
            yield from pool.imap(examine, hosts[1:])

    fit = []
    failure: Failure = HostError("no_hosts", "The Ray cluster has no live node with CPUs.")
    for host, result in zip(hosts, results(), strict=False):
        if isinstance(result, Failure):
            failure = result
        elif last is None or (
            result.season_key == last.season_key and not last.drift(result, tolerance)
        ):
            return result, host.address
        else:
            fit.append((result, host.address))
    if last is None or not fit:
        raise failure
    best = (
        [pair for pair in fit if pair[0].season_key == last.season_key]
        or [pair for pair in fit if pair[0].hardware == last.hardware]
        or [pair for pair in fit if pair[0].hardware == fit[0][0].hardware]
    )
    times = [standard.known_file_seconds or 0 for standard, _ in best]
    return best[min(times.index(median_low(times)), times.index(median_high(times)))]


def _survey(sandbox: str, hparams: Hparams) -> Verdict:
    return Verdict(success=True, diagnostics=survey(hparams, sandbox))


def _run_known_file(host: Host, sandbox: str, hparams: Hparams) -> Verdict:
    job = known_job(known_file(hparams), hparams, sandbox)
    return host.evaluate(secrets.token_hex(16), job, lambda phase: None)


def _in_earlier_unit(store: Store, hparams: Hparams, probe: Probe) -> Verdict:
    """A kind of CPU keeps the peak that it had, whichever host of that kind answers now."""
    peaks: dict[str | None, float | None] = {}
    if hparams.device == "cpu" and not hparams.mfu.cpu_peak_tflops:
        with store.reading() as session:
            for season in session.scalars(sa.select(Season).order_by(Season.opened_at.desc())):
                rules = rules_of(season)
                if season.standard and _unit(rules) == _unit(hparams):
                    standard = Standard.model_validate(season.standard)
                    peaks.setdefault(standard.hardware, standard.peak_tflops)
    # Most likely the hardware is the latest season's, and then one probe is enough.
    guess = next(iter(peaks.values()), hparams.mfu.cpu_peak_tflops)
    verdict = probe(with_peak(hparams, guess))
    if peaks and verdict.success and (peak := peaks.get(verdict.diagnostics.hardware)) != guess:
        return probe(with_peak(hparams, peak))
    return verdict


def _unit(hparams: Hparams) -> tuple[str, str, int]:
    return hparams.device, hparams.dtype, hparams.ranks
