"""FP8 layers beside FP4 ones, as in DeepSeek-V4 and ModelOpt's mixed checkpoints. Their weights are widened."""

import torch
from torch import nn

from .._checkpoints import LayerTensors
from .files import Tensors


def widen_into(module: nn.Module, tensors: Tensors, name: str, device: torch.device) -> None:
    layer = LayerTensors(tensors, name)
    part = layer.first("weight_scale", "weight_scale_inv", "scale")
    if part is None:
        raise ValueError(f"{name} has FP8 weights without a scale; expected weight_scale, weight_scale_inv or scale")
    values, scales, bias = layer.take("weight").to(device), layer.take(part).to(device), layer.take_if_present("bias")
    layer.take_if_present("input_scale")
    layer.refuse_the_rest()
    like = module.weight
    assert isinstance(like, torch.Tensor)
    if values.shape != like.shape or values.ndim != 2 or scales.ndim > 2:
        raise ValueError(f"{name} has shape {list(values.shape)}; expected {list(like.shape)}, by the config")
    if bias is None and getattr(module, "bias", None) is not None:
        raise ValueError(f"{name}.bias is missing; expected it, since the model's layer has one")

    is_exponent = str(scales.dtype) in ("torch.uint8", "torch.float8_e8m0fnu")
    grid = torch.exp2(scales.view(torch.uint8).float() - 127) if is_exponent else scales.float()
    grid = grid.reshape(-1, 1) if grid.ndim < 2 else grid
    for axis, size in enumerate(values.shape):
        block = _block_size(layer.key(part), size, grid.shape[axis])
        grid = grid.repeat_interleave(block, axis).narrow(axis, 0, size)
    weight = values.float().mul_(grid).to(like.dtype)
    if not weight.isfinite().all():
        raise ValueError(f"{name} has FP8 weights or scales that are NaN or too large for {like.dtype}")
    for attribute, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None:
            setattr(module, attribute, nn.Parameter(tensor.to(device, like.dtype), requires_grad=False))


def _block_size(name: str, size: int, blocks: int) -> int:
    """A last block may be short, so the size of the others is taken to be a power of two."""
    for block in (size, *(1 << power for power in range(16))):
        if -(-size // block) == blocks:
            return block
    raise ValueError(f"{name} has {blocks} scales along an axis of {size}; expected blocks of a power of two")
