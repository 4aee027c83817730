"""A verdict, for people. What came from a submission is shown as text, never as markup."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from stepjudge.cli.render.audit import print_audit
from stepjudge.cli.render.ledger import ledger_table
from stepjudge.cli.render.tables import literal, new_table
from stepjudge.cli.render.timeline import print_profile
from stepjudge.contract.errors import ErrorCode, Owner
from stepjudge.contract.verdict import Check, Explanation, Verdict
from stepjudge.static_check.strategy import Strategy

_OUTPUT_LINES = 20


def outcome(verdict: Verdict) -> Text:
    if verdict.success:
        return Text("ACCEPTED", "bold green")
    if verdict.fault is Owner.SUBMISSION:
        return Text("REJECTED", "bold red")
    return Text("NOT JUDGED", "bold yellow")


def brief(verdict: Verdict) -> Text:
    notes = verdict.diagnostics
    if not verdict.success:
        return literal(verdict.error_code or "", "red")
    if notes.mode == "rehearse":
        return Text("rehearsed", "green")
    return Text(f"{verdict.mfu:.2f}%{'' if notes.ranked else ' unranked'}", "green")


def print_verdict(name: str, verdict: Verdict) -> None:
    console = Console(highlight=False)
    notes = verdict.diagnostics

    def line(*parts: Text | str) -> None:
        texts = (literal(part) if isinstance(part, str) else part for part in parts)
        console.print(Text.assemble(*texts), soft_wrap=True)

    if output := notes.output.splitlines()[-_OUTPUT_LINES:]:
        # Marked line by line, so that it can't pass for the judge's own words.
        line(literal("\n".join(f"output | {text[:300]}" for text in output), "dim"))
    if trace := getattr(notes, "traceback", None):
        line(literal("\n".join(f"  | {text}" for text in trace.splitlines()), "dim"))
    if notes.ledger:
        console.print(ledger_table(notes.ledger))
    if notes.profile:
        print_profile(console, notes.profile)
    if notes.audit:
        print_audit(console, notes.audit)
    if notes.checks:
        console.print(_checks_table(notes.checks))
    for label, text in _facts(verdict):
        line(Text(f"{label:<10}", "dim"), text)
    for notice in notes.notices:
        line(Text("Note: ", "yellow"), notice)
    # A likely cause accounts for what the audit saw, which would otherwise read as a second fault.
    if notes.audit and verdict.error_code != ErrorCode.work_missing and not notes.likely_cause:
        for finding in notes.audit.findings:
            line(Text("Audit: ", "yellow"), finding)
    for flag in notes.flags:
        line(Text("Flagged: ", "bold yellow"), flag)
    if verdict.success and notes.mode == "rehearse":
        line(Text("PASSED", "bold green"), f" {name}: a rehearsal, which gives no score")
    elif verdict.success:
        figures = f"matmul MFU {verdict.mfu_matmul:.2f}%, {verdict.tps:,.0f} tokens/s"
        mfu = Text(f"MFU {verdict.mfu:.2f}%", "bold")
        unranked = "" if notes.ranked else ", unranked"
        line(outcome(verdict), f" {name}: ", mfu, f" ({figures}){unranked}")
    else:
        line(outcome(verdict), f" {name}: {verdict.error_code}")
        line("\n".join(f"  {text}" for text in (verdict.error or "").splitlines()))
    if notes.explanation:
        for label, text in _explanation(notes.explanation):
            line(Text(f"{label:<10}", "bold"), text)


def _explanation(explanation: Explanation) -> list[tuple[str, str]]:
    lines = []
    if explanation.step is not None:
        lines.append(("step", f"{explanation.step} is the first that differs"))
        lines.append(("module", explanation.module or "none is to blame"))
    elif not explanation.unseen:
        lines.append(("step", "none was seen to differ"))
    lines += [("cause", cause) for cause in explanation.causes]
    return lines + [("not seen", text) for text in explanation.unseen]


def _checks_table(checks: list[Check]) -> Table:
    table = new_table("check", ">value", ">limit", "", "")
    for check in checks:
        table.add_row(
            literal(check.name),
            f"{check.value:.3g}",
            f"{'≥' if check.at_least else '≤'} {check.limit:.3g}",
            Text("pass", "green") if check.passed else Text("FAIL", "bold red"),
            literal(check.subject or "", "dim"),
        )
    return table


def _facts(verdict: Verdict) -> list[tuple[str, str]]:
    notes = verdict.diagnostics
    if notes.sandbox is None:
        return []
    link = [str(notes.link)]
    if rate := notes.communication.get("bytes_per_second"):
        link.append(f"{rate / 1e6:,.1f} MB/s measured")
    if (sent := notes.communication.get("link_bytes")) is not None:
        link.append(f"{sent / 1e6:,.1f} MB sent")
    if needed := sum(row.sent_bytes for row in notes.ledger):
        link.append(f"{needed / 1e6:,.1f} MB by the ledger")
    facts = [
        ("declared", str(Strategy(**notes.strategy))),
        ("sandbox", f"{notes.sandbox} {(notes.image or '').partition('@')[0]}".strip()),
        ("link", ", ".join(link)),
    ]
    for port in notes.communication.get("ranks", []):
        least = sum(row.sent_bytes for row in notes.ledger if row.rank == port.rank)
        counted = f"{port.sent_bytes / 1e6:,.1f} MB sent, {least / 1e6:,.1f} MB by the ledger"
        facts.append(
            (f"rank {port.rank}", f"{counted}, {port.received_bytes / 1e6:,.1f} MB received")
        )
    if notes.handover_share is not None:
        share = f"{notes.handover_share:.1%} of it the handover"
        facts.append(("time", f"{verdict.wall_time_seconds:.2f} s, {share}"))
    if notes.reference_cached is not None:
        origin = "cached" if notes.reference_cached else "computed"
        limits = "calibrated limits" if notes.calibrated else "default limits"
        facts.append(("reference", f"{origin}, seed {verdict.seed}, {limits}"))
    return facts + [("stand-in", stand_in) for stand_in in notes.stand_ins]
