"""FP4 and FP8 tensors, the experts that two FP4 tensors make, and conversions."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import overload

from . import _core
from ._frameworks import Array, dtype_name, empty, largest_finite_magnitude


@dataclass(frozen=True, eq=False)
class Fp4Tensor:
    """Values [..., rows, K] as codes [..., rows, K/2] and one scale per block along K. It copies neither.

    Under a layout other than `plain`, the axes before the last two are batches.
    """

    codes: Array
    scales: Array
    _: KW_ONLY
    format: str = "mxfp4"
    layout: str = "plain"
    scale_layout: str = "plain"
    global_scale: float = 1.0
    """NVFP4 alone: value = code * scale * global_scale."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.codes.shape[:-1], 2 * self.codes.shape[-1])


@dataclass(frozen=True, eq=False)
class Fp8Tensor:
    """Activations [..., K] as E4M3 codes of that shape, each of which stands for code * scale. It copies nothing."""

    codes: Array
    """float8_e4m3fn, or its bits as uint8."""
    scales: float | Array
    """Under `token`, fp32 [..., 1] or [...]. Under `static`, a number or one fp32 value. Else E8M0 [..., K/32]."""
    _: KW_ONLY
    rule: str = "token"
    """`token`, `static`, or for MXFP8 `rceil` or `floor`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)


@dataclass(frozen=True, eq=False)
class Experts:
    """The weights of a mixture-of-experts layer: w13 [E, 2I, H], or [E, I, H] under `relu2`, and w2 [E, H, I].

    It copies nothing, and kernels read every tensor on the device.
    """

    w13: Fp4Tensor
    w2: Fp4Tensor
    _: KW_ONLY
    activation: str = "silu"
    """`silu`, `gpt-oss`, `gelu`, or the ungated `relu2`."""
    gate_layout: str = "halves"
    """The order of w13's gate and up rows: `halves`, `interleaved` or `interleaved16`."""
    limit: float | None = None
    w13_bias: Array = None
    """[E, 2I], in the order of the rows."""
    w2_bias: Array = None
    """[E, H]."""
    w13_global: Array = None
    """fp32 factors [E, 2] for gate and up rows, or [E] under `relu2`."""
    w2_global: Array = None
    """fp32 factors [E]."""
    x_global: Array = None
    """One fp32 value: the global scale under which the op `nvfp4`, or the rule `static`, quantises x."""
    mid_global: Array = None
    """The same for the intermediate."""


def empty_fp4(
    like: Array, shape: Sequence[int], format: str, layout: str, scale_layout: str, global_scale: float = 1.0
) -> Fp4Tensor:
    """Sizes may be symbolic, as under torch.compile, unless a layout is `native`, which `like` resolves."""
    *leading, k = shape
    rows = leading[-1] if leading else 1
    block = _core.block_size(format)
    if k == 0 or k % block != 0:
        raise ValueError(f"x has shape {list(shape)}; expected its last size to be a multiple of {block} for {format}")
    if "native" in (layout, scale_layout):
        layout, scale_layout = _core.concrete_layouts(int(rows), int(k), layout, scale_layout, like)
    tile_rows, tile_columns, stacked = _core.scale_tile(scale_layout)
    batches, rows = ([], math.prod(leading)) if stacked else (leading[:-1], rows)
    grid = [*batches, _round_up(rows, tile_rows), _round_up(k // block, tile_columns)]
    return Fp4Tensor(
        empty(like, [*leading, k // 2], "uint8"),
        empty(like, [*leading, k // block] if scale_layout == "plain" else grid, "uint8"),
        format=format,
        layout=layout,
        scale_layout=scale_layout,
        global_scale=global_scale,
    )


def _round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def _require_agreement(out: Fp4Tensor, **wanted: object) -> None:
    if not isinstance(out, Fp4Tensor):
        raise TypeError(f"out is a {type(out).__name__}; expected an fp4jit.Fp4Tensor")
    for field, value in wanted.items():
        if value is not None and getattr(out, field) != value:
            raise ValueError(f"out.{field} is {getattr(out, field)!r}; expected {value!r}")


def quantize(
    x: Array,
    *,
    format: str | None = None,
    rule: str | None = None,
    global_scale: float | None = None,
    layout: str | None = None,
    scale_layout: str | None = None,
    out: Fp4Tensor | None = None,
) -> Fp4Tensor:
    """Quantises bf16, fp16 or fp32 values along their last axis: to plain MXFP4, unless options or `out` say otherwise.

    NVFP4's default global scale fits the largest finite value. That waits for the GPU, so pass one under capture.
    """
    if out is None:
        shape = _core.values_shape(x)
        if global_scale is None:
            global_scale = _core.default_global_scale(largest_finite_magnitude(x)) if format == "nvfp4" else 1.0
        elif global_scale != 1 and format in (None, "mxfp4"):
            raise ValueError(f"global_scale is {global_scale}; expected None or 1, unless the format is nvfp4")
        out = empty_fp4(x, shape, format or "mxfp4", layout or "plain", scale_layout or "plain", float(global_scale))
    else:
        _require_agreement(out, format=format, global_scale=global_scale, layout=layout, scale_layout=scale_layout)
    _core.quantize(x, out, rule)
    return out


def check_fp8_rule(rule: str) -> None:
    if rule not in ("token", "static", "rceil", "floor"):
        raise ValueError(f"rule is {rule!r}; expected 'token', 'static', 'rceil' or 'floor' for FP8")


def empty_fp8(like: Array, shape: Sequence[int], rule: str, scale: float | Array) -> Fp8Tensor:
    """Sizes may be symbolic, as under torch.compile."""
    *rows, k = shape
    block = _core.block_size("mxfp4")
    if k == 0 or k % block != 0:
        raise ValueError(f"x has shape {list(shape)}; expected its last size to be a multiple of {block}")
    check_fp8_rule(rule)
    if rule == "static":
        if scale is None:
            raise ValueError("scale is None; expected the largest magnitude of x / 448, which the rule static needs")
    elif scale is not None:
        raise ValueError(f"scale is given; expected None, since the rule {rule} chooses its own. Use the rule static")
    else:
        scale = empty(like, [*rows, 1], "fp32") if rule == "token" else empty(like, [*rows, k // block], "uint8")
    return Fp8Tensor(empty(like, shape, "uint8"), scale, rule=rule)


def quantize_fp8(
    x: Array, rule: str | None = None, scale: float | Array = None, *, out: Fp8Tensor | None = None
) -> Fp8Tensor:
    """Quantises bf16, fp16 or fp32 values [..., K] to FP8, as the op `mxfp4-w4a8` does inside a call.

    The rule is `token` by default. `static` takes `scale`: a number, or an fp32 tensor of one value. `out` brings its
    own rule and static scale.
    """
    if out is None:
        out = empty_fp8(x, _core.values_shape(x), "token" if rule is None else rule, scale)
    elif not isinstance(out, Fp8Tensor):
        raise TypeError(f"out is a {type(out).__name__}; expected an fp4jit.Fp8Tensor")
    elif rule not in (None, out.rule):
        raise ValueError(f"out.rule is {out.rule!r}; expected {rule!r}")
    elif scale is not None:
        raise ValueError("scale is given; expected None, since out.scales takes its place")
    _core.quantize_fp8(x, out)
    return out


def dequantize(x: Fp4Tensor, *, dtype: object = None, out: Array = None) -> Array:
    """The values of `x`, as fp32 unless `dtype` or `out` says otherwise."""
    name = dtype_name(dtype, "dtype")
    if out is None:
        shape = _core.fp4_shape(x)
        out = empty(x.codes, shape, name or "fp32")
    elif name is not None and dtype_name(out.dtype, "out.dtype") != name:
        raise TypeError(f"out has dtype {out.dtype}; expected {dtype}")
    _core.dequantize(x, out)
    return out


@overload
def repack(
    x: Fp4Tensor, *, layout: str | None = None, scale_layout: str | None = None, out: Fp4Tensor | None = None
) -> Fp4Tensor: ...
@overload
def repack(x: Experts, *, layout: str | None = None, scale_layout: str | None = None) -> Experts: ...
def repack(
    x: Fp4Tensor | Experts, *, layout: str | None = None, scale_layout: str | None = None, out: Fp4Tensor | None = None
) -> Fp4Tensor | Experts:
    """Copies `x` into other layouts: by default `native`, the fastest. The result names its concrete layouts.

    Of experts it copies both weights, and brings gate and up rows, with their bias, into the order `interleaved`.
    """
    if not isinstance(x, Experts):
        return _repack_tensor(x, layout, scale_layout, out)
    if out is not None:
        raise ValueError("out is given; expected None, since experts are repacked into new tensors")
    _core.check_experts(x)
    order = x.gate_layout if x.activation == "relu2" else "interleaved"
    return replace(
        x,
        w13=_repack_tensor(x.w13, layout, scale_layout, None, (x.gate_layout, order)),
        w2=_repack_tensor(x.w2, layout, scale_layout, None),
        gate_layout=order,
        w13_bias=x.w13_bias if x.w13_bias is None or order == x.gate_layout else _interleave(x.w13_bias, x.gate_layout),
    )


def _repack_tensor(
    x: Fp4Tensor,
    layout: str | None,
    scale_layout: str | None,
    out: Fp4Tensor | None,
    gate_layouts: tuple[str, str] = ("halves", "halves"),
) -> Fp4Tensor:
    shape = _core.fp4_shape(x)
    if out is None:
        out = empty_fp4(x.codes, shape, x.format, layout or "native", scale_layout or "native", x.global_scale)
    else:
        _require_agreement(out, format=x.format, global_scale=x.global_scale, layout=layout, scale_layout=scale_layout)
    _core.repack(x, out, *gate_layouts)
    return out


def _interleave(bias: Array, gate_layout: str) -> Array:
    experts, rows = bias.shape
    run = 16 if gate_layout == "interleaved16" else rows // 2
    return bias.reshape(experts, -1, 2, run).swapaxes(2, 3).reshape(experts, rows)
