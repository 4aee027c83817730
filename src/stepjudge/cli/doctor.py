"""`stepjudge doctor`."""

import json
import shlex
from dataclasses import asdict

import typer

from stepjudge import paths
from stepjudge.cli import common
from stepjudge.contract.errors import HostError
from stepjudge.contract.text import plain


def doctor(
    hparams: common.HparamsName = common.DEFAULT_HPARAMS, as_json: common.Json = False
) -> None:
    """Check that this host can judge a benchmark, and say what to do if not. Exit 3 if it can't."""
    from rich.console import Console

    from stepjudge.cli.render.tables import literal, new_table
    from stepjudge.judge.doctor.examine import examine

    with common.reporting(as_json):
        findings = examine(common.read_hparams(hparams), paths.home())
    healthy = all(finding.state != "problem" for finding in findings)
    if as_json:
        print(json.dumps({"success": healthy, "findings": list(map(asdict, findings))}))
    else:
        styles = {"ok": "green", "note": "yellow", "problem": "bold red"}
        table = new_table("part", "state", "")
        for finding in findings:
            state = literal(finding.state, styles[finding.state])
            table.add_row(finding.part, state, literal(finding.detail))
        Console().print(table)
        if healthy:
            proof = shlex.join(["stepjudge", "calibrate", "--hparams", hparams])
            print(plain(f"Nothing is in the way. To prove the checks on this host, run `{proof}`."))
    raise typer.Exit(0 if healthy else HostError.owner.exit_code)
