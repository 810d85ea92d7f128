"""The operators torch.ops.fp4jit.*, which torch.compile, torch.export and graph capture can hold.

Saved programs name them, so a schema changes only by gaining arguments with defaults at its end.
"""

import torch

from . import _core
from ._frameworks import Array
from ._products import choices_of
from ._tensors import Experts, Fp4Tensor, Fp8Tensor, empty_fp4, empty_fp8

# torch.library.custom_op would add several Python frames to every call.
_library = torch.library.Library("fp4jit", "DEF")
_library.define(
    "gemm(Tensor a, Tensor b, Tensor b_scales, str op='mxfp4', str b_layout='plain', str b_scale_layout='plain', "
    "Tensor? bias=None, float alpha=1.0, float? a_global_scale=None, str? rule=None, ScalarType? out_dtype=None, "
    "Tensor? a_scales=None, str a_scale_layout='plain', str? activation=None, str? gate_layout=None, "
    "float? limit=None, Tensor? alpha_tensor=None, Tensor? a_global_scale_tensor=None, "
    "bool alpha_is_whole=False, str? accumulate=None) -> Tensor"
)
_library.define(
    "moe(Tensor x, Tensor topk_ids, Tensor topk_weights, Tensor w13, Tensor w13_scales, Tensor w2, Tensor w2_scales, "
    "str op='mxfp4', str w13_layout='plain', str w13_scale_layout='plain', str w2_layout='plain', "
    "str w2_scale_layout='plain', str activation='silu', str gate_layout='halves', float? limit=None, "
    "Tensor? w13_bias=None, Tensor? w2_bias=None, Tensor? w13_global=None, Tensor? w2_global=None, "
    "Tensor? x_global=None, Tensor? mid_global=None, float w13_global_scale=1.0, float w2_global_scale=1.0, "
    "str? rule=None, Tensor? expert_map=None, bool weight_on_input=False, str? accumulate=None) -> Tensor"
)
_library.define(
    "quantize(Tensor x, str format='mxfp4', str? rule=None, float global_scale=1.0, str scale_layout='plain') "
    "-> (Tensor, Tensor)"
)
_library.define("quantize_fp8(Tensor x, str rule='token', Tensor? scale=None) -> (Tensor, Tensor)")
_library.define(
    "dequantize(Tensor codes, Tensor scales, str format='mxfp4', str layout='plain', str scale_layout='plain') "
    "-> Tensor"
)

_ALIGNMENT = 16


def addressable(x: torch.Tensor) -> torch.Tensor:
    """A compiler chooses the strides of an operator's input, so activations that kernels cannot address are copied."""
    x = x.contiguous()
    return x if x.data_ptr() % _ALIGNMENT == 0 else x.clone()


def _weights(codes: torch.Tensor, scales: torch.Tensor, format: str, layout: str, scale_layout: str) -> Fp4Tensor:
    """An Fp4Tensor, in half the time that a frozen class's constructor would add to every call."""
    weights = object.__new__(Fp4Tensor)
    vars(weights).update(codes=codes, scales=scales, format=format, layout=layout, scale_layout=scale_layout)
    return weights


def _gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    op: str = "mxfp4",
    b_layout: str = "plain",
    b_scale_layout: str = "plain",
    bias: torch.Tensor | None = None,
    alpha: float = 1.0,
    a_global_scale: float | None = None,
    rule: str | None = None,
    out_dtype: torch.dtype | None = None,
    a_scales: torch.Tensor | None = None,
    a_scale_layout: str = "plain",
    activation: str | None = None,
    gate_layout: str | None = None,
    limit: float | None = None,
    alpha_tensor: torch.Tensor | None = None,
    a_global_scale_tensor: torch.Tensor | None = None,
    alpha_is_whole: bool = False,
    accumulate: str | None = None,
) -> torch.Tensor:
    if alpha_tensor is not None and alpha != 1:
        raise ValueError(f"alpha is {alpha}; expected 1, since alpha_tensor takes its place")
    if a_global_scale_tensor is not None and a_global_scale is not None:
        raise ValueError(f"a_global_scale is {a_global_scale}; expected None, since its tensor takes its place")
    format = _core.format_of(op)
    weights = _weights(b, b_scales, format, b_layout, b_scale_layout)
    activations: object
    if a_scales is None:
        activations = addressable(a)
    elif op != "mxfp4-w4a8":
        activations = Fp4Tensor(a, a_scales, format=format, scale_layout=a_scale_layout)
    elif a_scale_layout == "plain":
        activations = Fp8Tensor(addressable(a), a_scales.contiguous(), rule=rule or "token")
    else:
        raise ValueError(f"a_scale_layout is {a_scale_layout}; expected plain for the scales of an FP8 a")
    choices = choices_of(op, out_dtype, rule, activation, gate_layout, accumulate)
    factor = alpha if alpha_tensor is None else alpha_tensor.contiguous()
    scale: object = a_global_scale if a_global_scale_tensor is None else a_global_scale_tensor
    if alpha_is_whole:
        scale = (scale,)
    result: torch.Tensor = _core.gemm(activations, weights, choices, None, bias, factor, scale, limit, None)
    return result


def _traced_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    op: str = "mxfp4",
    b_layout: str = "plain",
    b_scale_layout: str = "plain",
    bias: torch.Tensor | None = None,
    alpha: float = 1.0,
    a_global_scale: float | None = None,
    rule: str | None = None,
    out_dtype: torch.dtype | None = None,
    a_scales: torch.Tensor | None = None,
    a_scale_layout: str = "plain",
    activation: str | None = None,
    *rest: object,
) -> torch.Tensor:
    default = torch.float16 if a.dtype == torch.float16 else torch.bfloat16
    columns = b.shape[-2] if activation in (None, "none", "relu2") else b.shape[-2] // 2
    return a.new_empty((*a.shape[:-1], columns), dtype=out_dtype or default)


def _moe(
    x: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    w13: torch.Tensor,
    w13_scales: torch.Tensor,
    w2: torch.Tensor,
    w2_scales: torch.Tensor,
    op: str = "mxfp4",
    w13_layout: str = "plain",
    w13_scale_layout: str = "plain",
    w2_layout: str = "plain",
    w2_scale_layout: str = "plain",
    activation: str = "silu",
    gate_layout: str = "halves",
    limit: float | None = None,
    w13_bias: torch.Tensor | None = None,
    w2_bias: torch.Tensor | None = None,
    w13_global: torch.Tensor | None = None,
    w2_global: torch.Tensor | None = None,
    x_global: torch.Tensor | None = None,
    mid_global: torch.Tensor | None = None,
    w13_global_scale: float = 1.0,
    w2_global_scale: float = 1.0,
    rule: str | None = None,
    expert_map: torch.Tensor | None = None,
    weight_on_input: bool = False,
    accumulate: str | None = None,
) -> torch.Tensor:
    format = _core.format_of(op)
    experts = Experts(
        Fp4Tensor(
            w13,
            w13_scales,
            format=format,
            layout=w13_layout,
            scale_layout=w13_scale_layout,
            global_scale=w13_global_scale,
        ),
        Fp4Tensor(
            w2, w2_scales, format=format, layout=w2_layout, scale_layout=w2_scale_layout, global_scale=w2_global_scale
        ),
        activation=activation,
        gate_layout=gate_layout,
        limit=limit,
        w13_bias=w13_bias,
        w2_bias=w2_bias,
        w13_global=w13_global,
        w2_global=w2_global,
        x_global=x_global,
        mid_global=mid_global,
    )
    ids, weights = topk_ids.contiguous(), topk_weights.contiguous()
    result: torch.Tensor = _core.moe(
        addressable(x), experts, (op, rule, accumulate), ids, weights, weight_on_input, expert_map, None, None
    )
    return result


def _traced_moe(x: torch.Tensor, *rest: object) -> torch.Tensor:
    return x.new_empty(x.shape)


def _traced_quantize(
    x: torch.Tensor,
    format: str = "mxfp4",
    rule: str | None = None,
    global_scale: float = 1.0,
    scale_layout: str = "plain",
) -> tuple[torch.Tensor, torch.Tensor]:
    if scale_layout == "native":
        raise ValueError("scale_layout is native; expected a concrete layout, since the operator cannot return one")
    out = empty_fp4(x, x.shape, format, "plain", scale_layout)
    return out.codes, out.scales


def _quantize(
    x: torch.Tensor,
    format: str = "mxfp4",
    rule: str | None = None,
    global_scale: float = 1.0,
    scale_layout: str = "plain",
) -> tuple[torch.Tensor, torch.Tensor]:
    codes, scales = _traced_quantize(x, format, rule, global_scale, scale_layout)
    out = Fp4Tensor(codes, scales, format=format, scale_layout=scale_layout, global_scale=global_scale)
    _core.quantize(addressable(x), out, rule)
    return codes, scales


def _empty_fp8(x: torch.Tensor, rule: str, scale: torch.Tensor | None) -> Fp8Tensor:
    # An operator cannot return its input.
    return empty_fp8(x, x.shape, rule, None if scale is None else scale.clone())


def _traced_quantize_fp8(
    x: torch.Tensor, rule: str = "token", scale: torch.Tensor | None = None
) -> tuple[torch.Tensor, Array]:
    out = _empty_fp8(x, rule, scale)
    return out.codes, out.scales


def _quantize_fp8(
    x: torch.Tensor, rule: str = "token", scale: torch.Tensor | None = None
) -> tuple[torch.Tensor, Array]:
    out = _empty_fp8(x, rule, scale)
    _core.quantize_fp8(addressable(x), out)
    return out.codes, out.scales


def _traced_dequantize(codes: torch.Tensor, *rest: object) -> torch.Tensor:
    return codes.new_empty((*codes.shape[:-1], 2 * codes.shape[-1]), dtype=torch.bfloat16)


def _dequantize(
    codes: torch.Tensor, scales: torch.Tensor, format: str = "mxfp4", layout: str = "plain", scale_layout: str = "plain"
) -> torch.Tensor:
    out = _traced_dequantize(codes)
    _core.dequantize(_weights(codes, scales, format, layout, scale_layout), out)
    return out


for _name, _real, _traced in (
    ("gemm", _gemm, _traced_gemm),
    ("moe", _moe, _traced_moe),
    ("quantize", _quantize, _traced_quantize),
    ("quantize_fp8", _quantize_fp8, _traced_quantize_fp8),
    ("dequantize", _dequantize, _traced_dequantize),
):
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fp4jit::{_name}", _traced, lib=_library)

gemm = torch.ops.fp4jit.gemm.default
moe = torch.ops.fp4jit.moe.default
quantize = torch.ops.fp4jit.quantize.default
dequantize = torch.ops.fp4jit.dequantize.default
