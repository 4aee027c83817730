"""Trying a benchmark's model at set-up, as every run will, with no need of a sandbox or a GPU."""

import json
import os
import subprocess
import sys

from stepjudge.benchmark.assets import Assets
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import plain
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.blame import Activity
from stepjudge.judge.prepared_benchmark import task_of
from stepjudge.protocol.messages import Crash, Layout


def try_model(hparams: Hparams, assets: Assets) -> Layout:
    task = task_of(hparams, assets).model_dump_json()
    done = subprocess.run(
        [sys.executable, "-P", "-m", "stepjudge.ranks.trial", task, assets.model],
        env=os.environ
        | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise ErrorCode.judge_failed(f"Can't try the model:\n{plain(done.stderr[-1500:])}")
    reply = json.loads(done.stdout.splitlines()[-1])
    if reply.get("kind") == "crash":
        raise Activity("at set-up", ErrorCode.judge_failed).crashed(None, Crash(**reply))
    return Layout(**reply)
