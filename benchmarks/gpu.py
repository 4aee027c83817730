"""One stage of the production pipeline on one GPU: timed beside a plain loop, and then judged.

The model has production's width, vocabulary and batch, with 7 of its 28 layers. Nothing is
downloaded. The plain loop is train.py, and like train_pp.py it doesn't recompute activations. As
under the judge, set-up is on the clock, and a warm-up on another model is not.

With `--device cpu` the same code runs on a small model, and no figure is held to a target.
"""

import argparse
import gc
import json
import multiprocessing
import re
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import STARTERS, Targets, fresh_home

from stepjudge.benchmark.flops import gpu_peak_tflops
from stepjudge.contract.errors import ConfigError
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.hparams.file import parse_hparams
from stepjudge.judge.evaluate import evaluate
from stepjudge.paths import write_atomically
from stepjudge.protocol.messages import WARMUP_STEPS

MODEL_KEYS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
MODELS = {"cuda": (262_145, 3584, 18_944, 7, 28, 4), "cpu": (2113, 64, 256, 2, 4, 2)}
LENGTHS = {"cuda": 1024, "cpu": 64}
ROWS, JUDGED_STEPS, TIMED_STEPS = 16, 20, 8


def benchmark(device):
    model = dict(zip(MODEL_KEYS, MODELS[device], strict=True))
    return {
        "device": device,
        "dtype": "bfloat16" if device == "cuda" else "float32",
        "link": "unthrottled",
        "benchmark_model_config": model | {"model_type": "qwen2", "tie_word_embeddings": False},
        "benchmark_dataset_name": "python-docs",
        "benchmark_batch_size": ROWS,
        "benchmark_sequence_length": LENGTHS[device],
        "eval_steps": JUDGED_STEPS,
        "eval_timeout": 240,
        "docker": {"num_gpus": 1},
    }


def one_stage(compile=True):
    text = (STARTERS / "train_pp.py").read_text()
    if not compile:
        text, found = re.subn(r"compile=\w+", "compile=False", text)
        assert found == 1
    return re.sub(r'return \{"dp_size".*', 'return {"dp_size": 1, "pp_size": 1}', text)


def seconds(device, function, *arguments):
    import torch

    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    function(*arguments)
    wait()
    return time.perf_counter() - start


def time_matmuls(device):
    """TFLOP/s of an MLP's product and of the head's, for long enough that the clock settles."""
    import torch

    from stepjudge.parallel.head import project

    vocabulary, width, mlp, *_ = MODELS[device]
    like = {"device": device, "dtype": getattr(torch, benchmark(device)["dtype"])}
    hidden = torch.randn(2 * (LENGTHS[device] - 1), width, **like)

    def rate(product, outputs, count):
        weight = torch.randn(outputs, width, **like)

        def repeat():
            for _ in range(count):
                product(hidden, weight)

        repeat()
        return 2 * hidden.numel() * outputs * count / seconds(device, repeat) / 1e12

    return {
        "hardware": torch.cuda.get_device_name() if device == "cuda" else "CPU",
        "matmul_tflops": rate(torch.nn.functional.linear, mlp, 2000),
        "plain_head_tflops": rate(torch.nn.functional.linear, vocabulary, 50),
        "padded_head_tflops": rate(project, vocabulary, 50),
    }


def time_file(device, name, text):
    import torch
    import torch.distributed as dist
    from bare import random_batches
    from transformers import AutoConfig, AutoModelForCausalLM

    on_gpu, values, file = device == "cuda", benchmark(device), {"__name__": __name__}
    place = torch.device("cuda:0" if on_gpu else "cpu")
    if not dist.is_initialized():
        backend = "nccl" if on_gpu else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    exec(text, file)

    def train(steps):
        gc.collect()  # The last model is held by reference cycles.
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        config = AutoConfig.for_model(**values["benchmark_model_config"], use_cache=False)
        with place:
            model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, values["dtype"]))
        batches = random_batches(values, config.vocab_size, replica=0)
        flops = 6 * model.num_parameters() * ROWS * LENGTHS[device]
        return flops, seconds(
            device, file["inner_steps"], model.train(), batches, None, steps, place
        )

    _, warm_up = train(WARMUP_STEPS)
    flops, timed = train(TIMED_STEPS)
    return {
        f"{name}_warm_up_seconds": warm_up,
        f"{name}_step_seconds": timed / TIMED_STEPS,
        f"{name}_tflops": flops * TIMED_STEPS / timed / 1e12,
    } | ({f"{name}_memory_gb": torch.cuda.max_memory_allocated() / 1e9} if on_gpu else {})


def time_everything(device, attempt):
    """In a process that then ends, since the judge starts only on an idle GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name, *call in (
            ("matmul", time_matmuls, device),
            ("stage", time_file, device, "stage", one_stage()),
            ("uncompiled", time_file, device, "uncompiled", one_stage(compile=False)),
            ("plain", time_file, device, "plain", (STARTERS / "train.py").read_text()),
        ):
            attempt(name, pool.submit(*call).result)


def peak(figures):
    """For an unknown GPU, or a CPU, the measured rate stands in."""
    try:
        return {"peak_tflops": gpu_peak_tflops(figures["hardware"], None), "peak_is_known": True}
    except ConfigError:
        return {"peak_tflops": figures["matmul_tflops"], "peak_is_known": False}


def judge(device, peak_tflops):
    with fresh_home():
        values = benchmark(device) | {
            "benchmark_tokenizer_name": "english-2k",
            "mfu": {"gpu_peak_tflops" if device == "cuda" else "cpu_peak_tflops": peak_tflops},
        }
        job = Job(Source("train_pp.py", one_stage()), parse_hparams(values, "gpu.py"), "42", "auto")
        verdict = evaluate(job, lambda phase: print(f"The judge: {phase}", flush=True))
    notes = verdict.diagnostics
    if not verdict.success:
        print(notes.output)
    return {
        "accepted": verdict.success,
        "sandbox": notes.sandbox,
        "parameters": notes.parameters,
        "judged_mfu": verdict.mfu,
        "judged_mfu_matmul": verdict.mfu_matmul,
        "judged_seconds": verdict.wall_time_seconds,
        "handover_share": notes.handover_share,
        "calibrated": notes.calibrated,
        **{f"{check.name}_value": check.value for check in notes.checks if check.limit},
        **{f"{check.name}_limit": check.limit for check in notes.checks if check.limit},
        **{
            re.sub("[ -]", "_", f"judge_{name}_seconds"): took
            for name, took in notes.phases.items()
        },
    } | ({} if verdict.success else {"judge_error": f"{verdict.error_code}: {verdict.error}"})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=list(MODELS), default="cuda")
    parser.add_argument("--json", type=Path, help="keep the figures in this file as they arrive")
    args = parser.parse_args()
    figures, targets = {}, Targets()

    def attempt(name, measure):
        """A part that fails leaves the others to run."""
        try:
            found = measure()
        except Exception as error:
            traceback.print_exc()
            found = {f"{name}_error": f"{type(error).__name__}: {error}"}
        figures.update(found)
        for key, value in found.items():
            print(f"{key}: {value:.4g}" if type(value) is float else f"{key}: {value}", flush=True)
        if args.json:
            write_atomically(args.json, json.dumps(figures, indent=2).encode())

    def compare():
        return {
            "speedup": figures["stage_tflops"] / figures["plain_tflops"],
            "stage_mfu": 100 * figures["stage_tflops"] / figures["peak_tflops"],
            "plain_mfu": 100 * figures["plain_tflops"] / figures["peak_tflops"],
        }

    attempt("device", lambda: {"device": args.device})
    time_everything(args.device, attempt)
    attempt("peak", lambda: peak(figures))
    attempt("comparison", compare)
    attempt("judge", lambda: judge(args.device, figures.get("peak_tflops")))

    if args.device == "cuda":
        targets.hold("train_pp.py / the plain loop", figures.get("speedup", 0), low=1.3)
        targets.hold("train_pp.py's judged MFU, in percent", figures.get("judged_mfu", 0), low=55)
    targets.missed |= any(key.endswith("_error") for key in figures)
    targets.exit()


if __name__ == "__main__":
    main()
