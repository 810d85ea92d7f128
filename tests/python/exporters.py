"""Small checkpoints in each exporter's convention, beside the same weights in fp32 for transformers alone."""

import json
import re

import numpy as np
import pytest
from moe_reference import small_fp4
from quantization_configs import ct_config, ct_operand, modelopt_config, quark_config
from reference import decode
from torch_support import torch

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

SIZES = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "head_dim": 32}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES |= {"initializer_range": 0.1}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MODELS = {
    "llama": {"attention_bias": True},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    "mixtral": EXPERTS,
    "gpt_oss": EXPERTS,
    "llama4_text": {"num_local_experts": 4, "intermediate_size_mlp": 128, "attn_temperature_tuning": False},
    "nemotron_h": {
        "layers_block_type": ["moe"],
        "use_cache": False,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "moe_shared_expert_intermediate_size": 128,
    },
    "deepseek_v4": {
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "num_key_value_heads": 1,
        "q_lora_rank": 64,
        "o_lora_rank": 32,
        "o_groups": 2,
        "layer_types": ["sliding_attention"],
        "mlp_layer_types": ["moe"],
        "swiglu_limit": 1.5,
    },
}

# All keep activations in 16 bits, so that transformers on the decoded weights is their reference.
CONVENTIONS = {
    "compressed-tensors": ("nvfp4", ct_config(ct_operand("nvfp4"))),
    "modelopt": ("nvfp4", modelopt_config("W4A16_NVFP4")),
    "quark": ("mxfp4", quark_config()),
    "gpt-oss": ("mxfp4", {"quant_method": "mxfp4"}),
    "deepseek-v4": ("mxfp4", {"quant_method": "fp8", "expert_dtype": "fp4"}),
}


def small_model(kind, dtype=torch.bfloat16, **changes):
    config = transformers.AutoConfig.for_model(kind, **SIZES | MODELS[kind] | changes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def random_matrix(random, convention, name, shape):
    """The tensors under `name`, and the values that they stand for."""
    format = CONVENTIONS[convention][0]
    codes, scales = small_fp4(random, tuple(shape), format)
    factor = float(np.float32(random.uniform(0.3, 1.5))) if format == "nvfp4" else 1.0
    values = torch.from_numpy(decode(codes, scales, format) * factor).float()
    codes, scales = torch.from_numpy(codes), torch.from_numpy(scales)
    e4m3, global_scale = scales.view(torch.float8_e4m3fn), torch.tensor(factor)
    tensors = {
        "compressed-tensors": {
            ".weight_packed": codes,
            ".weight_scale": e4m3,
            ".weight_global_scale": 1 / global_scale,
        },
        "modelopt": {".weight": codes, ".weight_scale": e4m3, ".weight_scale_2": global_scale},
        "quark": {".weight": codes, ".weight_scale": scales},
        "gpt-oss": {"_blocks": codes.unflatten(-1, (-1, 16)), "_scales": scales},
        "deepseek-v4": {".weight": codes.view(torch.int8), ".scale": scales.view(torch.float8_e8m0fnu)},
    }[convention]
    return {name + part: tensor for part, tensor in tensors.items()}, values


def random_fp8(random, name, shape):
    values = torch.from_numpy(random.standard_normal(tuple(shape))).to(torch.float8_e4m3fn)
    exponents = torch.from_numpy(random.integers(121, 125, [-(-size // 64) for size in shape], np.uint8))
    grid = (2.0 ** (exponents.float() - 127)).repeat_interleave(64, 0).repeat_interleave(64, 1)
    tensors = {name + ".weight": values, name + ".scale": exponents.view(torch.float8_e8m0fnu)}
    return tensors, values.float() * grid[: shape[0], : shape[1]]


class Export:
    """`tensors` and `config` may be changed before `save`."""

    def __init__(self, random, folder, kind, convention, **changes):
        self.folder, self.wide_folder = folder / "fp4", folder / "fp32"
        model = small_model(kind, **changes)
        for name, tensor in model.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.normal_(tensor, std=0.3)
        model.save_pretrained(self.wide_folder)
        self.config = json.loads((self.wide_folder / "config.json").read_text())
        self.config["quantization_config"] = CONVENTIONS[convention][1]
        self.tensors, wide = {}, safetensors.load_file(self.wide_folder / "model.safetensors")
        for key, tensor in list(wide.items()):
            tensors, values = self._export(random, convention, key, tensor)
            self.tensors |= tensors
            wide[key] = values.float().contiguous()
        safetensors.save_file(wide, self.wide_folder / "model.safetensors", {"format": "pt"})

    @staticmethod
    def _export(random, convention, key, tensor):
        name = key.removesuffix(".weight")
        if tensor.ndim == 3 and convention == "gpt-oss":
            tensors, values = random_matrix(random, convention, name, tensor.mT.shape)
            return tensors, values.mT
        if tensor.ndim == 3:
            # Llama-4's experts are exported one by one.
            owner, _, part = name.rpartition(".")
            parts = ["down_proj"] if part == "down_proj" else ["gate_proj", "up_proj"]
            shape = (tensor.shape[2] // len(parts), tensor.shape[1])
            names = [f"{owner}.{expert}.{part}" for expert in range(len(tensor)) for part in parts]
            made = [random_matrix(random, convention, name, shape) for name in names]
            values = torch.cat([values for _, values in made]).view(tensor.mT.shape).mT
            return {key: each for tensors, _ in made for key, each in tensors.items()}, values
        if convention == "gpt-oss" or tensor.ndim != 2 or not re.search(r"(_proj|\.w[123qko]\w*)\.weight$", key):
            return {key: tensor}, tensor
        if convention == "deepseek-v4" and ".experts." not in key:
            return random_fp8(random, name, tensor.shape)
        return random_matrix(random, convention, name, tensor.shape)

    def save(self):
        """In three files, which part the tensors of a layer."""
        self.folder.mkdir(exist_ok=True)
        (self.folder / "config.json").write_text(json.dumps(self.config))
        files = {key: f"model-{index % 3}.safetensors" for index, key in enumerate(sorted(self.tensors))}
        for file in set(files.values()):
            shard = {key: self.tensors[key].clone() for key in files if files[key] == file}
            safetensors.save_file(shard, self.folder / file, {"format": "pt"})
        (self.folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
        return self.folder

    def reference(self, device):
        options = {"dtype": torch.float32, "experts_implementation": "eager"}
        return transformers.AutoModelForCausalLM.from_pretrained(self.wide_folder, **options).to(device)


def distance(got, want):
    return float((got.float().cpu() - want.float().cpu()).norm() / want.float().norm())


def some_tokens(device, length=8):
    return torch.randint(3, SIZES["vocab_size"], (1, length), generator=torch.Generator().manual_seed(1)).to(device)
