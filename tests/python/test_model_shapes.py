"""`fp4jit explain --model --engine transformers` against the modules that transformers builds."""

import json
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# No two sizes agree by chance.
DENSE = {"hidden_size": 512, "intermediate_size": 1792, "num_attention_heads": 8, "num_key_value_heads": 2}
DENSE |= {"num_hidden_layers": 4, "vocab_size": 1000, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ROUTED = {"num_experts_per_tok": 3, "moe_intermediate_size": 384}
QWEN = ROUTED | {"num_experts": 12, "shared_expert_intermediate_size": 640}
LATENT = {"q_lora_rank": 160, "kv_lora_rank": 96, "qk_nope_head_dim": 48, "qk_rope_head_dim": 16, "v_head_dim": 80}
LATENT |= {"num_key_value_heads": 8}
DEEPSEEK = ROUTED | {"n_routed_experts": 12, "n_shared_experts": 2, "n_group": 1, "topk_group": 1}
DELTA_NET = {"head_dim": 128, "linear_num_key_heads": 4, "linear_num_value_heads": 12}
DELTA_NET |= {"linear_key_head_dim": 64, "linear_value_head_dim": 32}
MAMBA = {"mamba_num_heads": 24, "mamba_head_dim": 32, "n_groups": 4, "ssm_state_size": 16, "head_dim": 128}
MAMBA |= DEEPSEEK | {"n_shared_experts": 1, "moe_shared_expert_intermediate_size": 640}
LOCAL = {"num_local_experts": 12, "num_experts_per_tok": 3}
LLAMA4 = {"num_local_experts": 12, "num_experts_per_tok": 1, "intermediate_size_mlp": 2304}

LIKE_LLAMA = """llama mistral ministral3 qwen2 qwen3 gemma gemma2 gemma3_text granite olmo olmo2 olmo3 exaone4 stablelm
    cohere cohere2 smollm3 seed_oss phi3 glm glm4 apertus arcee nemotron starcoder2 phi"""
MODELS = [(name, {}) for name in LIKE_LLAMA.split()] + [
    ("gpt_neox", {"num_key_value_heads": 8}),
    ("persimmon", {"num_key_value_heads": 8}),
    ("mixtral", LOCAL),
    ("minimax_m2", LOCAL),
    ("gpt_oss", LOCAL),
    ("olmoe", {"num_experts": 12, "num_experts_per_tok": 3}),
    ("llama4_text", LLAMA4),
    ("llama4_text", LLAMA4 | {"interleave_moe_layer_step": 2}),
    ("qwen2_moe", QWEN | {"decoder_sparse_step": 2}),
    ("qwen3_moe", ROUTED | {"num_experts": 12}),
    ("qwen3_moe", ROUTED | {"num_experts": 12, "mlp_only_layers": [1]}),
    ("qwen3_next", QWEN | DELTA_NET),
    ("qwen3_5_text", DELTA_NET),
    ("qwen3_5_moe_text", QWEN | DELTA_NET),
    ("deepseek_v2", DEEPSEEK | LATENT | {"q_lora_rank": None}),
    ("deepseek_v3", DEEPSEEK | LATENT),
    ("glm4_moe", DEEPSEEK),
    ("glm4_moe_lite", DEEPSEEK | LATENT),
    ("nemotron_h", MAMBA | {"hybrid_override_pattern": "M-M*"}),
    ("nemotron_h", MAMBA | {"hybrid_override_pattern": "MEM*", "moe_latent_size": 256}),
]


def explained(folder, config):
    """(N, K) of each product, and (H, I, experts, topk) of each layer of experts."""
    (folder / "config.json").write_text(json.dumps(config))
    flags = ["--arch=gfx950", "--json", "--m=1", "--engine=transformers", f"--model={folder}"]
    found = json.loads(subprocess.check_output([sys.executable, "-m", "fp4jit", "explain", *flags]))
    return {tuple(entry[field] for field in ("n", "k", "experts", "topk") if field in entry) for entry in found}


def built(config):
    """The same by the name of each module. Routers that are no plain nn.Linear are never FP4."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    sizes = {}
    for name, module in model.named_modules():
        if type(module) is torch.nn.Linear and not (name == "lm_head" and config.tie_word_embeddings):
            sizes[name] = tuple(module.weight.shape)
        elif name.endswith(".experts"):
            experts, *matrix = module.down_proj.shape
            transposed = config.model_type in ("gpt_oss", "llama4_text")
            sizes[name] = (*(matrix[::-1] if transposed else matrix), experts, config.num_experts_per_tok)
    return sizes


@pytest.mark.parametrize(("model_type", "sizes"), MODELS, ids=[name for name, _ in MODELS])
def test_shapes_and_names_are_those_of_the_modules(tmp_path, model_type, sizes):
    written = DENSE | sizes | {"model_type": model_type}
    config = transformers.AutoConfig.for_model(**written)
    modules = built(config)

    def ignoring(names):
        return {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": names}}

    # As published, with defaults left out, and as save_pretrained writes it.
    assert explained(tmp_path, written | ignoring([])) == set(modules.values())
    assert explained(tmp_path, config.to_dict() | ignoring([])) == set(modules.values())

    # Any name that the command gets wrong escapes this list. Mixtral's files have an older name for their experts.
    kept = next(name for name in modules if name.endswith(("o_proj", "dense")))
    others = [name for name in modules if name != kept] + ["block_sparse_moe"]
    assert explained(tmp_path, written | ignoring(others)) == {modules[kept]}
