"""`stepjudge doctor`, with NVML's answers stood in for."""

import sys
from types import SimpleNamespace

import pynvml
import pytest
from huggingface_hub import constants

from stepjudge.judge.doctor import gpus, memory
from stepjudge.judge.doctor.examine import examine
from stepjudge.protocol.messages import Layout, Weight
from stepjudge.sandbox.docker import DockerSandbox
from stepjudge.sandbox.gpus import Gpus
from stepjudge.sandbox.output import Output
from tests.support import hparams

HEAD, LAYER = (262_145, 3584), (233_057_792,)
WEIGHTS = [Weight(names=(str(n),), shape=s) for n, s in enumerate([HEAD, *[LAYER] * 28, HEAD])]
PRODUCTION = Layout(weights=tuple(WEIGHTS), vocab_size=HEAD[0])


@pytest.fixture(autouse=True)
def no_login(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def quick(monkeypatch):
    """Without the two trials, each of which imports torch."""
    monkeypatch.setattr(memory, "try_model", lambda *_: PRODUCTION)
    monkeypatch.setattr(gpus, "_trial", lambda *_: iter(()))


@pytest.fixture
def findings(tmp_path):
    return lambda *name, **changes: examine(hparams(*name, **changes), tmp_path)


def by_part(findings):
    return {finding.part: finding for finding in findings}


def problems(findings):
    return [(finding.part, finding.detail) for finding in findings if finding.state == "problem"]


def test_the_doctor_gives_each_trouble_its_remedy(cards, quick, findings):
    healthy = by_part(findings(device="cuda"))
    assert {healthy[part].state for part in ("GPUs", "NVLink counters", "driver")} == {"ok"}
    assert "Install and start one" in healthy["Docker engine"].detail
    assert "stepjudge build --device cuda" in healthy["image"].detail
    assert "stepjudge setup" in healthy["assets"].detail
    assert "bubblewrap" in healthy["sandbox"].detail
    wrong = by_part(findings(device="cuda", mfu={"gpu_peak_tflops": 989.0}))["GPUs"]
    assert wrong.state == "problem"
    assert "312" in wrong.detail
    cards[0].used = 50 << 30
    assert "nvidia-smi" in by_part(findings(device="cuda"))["GPUs"].detail


def test_every_blocker_is_named_in_one_go(cards, quick, findings, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "570.133.20")
    monkeypatch.setattr(memory, "os", SimpleNamespace(sysconf=lambda name: 1 << 18))  # 64 GiB
    monkeypatch.setitem(sys.modules, "datasets", None)
    cards[1].used, cards[2].total = 5 << 30, 24 << 30
    found = problems(findings("hparams", dtype="float32", mfu={"gpu_peak_tflops": 989.0}))
    for part, words in [
        ("GPUs", "nvidia-smi"),
        ("GPUs", "peaks at 312"),
        ("driver", "needs 580"),
        ("tokenizer", "HF_TOKEN"),
        ("corpus", "pip install datasets"),
        ("host memory", "there are 64 GiB"),
        ("GPU memory", "there are 24 GiB"),
    ]:
        assert any(part == named and words in detail for named, detail in found), (words, found)


def test_too_few_gpus_hide_neither_the_driver_nor_the_need(cards, quick, findings, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "570.133.20")
    del cards[2:]
    found = by_part(findings("hparams"))
    assert (found["GPUs"].state, found["driver"].state) == ("problem", "problem")
    assert "GiB on each" in found["GPU memory"].detail


@pytest.mark.parametrize("way", ["variable", "login", "saved", "cached"])
def test_a_token_or_a_local_copy_clears_a_gated_tokenizer(
    quick, findings, tmp_path, monkeypatch, way
):
    name = hparams("hparams").benchmark_tokenizer_name
    repository = f"hub/models--{name.replace('/', '--')}"
    files = {
        "login": ["token"],
        "saved": [f"tokenizers/{name}/tokenizer.json"],
        "cached": [f"{repository}/refs/main", f"{repository}/snapshots/abc/tokenizer.json"],
    }
    assert "tokenizer" in dict(problems(findings("hparams")))
    if way == "variable":
        monkeypatch.setenv("HF_TOKEN", "abc")
    for file in files.get(way, []):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("abc")
    assert "tokenizer" not in dict(problems(findings("hparams")))


def test_a_model_is_not_fetched_to_be_measured(quick, findings):
    found = by_part(findings(benchmark_model_name="meta-llama/Llama-3.1-8B"))
    assert (found["model files"].state, found["model"].state) == ("problem", "note")
    assert by_part(findings(benchmark_model_name="owner/open"))["model files"].state == "note"


def test_missing_folders_are_each_named_once(quick, findings, tmp_path):
    absent = {f"benchmark_{key}_name": str(tmp_path / key) for key in ("tokenizer", "dataset")}
    found = [part for part, detail in problems(findings(**absent)) if str(tmp_path) in detail]
    assert found == ["tokenizer", "corpus"]


def test_an_audit_of_production_fits_80_gb_cards_but_not_one_that_is_shared():
    own = memory.memory_needed(PRODUCTION, hparams("hparams"))
    assert 40e9 < own.gpu < 80e9 and 2 * PRODUCTION.parameters < own.host < 320 << 30
    shared = memory.memory_needed(PRODUCTION, hparams("hparams", docker={"share_gpu": True}))
    assert shared == (4 * own.gpu, own.host)
    on_cpu = memory.memory_needed(PRODUCTION, hparams(dtype="bfloat16"))
    assert on_cpu == (0, sum(shared))


@pytest.mark.slow
def test_the_real_trials_count_the_model_and_find_that_torch_has_no_gpu(cards, findings):
    found = by_part(findings("hparams"))
    assert found["model"].detail.startswith("8,40")
    assert (found["GPU memory"].state, found["GPU trial"].state) == ("ok", "problem")
    assert "CUDA" in found["GPU trial"].detail.partition("Install")[0]


@pytest.mark.parametrize(
    ("said", "state"), [("Torch computed on 4 GPUs.", "ok"), ("No CUDA GPUs", "problem")]
)
def test_docker_is_asked_for_a_container_like_the_ranks(cards, tmp_path, monkeypatch, said, state):
    events = []

    def start(sandbox, spec):
        events.append((spec.module, spec.gpus))
        (output := Output()).follow([f"A warning.\n{said}\n".encode()])
        return SimpleNamespace(output=output, destroy=lambda: events.append("destroyed"))

    def tried():
        found = gpus.examine_gpus(hparams(device="cuda"), DockerSandbox("cuda"), tmp_path)
        return by_part(found)["GPU trial"]

    monkeypatch.setattr(DockerSandbox, "start", start)
    monkeypatch.setattr(DockerSandbox, "image", lambda sandbox: "an image")
    assert (finding := tried()).state == state
    assert ("No CUDA GPUs. Check the driver" in finding.detail) == (state == "problem")
    cards[0].used = 50 << 30
    assert tried().state == "note", "a timed run may be using them"
    assert events == [("stepjudge.ranks.gpu_trial", Gpus(4)), "destroyed"]
