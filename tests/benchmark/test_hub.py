"""The real clients against a stand-in hub, in child processes: they read settings on import."""

import io
import json
import os
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from stepjudge.benchmark.assets import prepare_assets
from tests.benchmark.stand_in_hub import TOKEN, Hub
from tests.support import ROOT, cli, hparams, need, settings

TEXTS = [f"Sentence number {number} is about a café." for number in range(400)]
TOKENIZER = {path.name: path.read_bytes() for path in ROOT.glob("tokenizers/english-2k/*.json")}
MODEL = {
    "config.json": b'{"model_type": "gpt2"}',
    "model.safetensors": b"weights",
    "pytorch_model.bin": b"a pickle",
    **TOKENIZER,
}

_PREPARE = """
import json, sys
from stepjudge.benchmark.assets import prepare_assets
from stepjudge import paths
from stepjudge.contract import errors
from stepjudge.hparams.file import parse_hparams

try:
    print(prepare_assets(parse_hparams(json.load(sys.stdin), ""), paths.home()).folder)
except errors.ConfigError as error:
    print(f"{error.code}: {error.message}")
"""


@pytest.fixture
def hub(tmp_path, fresh_home, monkeypatch):
    with Hub() as server:
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        # As a proxy too: `datasets` asks other hosts for extras, and no request may leave.
        for name in ("HF_ENDPOINT", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, server.url)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def prepare(before="", **changes):
    """The assets' folder, or the message of a configuration error."""
    text = json.dumps(settings(**{"benchmark_data_samples": 20} | changes))
    done = cli("-c", before + _PREPARE, program=sys.executable, input=text)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_random_init_fetches_no_weights_and_the_tokenizer_is_kept_by_name(hub, fresh_home):
    hub.repositories["owner/model"] = MODEL
    named = {"benchmark_model_name": "owner/model", "benchmark_tokenizer_name": None}
    folder = Path(prepare(**named))
    assert set(hub.downloads) == {"config.json", *TOKENIZER}
    assert (fresh_home / "tokenizers" / "owner" / "model" / "tokenizer.json").is_file()
    bundled = prepare_assets(hparams(benchmark_data_samples=20), fresh_home)
    assert np.array_equal(np.load(folder / "rows.npy"), bundled.rows())

    without_clients = "import sys; sys.modules.update(transformers=None, huggingface_hub=None)"
    assert prepare(without_clients, **named) == str(folder)


def test_pretrained_fetches_safetensors_and_no_pickle(hub):
    hub.repositories["owner/model"] = MODEL
    folder = Path(prepare(benchmark_model_name="owner/model", benchmark_model_init="pretrained"))
    assert sorted(hub.downloads) == ["config.json", "model.safetensors"]
    assert (folder / "model" / "model.safetensors").read_bytes() == b"weights"


def test_a_gated_model_asks_for_the_token_and_then_loads(hub, monkeypatch):
    hub.repositories["gated/model"] = MODEL
    message = prepare(benchmark_model_name="gated/model")
    assert message.startswith("model_load_failed: Can't get the model 'gated/model'")
    assert "HF_TOKEN" in message
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert Path(prepare(benchmark_model_name="gated/model"), "model", "config.json").is_file()


def test_a_missing_file_is_not_blamed_on_the_token(hub):
    hub.repositories["owner/aggregated"] = {}
    message = prepare(benchmark_model_name="owner/aggregated")
    assert "404" in message
    assert "HF_TOKEN" not in message


def test_a_gated_tokenizer_asks_for_the_token(hub, fresh_home):
    hub.repositories["gated/model"] = MODEL
    assert "HF_TOKEN" in prepare(benchmark_tokenizer_name="gated/model")
    assert not (fresh_home / "tokenizers").exists()


def test_a_model_without_a_tokenizer_does_not_get_an_empty_one(hub):
    hub.repositories["owner/model"] = {"config.json": b'{"model_type": "qwen2"}'}
    message = prepare(benchmark_model_name="owner/model", benchmark_tokenizer_name=None)
    assert "tokenizer" in message
    assert message.startswith("data_load_failed: ")


def test_a_hub_data_set_without_the_extra_says_what_to_install(hub):
    without_extra = "import sys; sys.modules['datasets'] = None"
    assert "pip install datasets" in prepare(without_extra, benchmark_dataset_name="owner/corpus")


@pytest.fixture
def shard():
    need(None if find_spec("datasets") else "the datasets extra is not installed")
    import pyarrow
    import pyarrow.parquet

    def parquet(texts):
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), file := io.BytesIO())
        return file.getvalue()

    return parquet


def rows_of(texts, folder):
    (folder / "local.json").write_text(json.dumps(texts))
    local = hparams(benchmark_dataset_name=str(folder / "local.json"), benchmark_data_samples=20)
    return prepare_assets(local, folder).rows()


def test_a_data_set_is_streamed_into_the_same_rows_as_a_local_file(hub, shard, tmp_path):
    hub.repositories["owner/corpus"] = {
        "README.md": b"A corpus.",
        "train-0.parquet": shard(TEXTS),
        "train-1.parquet": shard(["Never needed."]),
        "test-0.parquet": shard(["Another split."]),
    }
    folder = Path(prepare(benchmark_dataset_name="owner/corpus"))
    assert np.array_equal(np.load(folder / "rows.npy"), rows_of(TEXTS, tmp_path))
    assert set(hub.downloads) == {"README.md", "train-0.parquet"}


def test_a_subset_and_a_split_can_be_named(hub, shard, tmp_path):
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": f"{name}.parquet"}]}
        for name in ("first", "second")
    ]
    hub.repositories["owner/corpus"] = {
        "README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n".encode(),
        "first.parquet": shard(TEXTS),
        "second.parquet": shard(TEXTS[::-1]),
    }
    folder = prepare(benchmark_dataset_name="owner/corpus:second", benchmark_dataset_split="test")
    assert np.array_equal(np.load(Path(folder, "rows.npy")), rows_of(TEXTS[::-1], tmp_path))


def test_a_gated_data_set_asks_for_the_token(hub, shard):
    hub.repositories["gated/corpus"] = {"README.md": b"", "train.parquet": shard(TEXTS)}
    assert "HF_TOKEN" in prepare(benchmark_dataset_name="gated/corpus")
