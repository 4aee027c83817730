"""Whether the benchmark's files are here, or can be fetched. The hub itself is not asked."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from stepjudge.benchmark import corpus, hub
from stepjudge.benchmark.assets import assets_are_ready, tokenizer_name
from stepjudge.benchmark.corpus_files import corpus_files
from stepjudge.benchmark.model_files import local_model
from stepjudge.benchmark.tokenizer import FILE, local_tokenizer
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.doctor.finding import Finding, guarded


def examine_assets(hparams: Hparams, home: Path) -> Iterator[Finding]:
    (state,) = guarded("assets", _state(hparams, home))
    if state.state != "ok":
        yield from guarded("tokenizer", _tokenizer(tokenizer_name(hparams), home))
        yield from guarded("model files", _model(hparams))
        yield from guarded("corpus", _corpus(hparams))
    yield state


def _state(hparams: Hparams, home: Path) -> Iterator[Finding]:
    if assets_are_ready(hparams, home):
        yield Finding("assets", "ok", "Set up and current.")
    else:
        remedy = "Run `stepjudge setup` with these hparams."
        yield Finding("assets", "note", f"Missing or outdated. {remedy}")


def _tokenizer(name: str, home: Path) -> Iterator[Finding]:
    if not (local_tokenizer(name, home) or hub.cached(name, FILE)):
        yield _download("tokenizer", name)


def _model(hparams: Hparams) -> Iterator[Finding]:
    if (name := hparams.benchmark_model_name) and not local_model(name, hparams):
        yield _download("model files", name)


def _corpus(hparams: Hparams) -> Iterator[Finding]:
    name = hparams.benchmark_dataset_name
    if name == corpus.BUILT_IN or corpus_files(name, hparams.benchmark_dataset_split).files:
        return
    if find_spec("datasets"):
        yield _download("corpus", name)
    else:
        yield Finding("corpus", "problem", corpus.without_the_extra(name).message)


def _download(part: str, name: str) -> Finding:
    if hub.has_token():
        return Finding(part, "ok", f"{name} will be fetched from the hub, with your token.")
    if hub.is_known_gated(name):
        remedy = "Accept its terms on the hub, and set HF_TOKEN to a token of that account."
        return Finding(part, "problem", f"{name} is gated, and there is no token. {remedy}")
    detail = f"{name} will be fetched from the hub. If it is gated or private, set HF_TOKEN."
    return Finding(part, "note", detail)
