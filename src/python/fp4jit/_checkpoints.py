"""One layer's tensors in the conventions of FP4 checkpoints."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from ._tensors import Fp4Tensor


@dataclass(frozen=True)
class Layer:
    weight: Fp4Tensor
    bias: torch.Tensor | None
    op: str
    input_scale: float | None = None


def _scalar(tensors: Mapping[str, torch.Tensor], name: str, *, inverted: bool = False) -> float | None:
    if name not in tensors:
        return None
    # Engines keep one copy for each of the projections that they fuse.
    values = set(tensors[name].flatten().tolist())
    if len(values) != 1 or not all(0 < value < math.inf for value in values):
        raise ValueError(f"{name} holds {sorted(values)[:4]}; expected one positive number for the whole layer")
    return float(1 / values.pop() if inverted else values.pop())


def _gpt_oss(tensors: Mapping[str, torch.Tensor], name: str, stem: str, expert: int | None) -> Layer:
    blocks, scales = tensors[stem + "blocks"], tensors[stem + "scales"]
    bias = tensors.get(name.removesuffix("_weight") + "_bias")
    if blocks.ndim != 4:
        raise ValueError(f"{stem}blocks has shape {list(blocks.shape)}; expected [experts, N, K/32, 16]")
    if expert is None or not 0 <= expert < len(blocks):
        raise ValueError(f"expert is {expert}; expected 0 to {len(blocks) - 1}, the experts in {stem}blocks")
    weight = Fp4Tensor(blocks[expert].flatten(1), scales[expert])
    return Layer(weight, None if bias is None else bias[expert], "mxfp4-w4a16")


def read_layer(tensors: Mapping[str, torch.Tensor], name: str, expert: int | None) -> Layer:
    name = name.removesuffix(".")
    stem = name + "." if name else ""
    for gpt_oss_stem in (stem, name + "_"):
        if gpt_oss_stem + "blocks" in tensors and gpt_oss_stem + "scales" in tensors:
            return _gpt_oss(tensors, name, gpt_oss_stem, expert)

    is_compressed = stem + "weight_packed" in tensors
    codes = tensors.get(stem + ("weight_packed" if is_compressed else "weight"))
    scales, bias = tensors.get(stem + "weight_scale"), tensors.get(stem + "bias")
    if codes is None or scales is None:
        found = [key for key in tensors if key.startswith(name)][:6]
        raise ValueError(
            f"name is {name!r}, under which the tensors are {found}; expected weight or weight_packed with "
            "weight_scale, or blocks with scales. For a layer that is not quantised, use Linear.from_linear"
        )
    if expert is not None:
        raise ValueError(f"expert is {expert}; expected None, since {name} holds one matrix")
    if codes.ndim != 2:
        raise ValueError(f"the weight of {name} has shape {list(codes.shape)}; expected [N, K/2]")

    # compressed-tensors stores the reciprocals of ModelOpt's global scales.
    names = ("weight_global_scale", "input_global_scale") if is_compressed else ("weight_scale_2", "input_scale")
    global_scale = _scalar(tensors, stem + names[0], inverted=is_compressed)
    if global_scale is None:
        if scales.shape[-1] * 8 == codes.shape[-1]:
            raise ValueError(f"{stem}{names[0]} is missing; expected it beside NVFP4's scales")
        return Layer(Fp4Tensor(codes, scales), bias, "mxfp4")
    input_scale = _scalar(tensors, stem + names[1], inverted=is_compressed)
    weight = Fp4Tensor(codes, scales, format="nvfp4", global_scale=global_scale)
    return Layer(weight, bias, "nvfp4-w4a16" if input_scale is None else "nvfp4", input_scale)
