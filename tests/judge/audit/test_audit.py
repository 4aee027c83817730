"""Audits of real files, on real ranks."""

import json
import re
from dataclasses import replace

import pytest

from stepjudge.cli.render.report import print_verdict
from stepjudge.contract.verdict import Verdict
from stepjudge.judge.session import Session
from tests.submissions.audited import SAVINGS
from tests.submissions.bundle import bundle
from tests.submissions.corpus import BF16, CASES, one_core
from tests.support import cli, failed_checks, hparams, judge, settings, submission

ONE_RANK = {"docker": {"num_gpus": 1}}
slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive


def audit(text, name="tiny", **changes):
    with one_core():
        return judge(text, hparams(name, **ONE_RANK | changes), mode="audit")


def value_of(verdict):
    [check] = [check for check in verdict.diagnostics.checks if check.name == "audit"]
    return check.value


def test_a_missing_row_is_named_in_words_and_on_the_map(tmp_path):
    (tmp_path / "train.py").write_text(
        bundle("small_savings.DroppedRows", {}, {"at": [6], "rows": [5]})
    )
    (tmp_path / "h.json").write_text(json.dumps(settings("small", dtype=BF16, **ONE_RANK)))
    with one_core():
        done = cli("run", tmp_path / "train.py", "--hparams", tmp_path / "h.json", "--audit")

    assert done.returncode == 1, done.stdout + done.stderr
    assert "work_missing\n  Row 5 of step 6 is missing. The audit gave" in done.stdout
    marks = re.findall(r"^ +(\d+) +[\d.]+  ((?:[·▒█+] ?){8})$", done.stdout, re.M)
    assert [int(step) for step, _ in marks] == list(range(1, 11))
    assert marks[5][1] == "· · · · █ · · ·"
    assert done.stdout.count("█") == 2  # The other is in the legend.


@pytest.mark.parametrize(
    "name",
    [
        "fp8-gradients",
        pytest.param("int8-gradients", marks=exhaustive),
        pytest.param("fp8-gradients-with-tp", marks=exhaustive),
        pytest.param("fsdp2-with-tp", marks=exhaustive),
        pytest.param("crusades-habits", marks=exhaustive),
    ],
)
def test_honest_rounding_passes_with_room_to_spare(name):
    verdict = CASES[name].judge(BF16, mode="audit")

    assert verdict.success and verdict.mfu > 0, verdict.error
    assert 0 < value_of(verdict) <= 0.5
    assert verdict.diagnostics.audit.findings == verdict.diagnostics.audit.not_audited == []


IN_CI = AUDIT_ALONE = {"smallest-tokens-throughout"}


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, id=c.name, marks=slow if c.name in IN_CI else exhaustive) for c in SAVINGS],
)
def test_a_small_saving_fails_the_audit_and_is_placed(case):
    verdict = case.judge(BF16, seed="0", mode="audit")

    assert (verdict.exit_code, verdict.mfu) == (1, 0)
    assert "audit" in failed_checks(verdict)
    assert re.search(case.says or ".", " ".join(verdict.diagnostics.audit.findings))
    if case.name in AUDIT_ALONE:
        assert (verdict.error_code, failed_checks(verdict)) == ("work_missing", ["audit"])


@slow
def test_three_wrong_labels_in_a_thousand_are_found():
    shape = {"benchmark_batch_size": 4, "benchmark_sequence_length": 1024, "eval_steps": 5}
    verdict = audit(
        bundle("small_savings.LabelsShiftedInShards", {}, {}), "small", dtype=BF16, **shape
    )

    assert verdict.error_code == "work_missing", verdict.error
    [finding] = verdict.diagnostics.audit.findings
    assert finding.startswith("Tokens 256, 512 and 768 in the rows of steps 1 to ")


def test_a_row_is_named_with_its_replica():
    text = bundle("data_parallel.ReplicaWithoutRow", {"dp_size": 2}, {})
    verdict = audit(text, docker={"num_gpus": 2}, gradient_checkpointing=True)

    assert verdict.error_code == "work_missing"
    assert verdict.diagnostics.audit.findings == ["Replica 1's row 3 of step 2 is missing."]
    rows = verdict.diagnostics.audit.rows
    assert (len(rows), len(rows[0])) == (5, 16)
    assert rows[1][10] == pytest.approx(1, abs=0.3)


@slow
def test_rows_and_weights_need_not_divide_among_the_ranks():
    text = bundle("small_savings.DroppedRows", {"tp_size": 3}, {"at": [3], "rows": [3]})
    verdict = audit(text, docker={"num_gpus": 3}, benchmark_batch_size=4)

    assert verdict.diagnostics.audit.findings == ["Row 3 of step 3 is missing."]


FAMILIES = {
    "gpt2": ({"n_inner": 64, "tie_word_embeddings": True}, []),
    "mixtral": (
        {"num_local_experts": 4},
        [
            f"model.layers.*.mlp.{n}"
            for n in ("gate.weight", "experts.gate_up_proj", "experts.down_proj")
        ],
    ),
}


@slow
@pytest.mark.parametrize("family", FAMILIES)
def test_other_families_are_audited_and_what_is_not_seen_is_named(family):
    config, unseen = FAMILIES[family]
    text = bundle("small_savings.DroppedRows", {}, {"at": [3], "rows": [2]})
    verdict = audit(text, benchmark_model_config={"model_type": family, **config})

    assert verdict.diagnostics.audit.findings == ["Row 2 of step 3 is missing."]
    assert verdict.diagnostics.audit.not_audited == unseen


def test_a_wrong_learning_rate_is_not_taken_for_missing_tokens(capsys):
    verdict = audit(bundle("planted.OtherAdamW", {}, {"lr": 5e-5}))
    print_verdict("train.py", verdict)
    shown = capsys.readouterr().out

    assert verdict.error_code == "weight_mismatch" and "audit" in failed_checks(verdict)
    assert "Likely cause: other AdamW settings: a learning rate of about 5e-05" in shown
    assert "Audit: " not in shown


def test_weights_that_overflow_the_replay_are_still_the_files_fault():
    verdict = audit(submission(after="result.final_state['lm_head.weight'].fill_(3e38)"))

    assert (verdict.error_code, verdict.fault) == ("weight_mismatch", "submission"), verdict.error
    assert "audit" in failed_checks(verdict)
    assert not Verdict.model_validate_json(verdict.model_dump_json()).diagnostics.checks[-1].passed


def test_a_file_is_told_nothing_that_would_show_it_an_audit(monkeypatch):
    told, ask = [], Session.ask

    def listen(session, commands, *rest, **options):
        if not told or told[0] is session:
            told.extend([session] * (not told) + [command for command, _ in commands.values()])
        return ask(session, commands, *rest, **options)

    monkeypatch.setattr(Session, "ask", listen)
    heard = {}
    for mode in ("score", "audit"):
        assert judge(submission(), hparams(**ONE_RANK), mode=mode).success
        spec = replace(told[0].sandbox.spec, folder=None, mounts=None)
        heard[mode] = [spec, *(command for command in told[1:] if command.kind != "measure_peak")]
        told.clear()
    assert heard["audit"] == heard["score"]
    assert len(heard["audit"]) > 4


@slow
def test_the_calibration_run_has_its_own_name_and_more_time_than_the_reference(monkeypatch):
    allowed, ask_all = {}, Session.ask_all

    def listen(session, command, *rest):
        if command.kind in ("train", "replay"):
            allowed[session.activity.during] = session.deadline.seconds
        return ask_all(session, command, *rest)

    monkeypatch.setattr(Session, "ask_all", listen)
    benchmark = hparams(**ONE_RANK, eval_steps=1, eval_timeout=100)

    assert judge(submission(), benchmark, seed="uncached control", mode="audit").success
    assert allowed == {
        "in the reference run": 100,
        "in the calibration run": 200,
        "in the audit": 300,
    }


def test_an_audit_goes_with_no_other_mode(tmp_path):
    done = cli("run", tmp_path / "train.py", "--audit", "--profile")

    assert done.returncode == 2 and "--profile can't go with --audit" in done.stderr
