"""The figures of `/metrics`. Those of the competition are read from the database when asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.orm import Session

from stepjudge.api import statistics
from stepjudge.contract.views import HostState, Status
from stepjudge.store.models import Event, Submission
from stepjudge.validator.turns import waiting


class UploadMetrics:
    """Since this process started: a refused file leaves nothing in the database."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._count = Counter(
            "stepjudge_uploads", "Accepted, or by error code.", ["outcome"], registry=self.registry
        )
        self._seconds = Histogram(
            "stepjudge_upload_seconds", "From an upload to its answer.", registry=self.registry
        )
        self._count.labels("accepted")

    def observe(self, outcome: str, seconds: float) -> None:
        self._count.labels(str(outcome)).inc()
        self._seconds.observe(seconds)


def exposition(session: Session, uploads: UploadMetrics, now: datetime) -> bytes:
    return generate_latest(_Competition(session, now)) + generate_latest(uploads.registry)


@dataclass(frozen=True)
class _Competition(Collector):
    session: Session
    now: datetime

    def collect(self) -> Iterator[Metric]:
        session, now = self.session, self.now
        state, overview = statistics.validator(session, now), statistics.overview(session, now)
        queued = waiting(overview.season or 0).where(Submission.status == Status.PENDING)
        oldest = session.scalar(queued.with_only_columns(sa.func.min(Submission.queued_at)))
        wait = max(0.0, (now - oldest).total_seconds()) if oldest else 0.0
        for name, meaning, value in (
            ("daemon_online", "1 if the daemon has been heard from lately.", state.online),
            ("paused", "1 if the operator has paused judging.", state.paused is not None),
            ("season", "The current season's number.", overview.season or 0),
            ("crown_mfu_percent", "The holder's score.", overview.current_top_score),
            ("queue_wait_seconds", "The longest that a queued file has been due.", wait),
        ):
            yield GaugeMetricFamily(f"stepjudge_{name}", meaning, value)
        stages = ("queued", "running", "finished", "failed")
        files = {stage: getattr(state, f"{stage}_count") for stage in stages}
        yield _labelled(GaugeMetricFamily, "submissions", "This season's.", "state", files)
        hosts = {str(kind): sum(host.state == kind for host in state.hosts) for kind in HostState}
        yield _labelled(GaugeMetricFamily, "hosts", "The machines that judge.", "state", hosts)
        # A series that starts at 1 shows no increase, so those that are alerted on start at 0.
        events = dict.fromkeys(("verdict", "host_fault", "host_out", "host_offline", "crown"), 0)
        for kind, count in session.execute(
            sa.select(Event.kind, sa.func.count()).group_by(Event.kind)
        ):
            events[kind] = count
        yield _labelled(CounterMetricFamily, "events", "Entries of the trail.", "kind", events)


def _labelled(
    family: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, int],
) -> Metric:
    metric = family(f"stepjudge_{name}", meaning, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric
