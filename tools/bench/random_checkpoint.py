"""Sharded MXFP4 checkpoints with real models' sizes and random weights."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import fp4jit

SHARD_BYTES = 2 << 30
_WEIGHTS = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}
MODELS: dict[str, dict[str, Any]] = {
    "gpt-oss-20b": {
        "model_type": "gpt_oss",
        "num_hidden_layers": 24,
        "num_local_experts": 32,
        "quantization_config": {"quant_method": "mxfp4"},
    },
    "llama-3-8b": {
        "model_type": "llama",
        "num_hidden_layers": 32,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "config_groups": {"all": {"targets": ["Linear"], "weights": _WEIGHTS}},
            "ignore": ["lm_head"],
        },
    },
}


def config_of(model: str, **changes: object) -> Any:  # noqa: ANN401
    return transformers.AutoConfig.for_model(**MODELS[model] | changes, dtype="bfloat16")


def _tensors(config: Any, device: str) -> Iterator[tuple[str, torch.Tensor]]:  # noqa: ANN401
    with torch.device("meta"):
        shapes = transformers.AutoModelForCausalLM.from_config(config).state_dict()
    for name, like in shapes.items():
        is_experts = like.ndim == 3
        values = torch.randn(like.mT.shape if is_experts else like.shape, device=device, dtype=torch.bfloat16)
        if "norm" in name:
            yield name, values.fill_(1)
            continue
        # Embeddings outweigh what the layers add, so that tokens stay distinct and reach different experts.
        values *= 1 if "embed" in name else 0.005
        if is_experts:
            weight = fp4jit.quantize(values)
            yield from ((name + "_blocks", weight.codes.unflatten(-1, (-1, 16))), (name + "_scales", weight.scales))
        elif config.model_type == "llama" and name.endswith("proj.weight"):
            weight = fp4jit.quantize(values)
            yield from ((name + "_packed", weight.codes), (name + "_scale", weight.scales))
        else:
            yield name, values


def write_checkpoint(folder: Path, config: Any, device: str) -> int:  # noqa: ANN401
    """Returns the bytes of its tensors."""
    torch.manual_seed(0)
    config.save_pretrained(folder)
    files: dict[str, str] = {}
    shard: dict[str, torch.Tensor] = {}
    total = 0

    def flush() -> None:
        file = f"model-{len(set(files.values())):05}.safetensors"
        save_file(shard, folder / file, {"format": "pt"})
        files.update(dict.fromkeys(shard, file))
        shard.clear()

    for name, tensor in _tensors(config, device):
        if sum(each.nbytes for each in shard.values()) > SHARD_BYTES:
            flush()
        shard[name] = tensor.cpu()
        total += tensor.nbytes
    flush()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return total
