"""How the checks' time and memory grow with the model. It downloads SmolLM2-135M's config."""

import json
import subprocess
import sys

from harness import PEAK, STARTERS, Targets, cpu_benchmark, fresh_home, verdict

FILE = STARTERS / "train.py"
# Checking doesn't depend on the batch, and a small one makes the training quick.
SHORT = {"benchmark_batch_size": 1, "benchmark_sequence_length": 16, "docker": {"num_gpus": 1}}


def checking(hparams):
    """Parameters, and seconds to read the result, read the cached reference and compare them."""
    verdict(FILE, "--hparams", hparams)
    notes = verdict(FILE, "--hparams", hparams)["diagnostics"]
    time = notes["phases"]["checks"] + notes["phases"]["reference"]
    print(f"{notes['parameters']:,} parameters: checked in {time:.2f} s")
    return notes["parameters"], time


targets = Targets()
with fresh_home() as folder:
    small = checking(cpu_benchmark(folder / "a.json", **SHORT))
    wider = {"hidden_size": 512, "intermediate_size": 1600}
    large = checking(cpu_benchmark(folder / "b.json", wider, **SHORT))
    targets.hold("growth in parameters", large[0] / small[0], low=10)
    targets.hold("growth in checking time", large[1] / small[1], high=12)

with fresh_home() as folder:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    own = {"benchmark_model_config": None, "benchmark_tokenizer_name": None}
    smol = cpu_benchmark(folder / "c.json", benchmark_model_name=name, **own, **SHORT)
    verdict(FILE, "--hparams", smol)
    command = [sys.executable, "-c", PEAK, "run", FILE, "--hparams", smol, "--json"]
    text, peak = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    model = 4 * json.loads(text)["diagnostics"]["parameters"]
    cached = sum(path.stat().st_size for path in (folder / "home/references").iterdir())
    peak = 1024 * int(peak)
    print(
        f"fp32 model {model / 1e6:.0f} MB, judge {peak / 1e6:.0f} MB, cache {cached / 1e6:.0f} MB"
    )
    targets.hold("judge's peak memory / model", peak / model, high=1)
    targets.hold("cached reference / model", cached / model, high=1)
targets.exit()
