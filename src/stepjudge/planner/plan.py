"""Ranking every candidate by its estimate, and finding the link at which the order changes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from stepjudge.contract.errors import SubmissionError
from stepjudge.hparams.link import Link
from stepjudge.planner.candidates import Candidate, candidates
from stepjudge.planner.dry_run import DryRuns, Recordings
from stepjudge.planner.estimate import Estimate, estimate, mfu_in, predicted_seconds

_RATES = {"cpu": (10, 30, 100, 300, 1000, 3000, 10_000), "cuda": (1, 3, 10, 30, 100, 300, 1000)}
_UNITS = {"cpu": 10**6, "cuda": 10**9}


@dataclass(frozen=True)
class Placed:
    candidate: Candidate
    recorded: Recordings
    estimate: Estimate


@dataclass(frozen=True)
class Race:
    """The best pipeline's MFU and FSDP's on one link."""

    link: Link
    pipeline: float
    fsdp: float


@dataclass(frozen=True)
class Plan:
    layouts: list[Placed]
    """Those that fit come first, and among them the fastest."""
    refused: dict[Candidate, str]

    def races(self) -> list[Race]:
        """From the slowest link. Empty unless both kinds fit."""
        fitting = [placed for placed in self.layouts if placed.estimate.fits]
        pipelines = [each for each in fitting if each.candidate.strategy["pp_size"] > 1]
        sharded = [each for each in fitting if each.candidate.schedule == "fsdp"]
        if not pipelines or not sharded:
            return []
        device = fitting[0].recorded.hparams.device
        links = (Link("isolated", rate * _UNITS[device]) for rate in _RATES[device])
        return [Race(link, _best(pipelines, link), _best(sharded, link)) for link in links]


def make_plan(runs: DryRuns, on_candidate: Callable[[str], None]) -> Plan:
    link, kinds = Link.parse(runs.hparams.link), list(candidates(runs.hparams))
    layouts, refused = list[Placed](), {}
    for number, sizes in enumerate(kinds, 1):
        try:
            for candidate in sizes:
                on_candidate(f"{number} of {len(kinds)}: {candidate}")
                layouts += _tried(runs, candidate, link)
                if not layouts[-1].estimate.fits:  # Nor would a larger micro-batch.
                    break
        except SubmissionError as failure:
            refused[candidate] = failure.message.splitlines()[0].rpartition("Error: ")[2]
    layouts.sort(key=lambda placed: (not placed.estimate.fits, -placed.estimate.mfu))
    return Plan(layouts, refused)


def crossover(races: list[Race]) -> float | None:
    """Bits per second below which the pipeline leads, between the two nearest races."""
    for slow, fast in pairwise(races):
        lead, lag = math.log(slow.pipeline / slow.fsdp), math.log(fast.pipeline / fast.fsdp)
        if lead > 0 >= lag:
            low, high = slow.link.bits_per_second, fast.link.bits_per_second
            return float(low * (high / low) ** (lead / (lead - lag)))
    return None


def _tried(runs: DryRuns, candidate: Candidate, link: Link) -> Iterator[Placed]:
    """With its activations kept, and if those don't fit, recomputed."""
    recorded = runs.record(candidate.source(runs.hparams))
    yield (placed := Placed(candidate, recorded, estimate(recorded, link)))
    if (
        not placed.estimate.fits
        and runs.hparams.gradient_checkpointing
        and not candidate.recomputes
    ):
        yield from _tried(runs, replace(candidate, recomputes=True), link)


def _best(layouts: list[Placed], link: Link) -> float:
    return max(mfu_in(each.recorded, predicted_seconds(each.recorded, link)) for each in layouts)
