"""Runs one of vLLM's layers of routed experts as an fp4jit.torch.MoE. Routing, shared experts, the routed scaling
factor and the sum over ranks stay with vLLM.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import distributed, nn
from vllm.distributed import get_ep_group
from vllm.model_executor.layers.fused_moe import FusedMoEConfig, FusedMoEMethodBase, RoutedExperts
from vllm.model_executor.utils import set_weight_attrs

from .. import _core
from .._layer import takes_input_scale
from .._quantization import Scheme
from .._tensors import Experts
from ..torch import MoE
from .parameters import Fp4Method, TensorNames, keeping_bits

_STEMS = ("w13_", "w2_")


def is_gpt_oss(layer: RoutedExperts) -> bool:
    return type(layer).__name__ == "GptOssRoutedExperts"


def activation_of(moe: FusedMoEConfig) -> dict[str, Any] | None:
    """As options of `Experts`, or None where fp4jit has no such function."""
    name, limit = moe.activation.value, moe.swiglu_limit
    # vLLM's general form is g * sigmoid(alpha * g) * (u + beta).
    alpha, beta = (1.702, 1.0) if name == "swigluoai" else (1.0, 0.0)
    form = (
        alpha if moe.swiglu_alpha is None else moe.swiglu_alpha,
        beta if moe.swiglu_beta is None else moe.swiglu_beta,
    )
    function = {(1.0, 0.0): "silu", (1.702, 1.0): "gpt-oss"}.get(form)
    if name == "swigluoai" and function == "gpt-oss":
        return {"activation": function, "gate_layout": "interleaved", "limit": 7.0 if limit is None else limit}
    if (name, function) == ("silu", "silu") or (name == "swigluoai_uninterleave" and function is not None):
        return {"activation": function, "limit": limit}
    if name in ("gelu", "relu2_no_mul") and function == "silu" and limit is None:
        return {"activation": name.removesuffix("_no_mul")}
    return None


class Fp4jitMoEMethod(Fp4Method, FusedMoEMethodBase):
    def __init__(self, layer: RoutedExperts, name: str, scheme: Scheme, names: TensorNames) -> None:
        Fp4Method.__init__(self, name, scheme, names)
        FusedMoEMethodBase.__init__(self, layer.moe_config)
        # gpt-oss's loader cuts MXFP4 in whole blocks, and knows it by this.
        self.weight_dtype = self.format

    @property
    def topk_indices_dtype(self) -> torch.dtype:
        return torch.int32

    def get_fused_moe_quant_config(self, layer: RoutedExperts) -> None:
        return None

    def maybe_roundup_sizes(
        self, hidden_size: int, intermediate_size_per_partition: int, *rest: object
    ) -> tuple[int, int]:
        """Ranks get whole blocks, and the last ones zeros after theirs. Nothing else is padded."""
        padding = -intermediate_size_per_partition % self.block
        self.moe.tp_shard_with_padding |= padding > 0
        return hidden_size, intermediate_size_per_partition + padding

    def create_weights(
        self,
        layer: RoutedExperts,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        weight_loader: Callable[..., Any],
        **others: object,
    ) -> None:
        def add(name: str, shape: tuple[int, ...], dtype: torch.dtype, **attributes: str) -> None:
            parameter = nn.Parameter(torch.zeros(num_experts, *shape, dtype=dtype), requires_grad=False)
            set_weight_attrs(parameter, {"weight_loader": keeping_bits(weight_loader)} | attributes)
            layer.register_parameter(name, parameter)

        layer.num_experts = num_experts
        runs, width = self.moe.w13_num_shards, intermediate_size_per_partition
        for stem, rows, k, parts in (("w13_", runs * width, hidden_size, (runs,)), ("w2_", hidden_size, width, ())):
            add(stem + self.names.codes, (rows, k // 2), torch.uint8)
            add(stem + self.names.scales, (rows, k // self.block), self.scales_dtype, quant_method="block")
            for name in self.global_names():
                add(stem + name, parts, torch.float32, quant_method="tensor")
            if self.moe.has_bias:
                add(stem + "bias", (rows,), params_dtype)

    def process_weights_after_loading(self, layer: RoutedExperts) -> None:
        weights = [self.read_weight(layer, stem) for stem in _STEMS]
        options = activation_of(self.moe)
        assert options is not None
        if self.moe.has_bias:
            # The loaders have zeroed w2's on all but the first of the ranks that split an expert.
            options |= {stem + "bias": getattr(layer, stem + "bias").data for stem in _STEMS}
        if self.format == "nvfp4":
            first, second = (self.read_globals(layer, stem + self.names.weight_global) for stem in _STEMS)
            options |= {"w13_global": first if self.moe.is_act_and_mul else first.flatten(), "w2_global": second}
        rule = self.rule_as_loaded(layer, _STEMS)
        if takes_input_scale(self.op, rule):
            options["x_global"], options["mid_global"] = (self._largest_input_scale(layer, stem) for stem in _STEMS)
        module = MoE.from_experts(
            Experts(*weights, **options),
            op=self.op,
            rule=rule,
            expert_map=layer.expert_map,
            weight_on_input=layer.apply_router_weight_on_input,
            topk=self.moe.experts_per_token,
            dtype=self.dtype,
        )
        self.hand_over(layer, module, _STEMS)

    def _largest_input_scale(self, layer: RoutedExperts, stem: str) -> torch.Tensor:
        """Over all experts, so that the result does not depend on where they lie."""
        scales = self.read_globals(layer, stem + self.names.input_global)
        largest = scales.max().reshape(1).cpu()
        if self.moe.use_ep:
            distributed.all_reduce(largest, distributed.ReduceOp.MAX, group=get_ep_group().cpu_group)
        return largest.to(scales.device)

    def apply(
        self,
        layer: RoutedExperts,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        shared_experts: object,
        shared_experts_input: object,
    ) -> torch.Tensor:
        result: torch.Tensor = layer.fp4jit(x, topk_ids, topk_weights)
        return result


class Fp4jitModelOptLikeMoEMethod(Fp4jitMoEMethod):
    """vLLM keeps the gate's and the up rows' `input_scale` apart only for a class with ModelOpt in its name."""


class Fp4jitModelOptMoEMethod(Fp4jitModelOptLikeMoEMethod):
    def uses_weight_scale_2_pattern(self) -> bool:
        return True


def experts_method(layer: RoutedExperts, name: str, scheme: Scheme, names: TensorNames) -> Fp4jitMoEMethod:
    assert scheme.op is not None
    as_modelopt = _core.format_of(scheme.op) == "nvfp4" and names.weight_global == "weight_scale_2"
    if scheme.rule == "static":
        return Fp4jitModelOptLikeMoEMethod(layer, name, scheme, names)
    return (Fp4jitModelOptMoEMethod if as_modelopt else Fp4jitMoEMethod)(layer, name, scheme, names)
