"""Whether a host's scores compare with the season's. Pure, but for reading the known file."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field

from stepjudge.contract.errors import (
    ConfigError,
    ErrorCode,
    Failure,
    HostError,
    Owner,
    SubmissionError,
)
from stepjudge.contract.job import Job
from stepjudge.contract.limits import Limits
from stepjudge.contract.source import Source, read_source
from stepjudge.contract.text import plain
from stepjudge.contract.verdict import Diagnostics, Verdict
from stepjudge.contract.views import HostFacts
from stepjudge.hparams.file import may_share_a_link
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Hparams, Mfu
from stepjudge.hparams.starters import starter_files
from stepjudge.judge.score import BUSY_PEAK
from stepjudge.static_check.check import static_check
from stepjudge.static_check.syntax import tree_of

_TIMING_NOISE_SECONDS = 0.5
# The link is measured in one short transfer. This catches another kind of link, and the known
# file's time a subtler fault.
_LINK_FACTOR = 2


class Standard(HostFacts):
    """What was found on the host that opened the season, or reopened it with other settings."""

    setup: str
    """A hash of those settings."""
    urls: tuple[str, ...] = ()
    """The daemon's `--evaluator` options, as of its last start."""
    season_key: str
    peak_tflops: float | None
    peak_doubtful: bool = False
    """It was measured on a busy machine."""
    limits: dict[int, Limits] = Field(default_factory=dict)
    """By `dp_size`. Every host judges by these."""

    @classmethod
    def set_by(cls, verdict: Verdict, setup: str, urls: Sequence[str]) -> Self:
        notes = verdict.diagnostics
        assert notes.season
        facts = dict(facts_of(verdict), urls=tuple(urls), peak_doubtful=BUSY_PEAK in notes.notices)
        facts["limits"] = notes.limits or {}
        return cls(**facts, setup=setup, season_key=notes.season, peak_tflops=notes.peak_tflops)

    def mismatch(self, notes: Diagnostics) -> str | None:
        """How a run's surroundings differ from the season's, in words for the public."""
        for what, found, wanted in (
            ("hardware", notes.hardware, self.hardware),
            ("link", notes.link, self.link),
            ("sandbox", notes.sandbox, self.sandbox),
            ("image", _tag(notes.image), _tag(self.image)),
            ("software", notes.software, self.software),
        ):
            if found != wanted:
                return plain(f"Its {what} is {found}, and the season's is {wanted}.", 400)
        if notes.season != self.season_key:
            return "Its copy of the benchmark, or its version of the rules, is not the season's."
        return None

    def objection(self, verdict: Verdict, tolerance: float) -> str | None:
        """Why this run of the known file takes its host out, in words for the public."""
        if verdict.diagnostics.season and (mismatch := self.mismatch(verdict.diagnostics)):
            return mismatch
        if not verdict.success:
            return plain(f"It failed the known file: {verdict.error_code}.", 100)
        return self.drift(facts_of(verdict), tolerance)

    def drift(self, facts: HostFacts, tolerance: float) -> str | None:
        """How a host's speed differs from the season's, in words for the public."""
        rate, usual = facts.link_bytes_per_second, self.link_bytes_per_second
        throttled = self.link != "unthrottled"
        if throttled and rate and usual and max(rate / usual, usual / rate) > _LINK_FACTOR:
            return f"Its link carries {rate / 1e6:,.1f} MB/s, and the season's {usual / 1e6:,.1f}."
        seconds, usual = facts.known_file_seconds or 0, self.known_file_seconds
        if usual and abs(seconds - usual) > max(tolerance * usual, _TIMING_NOISE_SECONDS):
            return f"The known file took {seconds:.1f} s, and the standard is {usual:.1f} s."
        return None


def facts_of(verdict: Verdict) -> HostFacts:
    notes = verdict.diagnostics
    return HostFacts(
        hardware=notes.hardware,
        sandbox=notes.sandbox,
        image=notes.image,
        software=notes.software,
        link=notes.link,
        link_bytes_per_second=notes.communication.get("bytes_per_second"),
        known_file_seconds=(verdict.success and verdict.wall_time_seconds) or None,
    )


def require_accepted(verdict: Verdict) -> None:
    """Of the known file."""
    if verdict.fault is Owner.OPERATOR:
        raise ConfigError(str(verdict.error_code), str(verdict.error))
    if not verdict.success:
        kind: type[Failure] = HostError if verdict.fault is Owner.HOST else ConfigError
        advice = " If it doesn't suit this benchmark, set known_file." * (kind is ConfigError)
        raise kind(str(verdict.error_code), f"The known file failed: {verdict.error}{advice}")


def require_fit(verdict: Verdict, hparams: Hparams, sandbox: str) -> None:
    """Refuse to let a host whose scores would mislead set the standard."""
    require_accepted(verdict)
    host = verdict.diagnostics
    notices = " ".join(host.notices)
    if host.sandbox == "process" and sandbox != "process":
        raise ErrorCode.sandbox_failed(f"{notices} To serve anyway, pass --sandbox process.")
    shared = str(Link.parse(hparams.link).shared_by(hparams.ranks))
    if host.link != hparams.link and not (host.link == shared and may_share_a_link(hparams)):
        raise ErrorCode.sandbox_failed(f"A validator needs the link {hparams.link}. {notices}")
    if not host.ranked:
        raise ErrorCode.invalid_hparams("Runs on a shared GPU can't be ranked.")


def known_file(hparams: Hparams) -> Source:
    """By default the pipeline starter, whose time shows the processors and not just the link."""
    try:
        if hparams.known_file:
            source = read_source(Path(hparams.known_file))
        elif hparams.ranks == 1:
            source = _starter("train.py", hparams)
        else:
            source = _with_stages(_starter("train_pp.py", hparams), hparams.ranks)
        static_check(source, hparams)
    except (ConfigError, SubmissionError) as failure:
        raise ErrorCode.invalid_hparams(f"known_file: {failure.message}") from None
    return source


def known_job(source: Source, hparams: Hparams, sandbox: str) -> Job:
    """It has no MFU limits to meet. Its seed is public, so its reference stays cached."""
    peaks = hparams.mfu.model_dump(exclude={"min_mfu", "max_plausible_mfu"})
    unlimited = hparams.model_copy(update={"mfu": Mfu(**peaks)})
    return Job(source, unlimited, str(hparams.benchmark_master_seed), sandbox)


def with_peak(hparams: Hparams, peak: float | None) -> Hparams:
    """Every CPU host would measure a peak of its own, and so score in a unit of its own."""
    if hparams.device != "cpu":
        return hparams
    mfu = hparams.mfu.model_copy(update={"cpu_peak_tflops": peak})
    return hparams.model_copy(update={"mfu": mfu})


def _starter(name: str, hparams: Hparams) -> Source:
    return Source(name, starter_files(hparams.optimizer)[name])


def _with_stages(source: Source, stages: int) -> Source:
    tree = tree_of(source.text)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "get_strategy":
            node.body = tree_of(f"return {{'pp_size': {stages}}}").body
    return Source(source.name, ast.unparse(tree))


def _tag(image: str | None) -> str | None:
    """It names the contents. The id after it differs between two builds of the same."""
    return image and image.partition("@")[0]
