"""A tiny config for any causal LM of the installed transformers, made from its defaults."""

from transformers import AutoConfig, PreTrainedConfig

from tests.support import hparams

BEST_KNOWN = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma2",
    "gemma3_text",
    "phi3",
    "gpt2",
    "gpt_neox",
    "olmo2",
    "mixtral",
    "qwen3_moe",
    "deepseek_v3",
]
WIDTH, HEADS, HEAD, LAYERS = 64, 4, 16, 4
_KEYS_OF_A_SIZE = {
    WIDTH: """hidden_size d_model n_embd emb_dim embedding_dim embedding_size word_embed_proj_dim
        input_embedding_size output_embedding_size lru_width out_hidden_size hidden_size_global
        ple_embed_dim backbone_hidden_size pronunciation_embed_dim shape_embed_dim mlp_dim
        projector_input_dim projector_output_dim vision_output_dim adapter_in_dim adapter_out_dim
        adapter_input_size output_channels dim_model_base max_position_embeddings n_positions n_ctx
        max_seq_len max_target_positions context_length encoder_hash_byte_group_vocab""",
    2 * WIDTH: """intermediate_size ffn_dim d_ff dff dim_ff d_inner decoder_ffn_dim encoder_ffn_dim
        ffn_hidden_size feed_forward_size dense_intermediate_size first_dense_intermediate_size
        intermediate_size_mlp mlp_only_intermediate_size mamba_d_ssm ngram_vocab_size_base""",
    32: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        shared_experts_intermediate_size moe_shared_expert_intermediate_size expert_ffn_hidden_size
        q_lora_rank kv_lora_rank o_lora_rank router_hidden_size mamba_d_head mamba_head_dim
        mamba_headdim downsample_hidden_size base_channels nemo_conv_channels ext_pw_out_channel
        depthwise_separable_out_channel""",
    HEAD: """head_dim d_head d_kv dim_head kv_channels attention_head_size v_head_dim swa_head_dim
        global_head_dim index_head_dim indexer_head_dim linear_head_dim linear_key_head_dim
        linear_value_head_dim query_pre_attn_scalar hidden_size_per_layer_input hc_lowrank
        adapter_rank laurel_rank loop_gate_rank mamba_d_state state_size ssm_state_size""",
    8: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_dt_rank time_step_rank chunk_size
        mamba_chunk_size sliding_window sliding_window_size attention_window_size num_experts
        num_local_experts n_routed_experts moe_num_experts""",
    HEADS: """num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads
        encoder_attention_heads num_decoder_attention_heads num_encoder_attention_heads num_kv_heads
        num_key_value_heads swa_num_attention_heads swa_num_key_value_heads num_query_groups
        index_n_heads index_num_heads indexer_n_heads linear_num_heads linear_num_key_heads
        linear_num_value_heads mamba_n_heads mamba_num_heads n_mamba_heads zero_expert_num""",
    2: """num_experts_per_tok num_experts_per_token moe_k moe_topk o_groups n_input_layers
        n_output_layers n_recurrent_layers num_layers_per_stack""",
    1: """n_group topk_group num_expert_group n_groups first_k_dense_replace depth num_global_layers
        conf_num_hidden_layers""",
    2048: "vocab_size decoder_vocab_size unpadded_vocab_size vocab_size_per_layer_input",
}
_SIZES = {key: size for size, keys in _KEYS_OF_A_SIZE.items() for key in keys.split()}
_DEPTHS = [
    "num_hidden_layers",
    "n_layer",
    "n_layers",
    "num_layers",
    "decoder_layers",
    "encoder_layers",
    "num_blocks",
    "num_decoder_layers",
    "num_encoder_layers",
]
_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_MIXED = ["linear_attention", "full_attention"]
_SHARED_BLOCK = {"layers_block_type": ["linear_attention", "hybrid"] * 2}
_GEMMA4 = {"per_layer_config": {"3": {"head_dim": 2 * HEAD}}}
_SPECIAL = {
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE}},
    "dbrx": {
        "attn_config": {"kv_n_heads": HEADS, "rope_theta": 10000.0, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": WIDTH, "ffn_hidden_size": WIDTH, "moe_num_experts": 4},
    },
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dory": {"n_input_layers": 1, "n_output_layers": 1},
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "dots3_note_text": {"per_layer_config": {}, "head_dim": HEAD},
    "gemma3n_text": {"num_kv_shared_layers": 0, "intermediate_size": 2 * WIDTH},
    "gemma4_text": _GEMMA4,
    "gemma4_unified_text": _GEMMA4,
    "granitemoehybrid": {"layer_types": _MIXED},
    "hunyuan_v1_dense": {"head_dim": HEAD},
    "hunyuan_v1_moe": {"head_dim": HEAD, "num_experts": 8, "moe_topk": 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1},
    "laguna": {"num_attention_heads_per_layer": [HEADS, 2 * HEADS] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "ministral": {"head_dim": HEAD},
    "nemotron": {"num_key_value_heads": HEADS},
    "qwen4_exp_text": {
        "indexer_n_heads": HEADS,
        "indexer_kv_heads": 1,
        "indexer_head_dim": HEAD,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {
        "axial_pos_embds": False,
        "attn_layers": ["local", "local"],
        "local_attn_chunk_length": WIDTH,
    },
    "xlm": {"causal": True},
    "zamba": _SHARED_BLOCK,
    "zamba2": _SHARED_BLOCK | {"hybrid_layer_ids": [1, 3]},
}
"""What a family's defaults leave open, or what the sizes above don't fit."""
_INVALID_BY_DEFAULT = {
    "gemma4_assistant": {
        "text_config": {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    }
}


def tiny_benchmark(family, dtype="float32"):
    benchmark = hparams(
        dtype=dtype,
        benchmark_batch_size=4,
        benchmark_sequence_length=32,
        benchmark_data_samples=50,
        eval_timeout=120,
        docker={"num_gpus": 2},
        mfu={"cpu_peak_tflops": 0.05},
    )
    return benchmark.model_copy(update={"benchmark_model_config": tiny_config(family)})


def tiny_config(family):
    return _shrunk(AutoConfig.for_model(family, **_INVALID_BY_DEFAULT.get(family, {})))


def _shrunk(config):
    values = vars(config)
    depth = next((values[key] for key in _DEPTHS if values.get(key)), None)
    lists = {k: v for k, v in values.items() if isinstance(v, list) and len(v) == depth != 0}
    layers = LAYERS if any(len(set(map(str, v))) > 1 for v in lists.values()) else 2
    tiny = {"model_type": config.model_type} if config.model_type else {}
    for key, value in values.items():
        if isinstance(value, PreTrainedConfig):
            tiny[key] = _shrunk(value)
        elif key in lists:
            tiny[key] = _of_each_kind(value, layers)
        elif type(value) is int and key in _DEPTHS:
            tiny[key] = layers
        elif type(value) is int and key in _SIZES and value > 0:
            tiny[key] = min(value, _SIZES[key]) if _SIZES[key] <= HEADS else _SIZES[key]
        elif (key == "pad_token_id" and value) or (key.endswith("per_layer_input") and value == 0):
            tiny[key] = 0
        elif key == "is_decoder":
            tiny[key] = True
    if "head_dim" in tiny and values["head_dim"] == values.get("qk_rope_head_dim"):
        tiny["head_dim"] = tiny["qk_rope_head_dim"]
    return tiny | _SPECIAL.get(config.model_type, {})


def _of_each_kind(entries, layers):
    """The first layers' entries, of which the last makes way for a kind that they lack."""
    first = entries[: layers - 1]
    return [*first, next((entry for entry in entries if entry not in first), entries[layers - 1])]
