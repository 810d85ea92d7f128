"""Tiny checkpoints with random FP4 weights. Their logits are those of transformers, in fp32, on the weights' values."""

import json
from dataclasses import dataclass

import numpy as np
import torch
import transformers
from reference import decode, random_fp4
from safetensors.torch import save_file

SIZES = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 128,
    "num_experts_per_tok": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MODELS = {
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 128, "norm_topk_prob": True},
    "gpt_oss": {"num_local_experts": 4, "head_dim": 64, "max_position_embeddings": 131072},
    "llama4_text": {"num_local_experts": 4, "num_experts_per_tok": 1, "intermediate_size_mlp": 128},
    # vLLM's attention on the CPU takes only the real models' latent sizes.
    "deepseek_v3": {
        "n_routed_experts": 4,
        "moe_intermediate_size": 128,
        "topk_method": "noaux_tc",
        "scoring_func": "sigmoid",
        "n_group": 1,
        "topk_group": 1,
        "first_k_dense_replace": 0,
        "num_key_value_heads": 4,
        "q_lora_rank": 64,
        "head_dim": 64,
        "qk_nope_head_dim": 32,
        "v_head_dim": 32,
    },
}


@dataclass(frozen=True)
class Convention:
    config: dict
    format: str
    codes: str = "weight"
    weight_global: str | None = None
    input_global: str | None = None
    experts_alone: bool = False

    def tensors(self, name, codes, scales, weight_global, input_global):
        codes, scales = torch.from_numpy(codes), torch.from_numpy(scales)
        if self.format == "nvfp4":
            scales = scales.view(torch.float8_e4m3fn)
        elif self is DEEPSEEK_V4:
            codes, scales = codes.view(torch.int8), scales.view(torch.float8_e8m0fnu)
        tensors = {self.codes: codes, "weight_scale": scales}
        for key, value in ((self.weight_global, weight_global), (self.input_global, input_global)):
            if key is not None:
                tensors[key] = torch.tensor([1 / value] if self.codes == "weight_packed" else value)
        return {f"{name}.{key}": tensor for key, tensor in tensors.items()}


def modelopt(algorithm, **more):
    config = {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head", "*.gate", "*.router"]} | more
    return Convention(config, "nvfp4", "weight", "weight_scale_2", None if "A16" in algorithm else "input_scale")


def compressed_tensors(format, *, quantises_inputs):
    strategy, block = ("group", 32) if format == "mxfp4" else ("tensor_group", 16)
    weights = {"num_bits": 4, "type": "float", "symmetric": True, "strategy": strategy, "group_size": block}
    weights["scale_dtype"] = "torch.uint8" if format == "mxfp4" else "torch.float8_e4m3fn"
    inputs = weights | {"dynamic": format == "mxfp4" or "local"} if quantises_inputs else None
    config = {
        "quant_method": "compressed-tensors",
        "format": f"{format}-pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights, "input_activations": inputs}},
        "ignore": ["lm_head", "re:.*gate$", "re:.*router$"],
    }
    names = ["weight_global_scale", "input_global_scale"][: 1 + quantises_inputs] if format == "nvfp4" else []
    return Convention(config, format, "weight_packed", *names)


GPT_OSS = Convention({"quant_method": "mxfp4"}, "mxfp4", experts_alone=True)
DEEPSEEK_V4 = Convention(
    {
        "quant_method": "deepseek_v4_fp8",
        "activation_scheme": "dynamic",
        "expert_dtype": "fp4",
        "ignored_layers": [f"model.layers.0.self_attn.{kind}_proj" for kind in "qkvo"] + ["model.layers.0.mlp.gate"],
    },
    "mxfp4",
    experts_alone=True,
)


@torch.no_grad()
def make(folder, model_type, convention, change=None, **sizes):
    """Every matrix has global scales of its own. `change` may edit the tensors before they are written."""
    torch.manual_seed(1)
    random = np.random.default_rng(1)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | MODELS[model_type] | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    tensors = {}
    for name, held in model.state_dict().items():
        if "experts.gate_up_proj" in name and held.ndim == 3:
            _fill_experts(tensors, name.removesuffix(".gate_up_proj"), model, convention, random)
        elif "experts.down_proj" in name and held.ndim == 3:
            continue
        elif "_proj" in name and name.endswith(".weight") and not convention.experts_alone:
            tensors |= convention.tensors(name.removesuffix(".weight"), *_fill(held, convention.format, random))
        else:
            tensors[name] = (held if "norm" in name else held.normal_(0, 0.1)).bfloat16()
            held.copy_(tensors[name])
    if change is not None:
        change(tensors)
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    described = {"architectures": [type(model).__name__], "dtype": "bfloat16", "quantization_config": convention.config}
    (folder / "config.json").write_text(json.dumps(config.to_dict() | described))
    prompt = torch.randint(3, 256, (1, 16))
    np.save(folder / "input_ids.npy", prompt.numpy())
    np.save(folder / "logits.npy", model.eval()(prompt).logits.numpy())
    return model


def _fill(matrix, format, random):
    """Gives `matrix` values that FP4 holds, and returns their codes and scales."""
    codes, scales = random_fp4(random, matrix.shape, format)
    scales = scales - 6 if format == "mxfp4" else scales
    values = decode(codes, scales, format)
    weight_global = 1.0 if format == "mxfp4" else float(np.float32(0.08 * random.uniform(0.5, 1.5) / values.std()))
    matrix.copy_(torch.from_numpy(values * weight_global))
    # Only the largest of several input scales is sure to keep a layer's inputs from saturating.
    return codes, scales, weight_global, float(np.float32(10 ** random.uniform(-4, -2)))


def _fill_experts(tensors, name, model, convention, random):
    module = model.get_submodule(name)
    first, second = module.gate_up_proj, module.down_proj
    if model.config.model_type in ("gpt_oss", "llama4_text"):
        first, second = first.mT, second.mT
    if convention is GPT_OSS:
        for kind, stack in (("gate_up_proj", first), ("down_proj", second)):
            codes, scales = map(torch.from_numpy, _fill(stack, "mxfp4", random)[:2])
            tensors |= {f"{name}.{kind}_blocks": codes.unflatten(-1, (-1, 16)), f"{name}.{kind}_scales": scales}
        return
    for kind, stack in zip(("gate_proj", "up_proj", "down_proj"), (*first.chunk(2, 1), second), strict=True):
        for expert, matrix in enumerate(stack):
            tensors |= convention.tensors(f"{name}.{expert}.{kind}", *_fill(matrix, convention.format, random))
