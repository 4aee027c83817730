"""One run's audit: its check, and what the verdict shows of it."""

from dataclasses import dataclass

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.limits import Limits
from stepjudge.contract.verdict import Audit, Check
from stepjudge.judge.audit.findings import Finding, findings_of, numbered
from stepjudge.judge.audit.views import views_of
from stepjudge.judge.verify.limits import role_of
from stepjudge.protocol.messages import Layout
from stepjudge.protocol.tally import Tally


@dataclass(frozen=True)
class Outcome:
    check: Check
    audit: Audit
    findings: list[Finding]

    def reject(self, others: list[Check]) -> None:
        """A failure that names no tokens yields to another check's, which says more."""
        if any(f.names_tokens or all(check.passed for check in others) for f in self.findings):
            figure = f"The audit gave {self.check.value:.3g} times its limit."
            raise ErrorCode.work_missing(" ".join([*self.audit.findings, figure]))


def outcome_of(tally: Tally, run: int, layout: Layout, limits: Limits, batch_size: int) -> Outcome:
    assert limits.audit
    views = views_of(tally, run, layout, limits.audit)
    shares = views.by_step
    findings = findings_of(views, batch_size) if shares.max() > 1 else []
    steps = findings[0].steps if findings else [int(shares.argmax())]
    unseen = [weight.name for weight, no in zip(layout.weights, tally.unseen, strict=True) if no]
    audit = Audit(
        rows=views.rows.values.round(2).tolist(),
        steps=shares.round(2).tolist(),
        findings=[finding.text for finding in findings],
        not_audited=list(dict.fromkeys(map(role_of, unseen))),
    )
    check = Check(name="audit", value=shares.max(), limit=1, subject=numbered("step", steps))
    return Outcome(check, audit, findings)
