"""Conditioned weights, looked at through transformers' own outputs, and relabelled rows."""

import json

import numpy as np
import pytest
import torch

from stepjudge.benchmark.model import build_model, measure_scales
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from tests.benchmark.models import TASK
from tests.benchmark.tiny_families import tiny_config
from tests.support import hparams, judge, settings, submission

CPU = torch.device("cpu")
DEEP = settings("cpu-deep")["benchmark_model_config"] | {"num_hidden_layers": 8}
CONFIGS = {
    "deep": DEEP,
    "deep and tied": DEEP | {"tie_word_embeddings": True},
    **{family: tiny_config(family) for family in ("qwen3", "gemma2", "gpt2", "bloom", "mixtral")},
}


@pytest.fixture
def build(tmp_path):
    def built(config, seed=1, conditioned=True):
        (tmp_path / "config.json").write_text(json.dumps(config))
        task = TASK.model_copy(update={"sequence_length": 64})
        scales = measure_scales(task, tmp_path, CPU) if conditioned else None
        return build_model(task, tmp_path, CPU, seed, scales, eager_attention=True)

    return built


@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_the_embedding_dominates_and_neither_logits_nor_attention_are_flat(build, name):
    model, streams = build(CONFIGS[name]), []
    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    blocks[0].register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))
    blocks[-1].register_forward_hook(lambda _, __, out: streams.append(out))
    tokens = torch.randint(2048, (8, 63), generator=torch.Generator().manual_seed(0))
    found = model(input_ids=tokens, output_attentions=True)

    first, last = (own[0] if isinstance(own, tuple) else own for own in streams)
    assert 1.6 < first.std() / (last - first).std() < 3
    assert 2.6 < found.logits.std(-1).mean() < 3.4
    assert (found.logits.argmax(-1) == tokens).float().mean() < 0.1  # No token predicts itself.
    assert all(own[:, :, -1].amax(-1).mean() > 10 / 63 for own in found.attentions)


def test_only_gains_and_half_of_the_embedding_differ_from_the_plain_weights(build):
    plain, conditioned = (build(DEEP, conditioned=own).state_dict() for own in (False, True))
    changed = {name for name in plain if not torch.equal(plain[name], conditioned[name])}
    table = "model.embed_tokens.weight"

    assert {name for name in changed if "norm" not in name} == {table}
    assert (plain[table] == conditioned[table]).float().mean() == pytest.approx(0.5, abs=0.01)
    assert torch.equal(build(DEEP).state_dict()[table], conditioned[table])
    assert not torch.equal(build(DEEP, seed=2).state_dict()[table], conditioned[table])


def test_a_row_that_starts_with_the_padding_token_has_finite_gradients(build):
    model = build(DEEP | {"num_hidden_layers": 28, "pad_token_id": 7})
    tokens = torch.tensor([[7, 8, 9]])
    model(input_ids=tokens, labels=tokens).loss.backward()

    assert all(weight.grad.abs().max() < 1e3 for weight in model.parameters())


def batches(seed="1", **changes):
    return PreparedBenchmark.of(hparams("cpu", **changes), "process", print).batches(seed, 2)


def test_a_relabelled_row_keeps_its_repetitions_and_leaves_no_word_idle():
    larger = {"benchmark_model_config": {"vocab_size": 2500}}
    text, renamed = batches(benchmark_relabel_rows=False, **larger), batches(**larger)

    def repetitions(rows):
        return rows[..., None] == rows[..., None, :]

    assert np.array_equal(repetitions(text), repetitions(renamed))
    assert (text == renamed).mean() < 0.01
    counts = np.bincount(renamed.flatten())
    assert (len(counts), counts.min() > 0) == (2500, True)
    assert counts.max() < np.bincount(text.flatten()).max() / 10  # Each row has its own names.
    assert np.array_equal(renamed, batches(**larger))


def test_only_conditioned_weights_relabel_by_default():
    assert hparams().benchmark_relabel_rows
    assert not hparams(benchmark_model_init="plain").benchmark_relabel_rows
    assert np.array_equal(
        batches(benchmark_model_init="plain"), batches(benchmark_relabel_rows=False)
    )


@pytest.mark.parametrize(("given", "size"), [(2100, 2100), (1000, 2048)])
def test_a_given_vocabulary_is_kept_unless_the_tokenizer_needs_more(given, size):
    benchmark = hparams(docker={"num_gpus": 1}, benchmark_model_config={"vocab_size": given})
    verdict = judge(submission(f"assert model.lm_head.out_features == {size}"), benchmark)

    assert verdict.success, verdict.error
    grown = "The model's vocab_size grows from 1,000 to the tokenizer's 2,048."
    assert (grown in verdict.diagnostics.notices) == (given < size)
