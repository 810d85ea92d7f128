"""One matrix's tensors in the conventions of FP4 checkpoints. Each is applied, known to be unused, or refused."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from . import _core
from ._layer import takes_input_scale
from ._quantization import Quantization, Scheme
from ._tensors import Fp4Tensor

# Scales of the KV cache, which exporters put under the projections that feed it, and records of calibration.
UNUSED_TENSORS = frozenset(
    ("k_scale", "v_scale", "q_scale", "k_bias", "v_bias", "output_scale", "weight_shape")
    + ("input_quantizer._amax", "weight_quantizer._amax")
)
_ZERO_POINTS = ("weight_zero_point", "input_zero_point", "output_zero_point")
_CODE_TYPES = ("torch.uint8", "torch.int8", "torch.float4_e2m1fn_x2")
_SCALE_TYPES = {"mxfp4": ("torch.uint8", "torch.float8_e8m0fnu"), "nvfp4": ("torch.uint8", "torch.float8_e4m3fn")}
_LARGEST_SCALE_BYTE = {"mxfp4": 0xFE, "nvfp4": 0x7E}


@dataclass(frozen=True)
class Matrix:
    weight: Fp4Tensor
    """Plain. gpt-oss's holds every expert, and so does its bias."""
    bias: torch.Tensor | None
    op: str
    rule: str | None = None
    input_scale: float | None = None
    input_factors: torch.Tensor | None = None
    """AWQ's, one for each input."""


class LayerTensors:
    """The tensors under one name, by the rest of theirs. What is not taken is refused in the end."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], name: str) -> None:
        self.name, self._tensors = name, tensors
        self._stem = name + "." if name else ""
        stems = (self._stem, name + "_") if name + "_blocks" in tensors else (self._stem,)
        self._keys = {key.removeprefix(stem): key for stem in stems for key in tensors if key.startswith(stem)}
        # OpenAI's own files have mlp1_bias beside mlp1_weight.blocks.
        if "blocks" in self._keys and (bias := name.removesuffix("_weight") + "_bias") in tensors:
            self._keys["bias"] = bias
        self._left = dict(self._keys)

    def key(self, part: str) -> str:
        return self._keys.get(part, self._stem + part)

    def first(self, *parts: str) -> str | None:
        return next((part for part in parts if part in self._keys), None)

    def take(self, part: str) -> torch.Tensor:
        return self._tensors[self._left.pop(part)]

    def take_if_present(self, part: str) -> torch.Tensor | None:
        return self.take(part) if part in self._left else None

    def refuse_the_rest(self) -> None:
        for part, key in self._left.items():
            if part not in UNUSED_TENSORS and (part not in _ZERO_POINTS or self._tensors[key].float().any()):
                raise ValueError(
                    f"{key} is a tensor that fp4jit cannot apply, and the layer would be wrong without it; "
                    "expected a checkpoint that was exported without that feature"
                )


def check_block_scales(name: str, scales: torch.Tensor, format: str) -> None:
    largest, stored = _LARGEST_SCALE_BYTE[format], scales.view(torch.uint8)
    if not stored.is_meta and stored.numel() > 0 and int(stored.max()) > largest:
        raise ValueError(
            f"{name} holds {int((stored > largest).sum())} block scales that are NaN or negative, the first at "
            f"{(stored > largest).nonzero()[0].tolist()}; expected bytes up to {largest:#x}. Export the layer again"
        )


def global_scales(name: str, tensor: torch.Tensor, *, inverted: bool = False) -> torch.Tensor:
    """fp32 multipliers. compressed-tensors stores their reciprocals."""
    scales = (1 / tensor.double() if inverted else tensor).float()
    bad = ~((scales > 0) & scales.isfinite())
    if bad.any():
        raise ValueError(f"{name} holds {tensor[bad].tolist()[:4]}; expected positive numbers")
    return scales


def scheme_in(config: object, name: str) -> Scheme:
    quantization = Quantization(config)
    if not quantization.convention:
        raise ValueError("config has no quantization_config; expected that of the checkpoint")
    for note in quantization.notes:
        warnings.warn(note, stacklevel=3)
    return quantization.scheme(name.removesuffix("."))


def runnable(scheme: Scheme, name: str) -> Scheme:
    if scheme.other:
        raise ValueError(f"{name} has {scheme.other}, by its config; expected FP4 weights under one of fp4jit's ops")
    return scheme


def read_matrix(
    tensors: Mapping[str, torch.Tensor], name: str, scheme: Scheme | None = None, op: str | None = None
) -> Matrix:
    """The op is `op`, else that of the config's `scheme`, else what the tensors suggest."""
    layer = LayerTensors(tensors, name.removesuffix("."))
    scheme = scheme and runnable(scheme, name)
    codes_part = layer.first("blocks", "weight_packed", "weight")
    scales_part = layer.first("weight_scale", "scales", "scale", "weight_scale_inv")
    if codes_part is None or scales_part is None:
        found = [key for key in tensors if key.startswith(name)][:6]
        raise ValueError(
            f"name is {name!r}, under which the tensors are {found}; expected weight or weight_packed with "
            "weight_scale, or blocks with scales. For a layer that is not quantised, use Linear.from_linear"
        )
    if scheme is not None and not (op or scheme.op):
        raise ValueError(f"{name} has quantised tensors, but its config leaves it alone; expected its whole name")

    weight = _read_weight(layer, codes_part, scales_part)
    is_compressed = codes_part == "weight_packed"
    input_parts = ["input_global_scale"] if is_compressed else ["input_scale_2", "input_scale"]
    if is_compressed and weight.format == "mxfp4":
        input_parts.append("input_scale")
    input_part = layer.first(*input_parts)
    chosen = op or (scheme and scheme.op)
    is_quark = (codes_part, scales_part, weight.format) == ("weight", "weight_scale", "mxfp4")
    is_callers, op = bool(op), chosen or _suggested_op(weight.format, has_scale=bool(input_part), is_quark=is_quark)
    if _core.format_of(op) != weight.format:
        raise ValueError(f"{name} holds {weight.format} weights; expected {_core.format_of(op)} for the op {op}")

    rule, input_scale = _rule_for(op, scheme, has_scale=bool(input_part)), None
    if takes_input_scale(op, rule):
        purpose = "for the op nvfp4" if op == "nvfp4" else "for the rule static"
        part = input_part or input_parts[-1]
        input_scale = _one_scale(layer, part, purpose, inverted=part == "input_global_scale")
    elif input_part and not is_callers and not op.endswith("-w4a16"):
        raise ValueError(
            f"{layer.key(input_part)} asks for FP8 activations under a static scale, and the config for the op {op} "
            f"under the rule {rule}; expected them to agree"
        )
    elif input_part:
        layer.take(input_part)
    bias, input_factors = layer.take_if_present("bias"), layer.take_if_present("pre_quant_scale")
    layer.refuse_the_rest()
    if op == "mxfp4" and not chosen:
        warnings.warn(
            "Quark's tensors do not say whether activations are quantised, so this layer takes the op mxfp4. That "
            "is wrong for a weight-only checkpoint: pass config= or op=",
            stacklevel=3,
        )
    return Matrix(weight, bias, op, rule, input_scale, input_factors)


def _suggested_op(format: str, *, has_scale: bool, is_quark: bool) -> str:
    """A scale for the input of MXFP4 weights means FP8 activations."""
    if has_scale:
        return "nvfp4" if format == "nvfp4" else "mxfp4-w4a8"
    return "mxfp4" if is_quark else f"{format}-w4a16"


def _rule_for(op: str, scheme: Scheme | None, *, has_scale: bool) -> str | None:
    """A config's rule holds only for its own op."""
    if scheme is not None and scheme.op == op and not scheme.may_be_uncalibrated:
        return scheme.rule
    if op != "mxfp4-w4a8":
        return None
    return "static" if has_scale and (scheme is None or scheme.op == op) else "token"


def one_expert(matrix: Matrix, name: str, expert: int | None) -> Matrix:
    weight = matrix.weight
    if len(weight.shape) == 2:
        if expert is not None:
            raise ValueError(f"expert is {expert}; expected None, since {name} holds one matrix")
        return matrix
    if expert is None or not 0 <= expert < weight.shape[0]:
        raise ValueError(f"expert is {expert}; expected 0 to {weight.shape[0] - 1}, the experts in {name}")
    weight = replace(weight, codes=weight.codes[expert], scales=weight.scales[expert])
    return replace(matrix, weight=weight, bias=None if matrix.bias is None else matrix.bias[expert])


def _read_weight(layer: LayerTensors, codes_part: str, scales_part: str) -> Fp4Tensor:
    codes, scales = layer.take(codes_part), layer.take(scales_part)
    axes, shape = (4, "[experts, N, K/32, 16]") if codes_part == "blocks" else (2, "[N, K/2]")
    if codes.ndim != axes:
        raise ValueError(f"{layer.key(codes_part)} has shape {list(codes.shape)}; expected {shape}")
    codes = codes.flatten(2) if codes_part == "blocks" else codes
    format = "nvfp4" if scales.ndim > 0 and scales.shape[-1] * 8 == codes.shape[-1] else "mxfp4"
    if str(codes.dtype) not in _CODE_TYPES or str(scales.dtype) not in _SCALE_TYPES[format]:
        raise TypeError(
            f"{layer.name} is in another format: {layer.key(codes_part)} is {codes.dtype} {list(codes.shape)}, and "
            f"its scales {scales.dtype} {list(scales.shape)}; expected MXFP4 or NVFP4"
        )
    grid = [*codes.shape[:-1], 2 * codes.shape[-1] / _core.block_size(format)]
    if list(scales.shape) != grid:
        raise ValueError(
            f"{layer.key(scales_part)} has shape {list(scales.shape)}; expected a scale for every 32 or 16 values "
            f"of {list(codes.shape[:-1])} rows of {2 * codes.shape[-1]}"
        )
    check_block_scales(layer.key(scales_part), scales, format)
    global_scale = 1.0
    if format == "nvfp4":
        is_compressed = codes_part == "weight_packed"
        part = "weight_global_scale" if is_compressed else "weight_scale_2"
        global_scale = _one_scale(layer, part, "beside NVFP4's scales", inverted=is_compressed)
    return Fp4Tensor(codes.view(torch.uint8), scales.view(torch.uint8), format=format, global_scale=global_scale)


def _one_scale(layer: LayerTensors, part: str, purpose: str, *, inverted: bool) -> float:
    tensor = layer.take_if_present(part)
    if tensor is None:
        raise ValueError(f"{layer.key(part)} is missing; expected it {purpose}")
    # Engines keep one copy for each of the projections that they fuse.
    values = set(global_scales(layer.key(part), tensor, inverted=inverted).flatten().tolist())
    if len(values) != 1:
        raise ValueError(f"{layer.key(part)} holds {tensor.flatten().tolist()[:4]}; expected one number for the layer")
    return float(values.pop())
