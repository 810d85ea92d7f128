"""The parameters that vLLM loads a checkpoint into, and what dense and expert layers both do with them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from vllm.config import get_current_vllm_config

from .. import _core
from .._checkpoints import check_block_scales, global_scales
from .._layer import Layer
from .._quantization import Scheme
from .._tensors import Fp4Tensor


@dataclass(frozen=True)
class TensorNames:
    codes: str
    weight_global: str
    input_global: str
    inverted: bool = False
    """Whether the global scales divide."""
    scales: str = "weight_scale"


MODELOPT = TensorNames("weight", "weight_scale_2", "input_scale")
QUARK = TensorNames("weight", "weight_scale_2", "input_scale_2")
COMPRESSED_TENSORS = TensorNames("weight_packed", "weight_global_scale", "input_global_scale", inverted=True)


def keeping_bits(loader: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM's loaders copy by value, which would turn an E8M0 scale of 0.25 into the byte 0."""

    @functools.wraps(loader)
    def load(param: nn.Parameter, loaded_weight: torch.Tensor, *arguments: object, **options: object) -> Any:  # noqa: ANN401
        if param.dtype == torch.uint8 and loaded_weight.is_floating_point():
            if loaded_weight.dtype not in (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2):
                loaded_weight = _powers_of_two(loaded_weight)
            loaded_weight = loaded_weight.view(torch.uint8)
        return loader(param, loaded_weight, *arguments, **options)

    return load


def _powers_of_two(scales: torch.Tensor) -> torch.Tensor:
    encoded = scales.to(torch.float8_e8m0fnu)
    if not torch.equal(encoded.float(), scales.float()):
        raise ValueError(f"the checkpoint has a tensor of {scales.dtype} where its config promises FP4 codes or scales")
    return encoded


class Fp4Method:
    """A layer's parameters go by `stem` and one of `names`. After loading, one of fp4jit's modules replaces them."""

    def __init__(self, name: str, scheme: Scheme, names: TensorNames) -> None:
        assert scheme.op is not None
        self.name, self.op, self.rule, self.names = name, scheme.op, scheme.rule, names
        self.may_be_uncalibrated = scheme.may_be_uncalibrated
        self.format = _core.format_of(self.op)
        self.block = _core.block_size(self.format)
        # Every exporter has this name for the scale of FP8 activations, and none inverts it.
        if self.format == "mxfp4":
            self.names = replace(names, input_global="input_scale", inverted=False)
        self.took_fp8 = False
        self.scales_dtype = torch.uint8 if self.format == "mxfp4" else torch.float8_e4m3fn
        config = get_current_vllm_config()
        self.dtype: torch.dtype = config.model_config.dtype
        self.max_tokens: int = config.scheduler_config.max_num_batched_tokens
        self.has_dummy_weights = config.load_config.load_format == "dummy"

    def global_names(self) -> tuple[str, ...]:
        """A weight-only checkpoint may have input scales too, which stay unused."""
        if self.format == "nvfp4":
            return self.names.weight_global, self.names.input_global
        return (self.names.input_global,) if self.rule == "static" else ()

    def rule_as_loaded(self, layer: nn.Module, stems: tuple[str, ...] = ("",)) -> str | None:
        if not self.may_be_uncalibrated or self.has_dummy_weights:
            return self.rule
        return self.rule if any(getattr(layer, stem + self.names.input_global).any() for stem in stems) else "token"

    def read_weight(self, layer: nn.Module, stem: str = "") -> Fp4Tensor:
        if hasattr(layer, "fp4jit"):
            raise RuntimeError(f"{self.name} was repacked by fp4jit and cannot reload its weights; restart vLLM")
        codes, scales = (getattr(layer, stem + name).data for name in (self.names.codes, self.names.scales))
        if self.has_dummy_weights:
            codes.random_(256)
            # 2^-7 in either format.
            scales.view(torch.uint8).fill_(120 if self.format == "mxfp4" else 4)
        check_block_scales(self.name, scales, self.format)
        return Fp4Tensor(codes, scales, format=self.format)

    def read_globals(self, layer: nn.Module, name: str, used: slice | list[int] = slice(None)) -> torch.Tensor:
        stored = getattr(layer, name).data[used]
        if self.has_dummy_weights:
            return torch.ones_like(stored)
        return global_scales(f"{self.name}.{name}", stored, inverted=self.names.inverted).reshape(stored.shape)

    def hand_over(self, layer: nn.Module, module: Layer, stems: tuple[str, ...] = ("",)) -> None:
        for stem in stems:
            for name in (self.names.scales, *self.global_names()):
                delattr(layer, stem + name)
            # vLLM asks a layer's weight for its dtype and device.
            nothing = getattr(layer, stem + self.names.codes).data.new_empty(0)
            setattr(layer, stem + self.names.codes, nn.Parameter(nothing, requires_grad=False))
        self.took_fp8 = layer.quant_config.fp4jit_preferences.apply(module)
        layer.fp4jit = module
