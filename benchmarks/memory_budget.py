"""The production benchmark's memory, by arithmetic on the meta-device model. It needs no GPU.

These are upper estimates that add up peaks which don't all coincide. The allocator's slack and
CUDA's and NCCL's own buffers are not in them.
"""

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from stepjudge.hparams.file import load_hparams
from stepjudge.judge.verify.sample import WEIGHT_ELEMENTS
from stepjudge.parallel.balance import balance, head_cost
from stepjudge.protocol.trajectory import PROBE_ELEMENTS

BF16, FP32 = 2, 4
TRAINED = 4 * BF16  # A weight, its gradient and AdamW's two moments.

hparams = load_hparams("hparams")
ranks, length = hparams.ranks, hparams.benchmark_sequence_length
config = Qwen2Config(  # Qwen2.5-7B, with Gemma 3's vocabulary.
    vocab_size=262_145,
    hidden_size=3584,
    intermediate_size=18_944,
    num_hidden_layers=28,
    num_attention_heads=28,
    num_key_value_heads=4,
    tie_word_embeddings=False,
)
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(config)

layers = config.num_hidden_layers
total = sum(p.numel() for p in model.parameters())
layer = sum(p.numel() for p in model.model.layers[0].parameters())
head = model.lm_head.weight.numel()
ends = total - layers * layer
row_logits = length * config.vocab_size
saved = BF16 * (10 * config.hidden_size + 4 * config.intermediate_size)  # By a layer, per token.


def activations(rows, own_layers=layers, eager=False):
    """Each layer's checkpointed input, and one layer recomputed with its gradients."""
    inside = 2 * saved
    scores = 3 * FP32 * config.num_attention_heads * length * eager
    return rows * length * (own_layers * BF16 * config.hidden_size + inside + scores)


def gathered(reduce_bytes):
    """FSDP: the embedding, head and two layers whole, their gradients and the reduce buffers."""
    return (ends + 2 * layer) * (2 * BF16 + reduce_bytes * (1 + 1 / ranks))


def plain_loss(rows):
    """Logits in bf16, and three fp32 tensors of that size in cross entropy's backward pass."""
    return rows * row_logits * (BF16 + 3 * FP32)


def chunked_loss(rows):
    return rows * row_logits * 2 * BF16 + 4 * FP32 * 2**26


trusted = hparams.reference.micro_batch_tokens // length
rows = 2**30 // row_logits  # The starter files' LOGITS_BUDGET.
sharded, split_rows = total / ranks, hparams.benchmark_batch_size / ranks
# The first stage is the fullest: it has the embedding, and 2 pp − 1 micro-batches in flight.
stage, half = (balance(layers, head_cost(model, length), pp, 1)[0] for pp in (ranks, 2))
# They have two rows each. One more is counted, for the deferred weight gradients.
in_pipeline = 2 * ranks * 2 * length * stage * saved
tp, mixed = ends + layers * layer / ranks, ends + layers * layer / 2
# For each linear weight: the file's residual, the control run's and J, and a witness's 16 bits.
probes = (total - head) / ranks * (3 * BF16 + 2)
# The head's probes gathered, and the witnesses' five fp32 temporaries for its shard.
probing = 3 * BF16 * head * (1 + 1 / ranks) + 5 * FP32 * head / ranks
budgets = {
    "reference": (sharded, gathered(FP32), chunked_loss(trusted), activations(trusted)),
    "calibration run": (sharded, gathered(FP32), chunked_loss(1), activations(1, eager=True)),
    "the audit's control run": (
        sharded,
        gathered(FP32),
        chunked_loss(trusted),
        activations(trusted, eager=True),
    ),
    "the audit's replay": (
        sharded + probes / TRAINED,
        gathered(FP32) + probing,
        chunked_loss(trusted) + 2 * BF16 * trusted * row_logits,
        activations(trusted),
    ),
    "train_fsdp.py": (sharded, gathered(BF16), plain_loss(rows), activations(rows)),
    "train_tp.py": (tp, BF16 * head, plain_loss(rows), activations(rows)),
    "train_mixed.py": (mixed, BF16 * head, plain_loss(rows), activations(rows)),
    "train_pp.py": (head + stage * layer, BF16 * head, 0, in_pipeline),
    "train_3d.py, with dp 1": ((head + half * layer) / 2, BF16 * head, 0, activations(2, half)),
    "train_cp.py": (total, BF16 * head, row_logits * (2 * BF16 + FP32), activations(split_rows)),
    "train_ddp.py, train.py": (total, BF16 * head, plain_loss(rows), activations(rows)),
}

print(f"{total / 1e9:.2f} B parameters. GB on the fullest GPU:\n")
print("| Run | Weights, gradients, AdamW | In flight | Loss | Activations | Total |")
print("|---|--:|--:|--:|--:|--:|")
for name, (parameters, *rest) in budgets.items():
    parts = [parameters * TRAINED, *rest]
    print(f"| {name} | " + " | ".join(f"{part / 1e9:.0f}" for part in (*parts, sum(parts))) + " |")
print(f"\nThe whole model, as each rank receives it: {BF16 * total / 1e9:.1f} GB")
print(f"Result buffer, one copy: {BF16 * (total + row_logits) / 1e9:.1f} GB")
print(f"Result buffer, at most: {ranks * BF16 * (total + row_logits) / 1e9:.1f} GB")
print(f"An audit, beside the result buffer: {4 * BF16 * total / 1e9:.1f} GB")
gradients = hparams.eval_steps * len(list(model.parameters())) * PROBE_ELEMENTS
recorded = (hparams.eval_steps + 2) * WEIGHT_ELEMENTS + gradients
print(f"One reference: {FP32 * recorded / 1e9:.2f} GB")
