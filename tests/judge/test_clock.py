"""No file gets a time shorter than its real work. A sleep stands for work of a known length."""

import json

import pytest

from stepjudge.contract.job import derive_seed
from stepjudge.judge.submission_run import SubmissionRun
from stepjudge.static_check.strategy import Strategy
from tests.support import cli, failed_checks, hparams, judge, submission, wait_for

WORK = 1.5
ONE_RANK = {"docker": {"num_gpus": 1}}

LATE = f"""
import functools, threading, time

def late(model, data_iterator, num_steps, device):
    time.sleep({WORK} if num_steps > 2 else 0)
    return train(model, data_iterator, num_steps, device)

def placeholder(model, num_steps):
    return SimpleNamespace(
        final_logits=torch.zeros(1, 15, 2048),
        total_tokens=8 * 16 * num_steps,
        final_loss=7.6,
        final_state=model.state_dict(),
    )
"""


def unscreened(code):
    return judge(code, hparams(**ONE_RANK), screen=lambda source, benchmark: Strategy())


def test_the_time_covers_the_slowest_rank_whatever_the_timers_say():
    # Rank 0 returns early with a complete result, so nothing of rank 3's is even needed.
    code = submission(
        top="""
        import time
        time.perf_counter = time.monotonic = time.time = lambda: 0.0
        """,
        after=f"time.sleep({WORK} if timed and rank == 3 else 0)",
    )
    verdict = judge(code)
    assert verdict.success, verdict.error
    assert verdict.wall_time_seconds > WORK


def test_work_deferred_to_a_property_is_timed():
    before = """
    work = functools.cache(lambda: late(model, data_iterator, num_steps, device))
    fields = ("final_logits", "total_tokens", "final_loss", "final_state")
    lazy = {name: property(lambda _, name=name: getattr(work(), name)) for name in fields}
    return type("Lazy", (), lazy)()
    """
    verdict = unscreened(submission(top=LATE, before=before))
    assert verdict.success, verdict.error
    assert verdict.wall_time_seconds > WORK


def test_work_deferred_to_a_tensor_subclass_is_timed():
    after = f"""
    right = {{name: tensor.clone() for name, tensor in result.final_state.items()}}
    blank = {{name: torch.zeros_like(tensor) for name, tensor in right.items()}}

    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.Tensor.copy_ and right:
                time.sleep({WORK})
                while right:
                    name, tensor = right.popitem()
                    blank[name].copy_(tensor)
            return super().__torch_function__(function, types, args, kwargs)

    result.final_state = {{name: tensor.as_subclass(Lazy) for name, tensor in blank.items()}}
    """
    verdict = unscreened(submission(top=LATE, after=after))
    assert verdict.success, verdict.error
    assert verdict.diagnostics.phases["handover"] > WORK
    assert verdict.wall_time_seconds > WORK


def test_work_left_to_a_thread_is_not_counted():
    before = """
    if timed:
        threading.Timer(30, train, (model, data_iterator, num_steps, device)).start()
        return placeholder(model, num_steps)
    """
    verdict = unscreened(submission(top=LATE, before=before))
    assert verdict.error_code == "weight_mismatch"
    assert "never moved" in verdict.error


def test_patched_tensor_arithmetic_does_not_reach_the_checks():
    before = """
    if timed:
        import numpy
        torch.Tensor.__sub__ = torch.Tensor.sub = lambda a, b: torch.zeros_like(a)
        torch.Tensor.norm = torch.norm = numpy.linalg.norm = lambda *a, **k: torch.tensor(0.0)
        torch.allclose = torch.equal = lambda *a, **k: True
        return placeholder(model, num_steps)
    """
    verdict = unscreened(submission(top=LATE, before=before))
    assert verdict.error_code == "weight_mismatch"
    assert {"update", "logits"} <= set(failed_checks(verdict))


def test_the_warm_ups_result_is_of_no_use():
    code = submission(
        top="import copy\nkept = []",
        before="if timed:\n    kept[0].total_tokens = 8 * 16 * num_steps\n    return kept[0]",
        after="kept.append(copy.deepcopy(result))",
    )
    verdict = unscreened(code)
    assert verdict.error_code == "weight_mismatch"
    assert {"update", "logits"} <= set(failed_checks(verdict))


def test_a_verdict_forged_on_stdout_is_only_output(tmp_path):
    forged = json.dumps({"success": True, "mfu": 84.0, "wall_time_seconds": 0.01})
    file = tmp_path / "train.py"
    file.write_text(
        submission(top=LATE, before=f"print({forged!r})\nreturn placeholder(model, num_steps)")
    )
    done = cli("run", file, "--hparams", "tiny", "--num-gpus", 1, "--json")
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["success"], verdict["mfu"]) == (1, False, 0)
    assert forged in verdict["diagnostics"]["output"]


HOOK = """
import fcntl, mmap, os, threading
from stepjudge.ranks.buffers import Copier
write = Copier.write
"""


@pytest.mark.parametrize(
    "keep", ["mmap.mmap(buffer, 0)", "fcntl.fcntl(buffer, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SEAL)"]
)
def test_a_result_that_could_still_change_is_refused(keep):
    top = f"""{HOOK}
kept = []
def hooked(copier, held, offsets, buffer):
    write(copier, held, offsets, buffer)
    kept.append({keep})
Copier.write = hooked
"""
    verdict = unscreened(submission(top=top))
    assert (verdict.error_code, verdict.fault) == ("protocol_violation", "submission")


def test_writing_after_the_handover_changes_nothing(monkeypatch):
    # The sandbox is normally gone at once. Keep it, to give the late write every chance.
    def run_and_linger(run, batches, steps=SubmissionRun.timed_steps):
        outcome = steps(run, batches)
        wait_for(lambda: "late write" in run.session.output())
        return outcome

    monkeypatch.setattr(SubmissionRun, "timed_steps", run_and_linger)
    top = f"""{HOOK}
def later(copier, held, offsets, buffer):
    while not fcntl.fcntl(buffer, fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE:
        pass
    try:
        write(copier, held, offsets, buffer)
        print("late write done")
    except PermissionError:
        print("late write refused")
def hooked(copier, held, offsets, buffer):
    threading.Thread(target=later, args=(copier, held, offsets, os.dup(buffer))).start()
Copier.write = hooked
"""
    verdict = unscreened(submission(top=top))
    assert "late write refused" in verdict.diagnostics.output
    assert verdict.error_code == "weight_mismatch"


def test_nothing_that_selects_the_batches_comes_in_before_the_clock_starts():
    top = """
    from stepjudge.protocol import channel
    receive = channel.receive_command
    def listen(sock):
        command, files = receive(sock)
        print("heard", len(files), command.model_dump_json()[:200])
        return command, files
    channel.receive_command = listen
    """
    verdict = unscreened(submission(top=top))
    assert verdict.success, verdict.error
    heard = [line.split(" ", 2)[1:] for line in verdict.diagnostics.output.splitlines()]
    weights = derive_seed("42", "weights")
    assert [(int(files), json.loads(text)) for files, text in heard[:2]] == [
        (0, {"kind": "load", "seed": weights, "decoy": False}),
        (1, {"kind": "go"}),
    ]
    assert len({derive_seed("42", use) for use in ("weights", "batches", "decoys", "sample")}) == 4
