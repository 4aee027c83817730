"""The production benchmark itself, on one card, with as many layers as an audit has room for."""

import os
from functools import cache

import pytest

from stepjudge import paths
from stepjudge.benchmark.shapes import model_shapes
from stepjudge.hparams.file import parse_hparams
from stepjudge.hparams.starters import with_optimizer
from stepjudge.judge.audit import limits as audit_limits
from stepjudge.judge.doctor.memory import memory_needed
from stepjudge.judge.trial import try_model
from stepjudge.sandbox.gpus import Gpus
from tests.gpu.host import CUDA, MARKS, benchmark, figures, judge_on
from tests.gpu.report import record
from tests.submissions.audited import SEARCH
from tests.submissions.bundle import bundle
from tests.support import STARTERS, failed_checks, settings

pytestmark = MARKS

SHORTCUT = next(case for case in SEARCH if case.name == "linear-softmax-last-steps")


@cache
def production():
    """On the CPU, its stand-in."""
    changes = {"link": "unthrottled", "docker": {"num_gpus": 1}, "mfu": benchmark(1).get("mfu")}
    values = settings("production" if CUDA else "cpu-deep", **changes)
    whole = parse_hparams(values, "production")
    if not CUDA:
        return whole
    layout = try_model(whole, model_shapes(whole, paths.home()))
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for layers in range(whole.benchmark_model_config["num_hidden_layers"], 0, -1):
        kept = tuple(w for w in layout.weights if f".layers.{layers}." not in w.name)
        need = memory_needed(layout := layout.model_copy(update={"weights": kept}), whole)
        if need.gpu <= Gpus.of(whole).memory() and need.host <= host:
            values["benchmark_model_config"]["num_hidden_layers"] = layers
            return parse_hparams(values, "production")
    pytest.skip("Not even one of production's layers fits this host.")


def audited(text):
    verdict = judge_on(production(), with_optimizer(text, production().optimizer), "audit")
    notes = verdict.diagnostics
    record(
        layers=production().benchmark_model_config["num_hidden_layers"],
        parameters=notes.parameters,
        **figures(verdict),
        limits={check.name: round(check.limit, 4) for check in notes.checks if check.limit},
        phases={name: round(seconds) for name, seconds in notes.phases.items()},
        **{"audit / limit, by step": notes.audit and notes.audit.steps},
    )
    return verdict


def test_an_honest_file_is_accepted_and_audited(monkeypatch):
    def recording(noises, dtype, calibrated=audit_limits.calibrated):
        record(**{"the audit's widest limits": audit_limits.widest(noises)})
        return calibrated(noises, dtype)

    monkeypatch.setattr(audit_limits, "calibrated", recording)
    verdict = audited((STARTERS / "train.py").read_text())
    assert verdict.success, verdict.error


def test_a_shortcut_that_saves_four_in_a_thousand_is_rejected():
    verdict = audited(bundle(SHORTCUT.loop, {}, SHORTCUT.options | {"micro_batch_rows": 2}))
    assert verdict.error_code in ("work_missing", "weight_mismatch"), verdict.error
    assert "audit" in failed_checks(verdict)
