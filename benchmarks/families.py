"""Every causal LM of the installed transformers, at a tiny size and in both dtypes.

    python benchmarks/families.py LOG [FAMILY ...]

Each model is tried as `stepjudge setup` tries it. Unless it is refused there, an honest file is
judged on it, on two ranks in real sandboxes. Each result is a line of LOG, and what is there
already is not run again. Run it as root, so that the sandboxes import torch only once.
"""

import argparse
import gc
import json
import multiprocessing
import os
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import transformers
from harness import ROOT, Targets, fresh_home
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

sys.path.insert(0, str(ROOT))

from stepjudge import paths
from stepjudge.benchmark.assets import prepare_assets
from stepjudge.benchmark.flops import matmul_flops_per_token
from stepjudge.judge.prepared_benchmark import task_of
from stepjudge.protocol.messages import Crash
from stepjudge.ranks.trial import try_model
from tests.benchmark.models import counted_flops
from tests.benchmark.tiny_families import BEST_KNOWN, tiny_benchmark
from tests.preloaded import preloading
from tests.support import judge

DTYPES = ("float32", "bfloat16")
HONEST = ROOT / "tests/submissions/any_family.py"


def outcome(family, dtype):
    benchmark = tiny_benchmark(family, dtype)
    assets = prepare_assets(benchmark, paths.home())
    task = task_of(benchmark, assets)
    if isinstance(layout := try_model(task, assets.model), Crash):
        return {"outcome": "refused", "why": layout.summary}
    verdict = judge(HONEST, benchmark)
    found = {"outcome": verdict.error_code or "accepted", "why": verdict.error}
    if dtype == "float32" and family in BEST_KNOWN:
        ours = matmul_flops_per_token(layout, task.sequence_length)
        found["flops"] = ours / counted_flops(task, assets.model)
    return found


def in_a_fork(family, dtype):
    """So that no family inherits what another has imported, patched or left behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(outcome, family, dtype).result()
        except Exception as error:
            return {"outcome": "crashed", "why": repr(error)}


def sweep(log, families):
    log.touch()
    results = {(r["family"], r["dtype"]): r for r in map(json.loads, log.read_text().splitlines())}
    cases = [(family, dtype) for dtype in DTYPES for family in families]
    for case in sorted(cases, key=lambda case: case[0] not in BEST_KNOWN):
        if case not in results:
            results[case] = dict(zip(("family", "dtype"), case, strict=True)) | in_a_fork(*case)
            with log.open("a") as file:
                print(json.dumps(results[case]), file=file)
            print(*results[case].values(), flush=True)
    return {family: [results[family, dtype] for dtype in DTYPES] for family in families}


def report(results):
    groups = defaultdict(list)
    for family, runs in results.items():
        groups[tuple(run["outcome"] for run in runs)].append(family)
    for outcomes, families in groups.items():
        print(f"{' and '.join(outcomes)}, {len(families)}: {', '.join(sorted(families))}")
    targets = Targets()
    outcomes = [run["outcome"] for runs in results.values() for run in runs]
    wrong = sum(outcome not in ("accepted", "refused") for outcome in outcomes)
    targets.hold("Neither accepted nor refused at set-up", wrong, high=0)
    for family in filter(results.__contains__, BEST_KNOWN):
        accepted = sum(run["outcome"] == "accepted" for run in results[family])
        targets.hold(f"{family}, dtypes accepted", accepted, low=len(DTYPES))
        targets.hold(f"{family}, FLOPs ÷ torch's", results[family][0].get("flops", 0), 0.97, 1.03)
    targets.exit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("families", nargs="*")
    options = parser.parse_args()
    every = dict.fromkeys([*BEST_KNOWN, *MODEL_FOR_CAUSAL_LM_MAPPING_NAMES])
    if unknown := set(options.families) - set(every):
        parser.error(f"transformers has no causal LM called {min(unknown)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    gc.freeze()
    with fresh_home(), preloading() as search_path:
        os.environ["PYTHONPATH"] = search_path
        report(sweep(options.log, options.families or every))
