"""aiter's fused_moe, for MXFP4 weights. fp4jit.aiter is its public place."""

from enum import IntEnum

import torch

from . import _ops
from ._aiter_types import E8M0, FP4, as_bytes, check_output, refuse_given


class ActivationType(IntEnum):
    """Those of aiter's that fp4jit computes, with its numbers."""

    Silu = 0
    Gelu = 1
    Swiglu = 2


class QuantType(IntEnum):
    No = 0
    per_1x32 = 3


_ACTIVATIONS = {ActivationType.Silu: "silu", ActivationType.Gelu: "gelu", ActivationType.Swiglu: "gpt-oss"}
_GATE_LAYOUTS = {"separated": "halves", "interleave": "interleaved16"}
_SWIGLU_LIMIT = 7.0
# Below this, aiter leaves the activations of Swiglu in 16 bits.
_SWIGLU_FP4_TOKENS = 256


def interleave16(halves: torch.Tensor) -> torch.Tensor:
    """The rows of [E, 2I, ...], 16 of each half in turn."""
    return torch.unflatten(halves, 1, (2, -1, 16)).transpose(1, 2).flatten(1, 3)


def _value(option: object) -> object:
    """An enumerator may be aiter's own, one of these, or a bare value."""
    return option if isinstance(option, (int, str)) else getattr(option, "value", option)


def _weight_layout(weight: torch.Tensor) -> str:
    # The mark is lost when a tensor is moved or becomes a parameter, so its absence tells nothing.
    return "aiter" if getattr(weight, "is_shuffled", True) else "plain"


def _expert_map(mask: torch.Tensor) -> torch.Tensor:
    is_local = mask != 0
    return torch.where(is_local, is_local.cumsum(0, dtype=torch.int32) - 1, -1)


def _op_for(
    usual: torch.dtype, wide: torch.dtype, kind: object, first: torch.dtype | None, second: torch.dtype | None
) -> str:
    """The op of both products, given the caller's kind of quantisation and type of activations for each."""
    ops = {FP4: "mxfp4", torch.float8_e4m3fn: "mxfp4-w4a8", wide: "mxfp4-w4a16"}
    taken = usual if first is None else first
    if taken not in ops:
        raise TypeError(f"quant_dtype_a is {first}; expected None, {FP4}, {torch.float8_e4m3fn} or {wide}")
    if second not in (None, taken):
        raise TypeError(f"quant_dtype_a2 is {second}; expected None or {taken}, as in stage 1")
    if _value(kind) not in (None, QuantType.per_1x32) and (taken != wide or _value(kind) != QuantType.No):
        raise ValueError(f"quant_type_a is {kind!r}; expected None or QuantType.per_1x32")
    return ops[taken]


def fused_moe(
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_weight: torch.Tensor,
    topk_ids: torch.Tensor,
    expert_mask: torch.Tensor | None = None,
    activation: object = ActivationType.Silu,
    quant_type: object = QuantType.No,
    doweight_stage1: bool = False,
    w1_scale: torch.Tensor | None = None,
    w2_scale: torch.Tensor | None = None,
    a1_scale: torch.Tensor | None = None,
    a2_scale: torch.Tensor | None = None,
    block_size_M: int | None = None,
    num_local_tokens: torch.Tensor | None = None,
    moe_sorting_dispatch_policy: int = 0,
    dtype: torch.dtype | None = None,
    hidden_pad: int = 0,
    intermediate_pad: int = 0,
    bias1: torch.Tensor | None = None,
    bias2: torch.Tensor | None = None,
    splitk: int = 0,
    swiglu_limit: float | None = None,
    beta: float | None = None,
    linear_beta: float | None = None,
    gate_mode: object = "separated",
    shared_w1: torch.Tensor | None = None,
    shared_w2: torch.Tensor | None = None,
    shared_w1_scale: torch.Tensor | None = None,
    shared_w2_scale: torch.Tensor | None = None,
    shared_expert_id: int = -1,
    stage2_scatter: object = None,
    output: torch.Tensor | None = None,
    quant_type_a: object = None,
    quant_dtype_a: torch.dtype | None = None,
    quant_dtype_a2: torch.dtype | None = None,
    clamp_shared: bool = True,
    herd_topk: int = 0,
    herd_routed_scaling_factor: float = 1.0,
    deterministic: bool = False,
    w1_global_scale: torch.Tensor | None = None,
    w2_global_scale: torch.Tensor | None = None,
    mxfp8_copy_out: object = None,
) -> torch.Tensor:
    """The layer for shuffled MXFP4 weights and scales. The zeros that the two pads count are multiplied as the rest."""
    refuse_given("hidden_states are quantised inside the call", a1_scale=a1_scale, a2_scale=a2_scale)
    refuse_given("tuning chooses the kernels", block_size_M=block_size_M or None)
    refuse_given(
        "tuning chooses the kernels", 0, splitk=splitk, moe_sorting_dispatch_policy=moe_sorting_dispatch_policy
    )
    refuse_given("it is for the activation Situv2", beta=beta, linear_beta=linear_beta)
    refuse_given("the result is not sent to other ranks", stage2_scatter=stage2_scatter)
    shared = "a shared expert must be one of w1 and w2, with a slot of its own"
    refuse_given(shared, shared_w1=shared_w1, shared_w2=shared_w2)
    refuse_given(shared, shared_w1_scale=shared_w1_scale, shared_w2_scale=shared_w2_scale)
    refuse_given(shared, -1, shared_expert_id=shared_expert_id)
    refuse_given(shared, True, clamp_shared=clamp_shared)
    refuse_given("the caller does the routing", 0, herd_topk=herd_topk)
    refuse_given("the caller does the routing", 1.0, herd_routed_scaling_factor=herd_routed_scaling_factor)
    refuse_given("a token's bits may depend on the size of its batch", False, deterministic=deterministic)
    refuse_given("fp4jit.moe is the call for NVFP4", w1_global_scale=w1_global_scale, w2_global_scale=w2_global_scale)
    refuse_given("the result is not quantised", mxfp8_copy_out=mxfp8_copy_out)
    if _value(quant_type) != QuantType.per_1x32:
        raise ValueError(f"quant_type is {quant_type!r}; expected QuantType.per_1x32")
    name = next((name for kind, name in _ACTIVATIONS.items() if kind == _value(activation)), None)
    if name is None:
        raise ValueError(f"activation is {activation!r}; expected ActivationType.Silu, Gelu or Swiglu")
    gate_layout = next((layout for mode, layout in _GATE_LAYOUTS.items() if mode == _value(gate_mode)), None)
    if gate_layout is None:
        raise ValueError(f"gate_mode is {gate_mode!r}; expected 'separated' or 'interleave'")
    if dtype not in (None, hidden_states.dtype):
        raise TypeError(f"dtype is {dtype}; expected None or {hidden_states.dtype}, that of hidden_states")
    if w1_scale is None or w2_scale is None:
        raise ValueError(f"{'w1_scale' if w1_scale is None else 'w2_scale'} is None; expected the shuffled scales")

    if output is not None:
        check_output(output, "output", hidden_states.shape, hidden_states.device)
        if output.dtype != hidden_states.dtype:
            raise TypeError(f"output has dtype {output.dtype}; expected {hidden_states.dtype}, that of hidden_states")
    tokens = topk_ids.shape[0]
    quantises = gate_layout == "halves" and (name != "gpt-oss" or tokens >= _SWIGLU_FP4_TOKENS)
    wide = hidden_states.dtype
    op = _op_for(FP4 if quantises else wide, wide, quant_type_a, quant_dtype_a, quant_dtype_a2)

    if num_local_tokens is not None:
        counts = torch.arange(tokens, device=topk_ids.device)[:, None] < num_local_tokens.reshape(1)
        topk_ids = torch.where(counts, topk_ids, -1)
    if bias1 is not None and gate_layout == "interleaved16":
        # It stays in halves, whatever the order of the rows is.
        bias1 = interleave16(bias1)
    result: torch.Tensor = _ops.moe(
        hidden_states,
        topk_ids,
        topk_weight,
        as_bytes(w1, "w1", FP4),
        as_bytes(w1_scale, "w1_scale", E8M0),
        as_bytes(w2, "w2", FP4),
        as_bytes(w2_scale, "w2_scale", E8M0),
        op=op,
        w13_layout=_weight_layout(w1),
        w13_scale_layout="aiter-stacked",
        w2_layout=_weight_layout(w2),
        w2_scale_layout="aiter-stacked",
        activation=name,
        gate_layout=gate_layout,
        limit=swiglu_limit or (_SWIGLU_LIMIT if name == "gpt-oss" else None),
        w13_bias=bias1,
        w2_bias=bias2,
        rule=None if op == "mxfp4-w4a16" else "rceil",
        expert_map=None if expert_mask is None else _expert_map(expert_mask),
        weight_on_input=doweight_stage1,
    )
    return result if output is None else output.copy_(result)
