"""Whether set-up's memory grows with the part of a corpus that it doesn't need."""

import subprocess
import sys

from harness import PEAK, ROOT, Targets, cpu_benchmark, fresh_home

sys.path.insert(0, str(ROOT))

from tests.benchmark.test_corpus_formats import PROSE, save

KINDS = ("txt", "json", "jsonl.gz", "csv", "parquet", "arrow")
NEEDED = 5_000_000
"""Characters. The text file has them all in one line."""


def peak(kind, characters):
    line = PROSE[:5000].replace("\n", " ")
    with fresh_home() as folder:
        save(file := folder / f"a.{kind}", [f"{n} {line}" for n in range(characters // len(line))])
        corpus = {"benchmark_dataset_name": str(file), "benchmark_data_samples": NEEDED // 4 // 64}
        command = ["setup", "--hparams", cpu_benchmark(folder / "h.json", **corpus)]
        done = subprocess.run([sys.executable, "-c", PEAK, *command], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return int(done.stdout.split()[-1]) / 1024


targets = Targets()
for kind in KINDS:
    small, large = peak(kind, NEEDED), peak(kind, 10 * NEEDED)
    targets.hold(
        f"{kind}: 10× the corpus / 1× ({large:.0f} and {small:.0f} MiB)", large / small, high=1.1
    )
targets.exit()
