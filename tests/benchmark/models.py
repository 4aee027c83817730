"""Small models for the benchmark's tests."""

import shutil

from stepjudge.protocol.messages import Task
from tests.support import ROOT, settings

QWEN = settings()["benchmark_model_config"]
GPT2 = {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 32}
MIXTRAL = QWEN | {"model_type": "mixtral", "num_local_experts": 32, "num_experts_per_tok": 2}
DEEPSEEK = QWEN | {
    "model_type": "deepseek_v3",
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "num_experts_per_tok": 2,
    "first_k_dense_replace": 1,
}
TASK = Task(
    ranks=1,
    device="cpu",
    dtype="float32",
    pretrained=False,
    tokenizer_size=2048,
    own_tokenizer=False,
    gradient_checkpointing=False,
    batch_size=2,
    sequence_length=16,
    steps=3,
    optimizer={},
    micro_batch_tokens=2048,
)


def save_pretrained(folder, config):
    """A checkpoint with a tokenizer. No initializer makes its weights, which all exceed 0.05."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    for parameter in model.parameters():
        parameter.data.uniform_(0.06, 0.3).mul_(torch.randn_like(parameter).sign())
    model.save_pretrained(folder)
    shutil.copytree(ROOT / "tokenizers" / "english-2k", folder, dirs_exist_ok=True)
    return model


def counted_flops(task, folder):
    """A token's FLOPs by torch's own counter, in a real forward and backward pass."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from stepjudge.benchmark.model import build_model

    model = build_model(task, folder, torch.device("cpu"), 0, eager_attention=True)
    model.set_experts_implementation("eager")  # The counter doesn't know grouped products.
    tokens = torch.randint(task.tokenizer_size, (1, task.sequence_length))
    with FlopCounterMode(display=False) as counter:
        model(input_ids=tokens).logits.sum().backward()
    return counter.get_total_flops() / tokens.numel()
