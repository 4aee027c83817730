"""A benchmark's model, as far as a dry run or the doctor needs it: no weights, and no corpus."""

import hashlib
import tempfile
from pathlib import Path

from stepjudge.benchmark.assets import Assets, Manifest, tokenizer_name
from stepjudge.benchmark.model_files import gather_model, local_model
from stepjudge.benchmark.tokenizer import find_tokenizer, load_tokenizer, local_tokenizer
from stepjudge.hparams.settings import Hparams

# Those of the bundled `hparams`, from their published files, so that it needs no token here.
_CONFIGS = {
    "Qwen/Qwen2.5-7B": {
        "model_type": "qwen2",
        "hidden_size": 3584,
        "intermediate_size": 18_944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "max_position_embeddings": 131_072,
        "vocab_size": 152_064,
        "tie_word_embeddings": False,
    }
}
_TOKENIZER_SIZES = {"google/gemma-3-27b-it": 262_145}


def shapes_are_local(hparams: Hparams, home: Path) -> bool:
    """Whether `model_shapes` can do without the hub."""
    name, tokenizer = hparams.benchmark_model_name, tokenizer_name(hparams)
    has_model = not name or name in _CONFIGS or local_model(name, hparams)
    return bool(has_model and (tokenizer in _TOKENIZER_SIZES or local_tokenizer(tokenizer, home)))


def model_shapes(hparams: Hparams, home: Path) -> Assets:
    name, tokenizer = hparams.benchmark_model_name or "", tokenizer_name(hparams)
    size = _TOKENIZER_SIZES.get(tokenizer) or load_tokenizer(find_tokenizer(tokenizer, home)).size
    if known := _CONFIGS.get(name):
        config = known | (hparams.benchmark_model_config or {})
        changes = {"benchmark_model_name": None, "benchmark_model_config": config}
        hparams = hparams.model_copy(update=changes)
    elif name and (cached := local_model(name, hparams)):
        hparams = hparams.model_copy(update={"benchmark_model_name": str(cached)})
    (home / "assets").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home / "assets") as draft:
        gather_model(hparams, model := Path(draft) / "model")
        digest = hashlib.sha256((model / "config.json").read_bytes()).hexdigest()
        folder = home / "assets" / f"shapes-{digest[:16]}"
        if not (folder / "model").exists():
            folder.mkdir(exist_ok=True)
            model.rename(folder / "model")
    return Assets(folder, Manifest(inputs=[], outputs=[], tokenizer_size=size, fingerprint=digest))
