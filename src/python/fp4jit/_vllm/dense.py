"""Runs one of vLLM's linear layers as an fp4jit.torch.Linear."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from vllm.model_executor.layers.linear import LinearMethodBase, register_weight_loader_v2_supported_method
from vllm.model_executor.parameter import ModelWeightParameter, PerTensorScaleParameter

from .._layer import takes_input_scale
from .._tensors import dequantize
from ..torch import Linear
from .parameters import Fp4Method, keeping_bits


class Fp4jitLinearMethod(Fp4Method, LinearMethodBase):
    is_being_read = False
    """vLLM learns a layer's weights, as MLA needs kv_b_proj's, by applying it to the identity matrix."""

    def create_weights(
        self,
        layer: nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        weight_loader: Callable[..., Any],
    ) -> None:
        rows, k = sum(output_partition_sizes), input_size_per_partition
        layer.logical_widths = output_partition_sizes
        layer.input_size_per_partition, layer.output_size_per_partition = k, rows
        loader = keeping_bits(weight_loader)
        for name, columns, dtype in (
            (self.names.codes, k // 2, torch.uint8),
            (self.names.scales, k // self.block, self.scales_dtype),
        ):
            data = torch.zeros(rows, columns, dtype=dtype)
            parameter = ModelWeightParameter(data=data, input_dim=1, output_dim=0, weight_loader=loader)
            layer.register_parameter(name, parameter)
        for name in self.global_names():
            # Zero is refused later, so a scale that the checkpoint lacks is named.
            data = torch.zeros(len(output_partition_sizes), dtype=torch.float32)
            layer.register_parameter(name, PerTensorScaleParameter(data=data, weight_loader=loader))

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        weight, input_scale, row_scales = self.read_weight(layer), None, None
        parts = [part for part, width in enumerate(layer.logical_widths) if width > 0]
        if self.format == "nvfp4":
            factors = self.read_globals(layer, self.names.weight_global, parts)
            if len(factors.unique()) == 1:
                weight = replace(weight, global_scale=factors[0].item())
            else:
                widths = torch.tensor([layer.logical_widths[part] for part in parts], device=factors.device)
                row_scales = factors.repeat_interleave(widths)
        rule = self.rule_as_loaded(layer)
        if takes_input_scale(self.op, rule):
            input_scale = self.read_globals(layer, self.names.input_global, parts).max().item()
        options: dict[str, Any] = {"input_scale": input_scale, "row_scales": row_scales, "dtype": self.dtype}
        self.hand_over(layer, Linear.from_weight(weight, op=self.op, rule=rule, **options))

    def apply(self, layer: nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        if self.is_being_read:
            # The op may quantise x, which would put the rounding of its ones into the weights.
            return nn.functional.linear(x, self._values(layer.fp4jit).to(x), bias)
        result: torch.Tensor = layer.fp4jit.product(x, bias)
        return result

    def _values(self, linear: Linear) -> torch.Tensor:
        """On the host, which needs no kernel."""
        weight = linear.fp4_weight
        values: torch.Tensor = dequantize(replace(weight, codes=weight.codes.cpu(), scales=weight.scales.cpu()))
        return values if linear.row_scales is None else values * linear.row_scales.cpu()[:, None]


register_weight_loader_v2_supported_method(Fp4jitLinearMethod)
