"""By how much a challenger must beat the holder. Pure."""

from datetime import datetime

from stepjudge.contract.views import ReignStart
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Reign, Submission


def threshold_at(reign: Reign, time: datetime, rules: Hparams) -> float:
    adaptive = rules.adaptive_threshold
    blocks = max(0.0, (time - reign.since).total_seconds()) / rules.block_time
    left: float = (1 - adaptive.decay_percent) ** (blocks / adaptive.decay_interval_blocks)
    raised = min(reign.threshold, adaptive.max_threshold or reign.threshold)
    return adaptive.base_threshold + max(0.0, raised - adaptive.base_threshold) * left


def threshold_for(challenger: Submission, reign: Reign, rules: Hparams) -> float:
    """A reign can begin long after both files came, as when a later holder is disqualified."""
    if challenger.number < reign.submission:
        return rules.adaptive_threshold.base_threshold
    time = challenger.created_at
    if reign.began_by == ReignStart.MATCH and time < reign.since:
        time = reign.since + (time - reign.holder.created_at)
    return threshold_at(reign, time, rules)


def earns_challenge(score: float, holder: float, threshold: float, rules: Hparams) -> bool:
    """The two scores are from different hours and hosts, so one just under the bar will do."""
    return score > holder * (1 + threshold) * (1 - rules.title_match.margin)
