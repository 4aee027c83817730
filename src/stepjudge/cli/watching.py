"""`stepjudge run --watch`: the next sandbox starts while the miner is still typing."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from stepjudge.cli.common import say
from stepjudge.cli.render.progress import showing_phases
from stepjudge.contract.errors import Failure
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source, read_source
from stepjudge.contract.verdict import Verdict
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.start import HeadStart, Standby
from stepjudge.static_check.check import static_check

_POLL_SECONDS = 0.05
_PATIENCE = 20
"""Looks. An editor may remove or empty the file for a moment while it saves."""


def judge_each_save(
    file: Path, job: Job, head_start: HeadStart, report: Callable[[Job, Verdict], None]
) -> NoReturn:
    while True:
        with ExitStack() as stack:
            standby = Standby(job, lambda _: None, stack)
            while True:
                say(f"Waiting for {file} to change. Ctrl-C stops.")
                job = replace(job, source=_next_text(file, job.source))
                if _passes_static_check(job):
                    break
                # That needs no sandbox, so this one stays.
                report(job, evaluate(job, head_start=head_start))
            with showing_phases() as on_phase:
                verdict = evaluate(job, on_phase, head_start=replace(head_start, standby=standby))
        report(job, verdict)


def _next_text(file: Path, judged: Source) -> Source:
    """Once two looks in a row agree on it."""
    seen, unreadable = judged, 0
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            source = read_source(file)
        except Failure as failure:
            if (unreadable := unreadable + 1) == _PATIENCE:
                say(failure.message)
            continue
        if source == seen != judged:
            return source
        seen, unreadable = source, 0


def _passes_static_check(job: Job) -> bool:
    try:
        static_check(job.source, job.hparams)
    except Failure:
        return False
    return True
