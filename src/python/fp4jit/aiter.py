"""aiter's MXFP4 calls, with its signatures and bytes: `from fp4jit import aiter`. Needs PyTorch."""

import torch

from . import _ops

__all__ = ["dynamic_mxfp4_quant", "e8m0_shuffle", "gemm_a4w4", "per_1x32_f4_quant_hip", "shuffle_weight"]

# As in aiter, a PyTorch that lacks these types gets bytes.
_FP4: torch.dtype = getattr(torch, "float4_e2m1fn_x2", torch.uint8)
_E8M0: torch.dtype = getattr(torch, "float8_e8m0fnu", torch.uint8)


def _bytes(x: torch.Tensor, name: str, dtype: torch.dtype) -> torch.Tensor:
    if x.dtype not in (torch.uint8, dtype):
        raise TypeError(f"{name} has dtype {x.dtype}; expected torch.uint8 or {dtype}")
    return x.view(torch.uint8)


def _require_matrix(x: torch.Tensor, name: str) -> None:
    if x.ndim != 2:
        raise ValueError(f"{name} has shape {list(x.shape)}; expected two axes")


def gemm_a4w4(
    A: torch.Tensor,
    B: torch.Tensor,
    A_scale: torch.Tensor,
    B_scale: torch.Tensor,
    bias: torch.Tensor | None = None,
    dtype: torch.dtype = torch.bfloat16,
    alpha: float | None = 1.0,
    beta: float | None = 0.0,
    bpreshuffle: bool | None = True,
) -> torch.Tensor:
    """alpha * A @ B.T + bias. Both scales are shuffled, and B is unless `bpreshuffle` is False."""
    if bias is not None and beta not in (None, 0.0, 1.0):
        raise ValueError(f"beta is {beta}; expected 0 or 1, since a bias is added as it is")
    _require_matrix(B, "B")
    result: torch.Tensor = _ops.gemm(
        _bytes(A, "A", _FP4).reshape(-1, A.shape[-1]),
        _bytes(B, "B", _FP4),
        _bytes(B_scale, "B_scale", _E8M0),
        b_layout="aiter" if bpreshuffle is None or bpreshuffle else "plain",
        b_scale_layout="aiter",
        bias=bias,
        alpha=1.0 if alpha is None else alpha,
        out_dtype=dtype,
        a_scales=_bytes(A_scale, "A_scale", _E8M0),
        a_scale_layout="aiter",
    )
    return result.view(*A.shape[:-1], B.shape[0])


def dynamic_mxfp4_quant(x: torch.Tensor, scaling_mode: str = "even") -> tuple[torch.Tensor, torch.Tensor]:
    """uint8 codes and column-major uint8 scales, by the rule `even`."""
    if scaling_mode != "even":
        raise ValueError(f"scaling_mode is {scaling_mode!r}; expected 'even'. fp4jit.quantize has the other rules")
    _require_matrix(x, "x")
    codes, scales = _ops.quantize(x, rule="even")
    return codes, scales.t().contiguous().t()


def per_1x32_f4_quant_hip(
    x: torch.Tensor,
    scale: torch.Tensor | None = None,
    quant_dtype: torch.dtype = _FP4,
    shuffle: bool = False,
    num_rows: torch.Tensor | None = None,
    num_rows_factor: int = 1,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes and scales by the rule `rceil`. All rows are quantised, also those that `num_rows` would let it skip."""
    if scale is not None:
        raise ValueError("scale is given; expected None, since MXFP4's scales come from the values")
    if quant_dtype != _FP4:
        raise TypeError(f"quant_dtype is {quant_dtype}; expected {_FP4}")
    _require_matrix(x, "x")
    codes, scales = _ops.quantize(x, rule="rceil", scale_layout="aiter" if shuffle else "plain")
    return codes.view(_FP4), scales.view(_E8M0)


def shuffle_weight(x: torch.Tensor, layout: tuple[int, int] = (16, 16), use_int4: bool = False) -> torch.Tensor:
    """Codes [..., N, K/2] in the layout `aiter`."""
    if tuple(layout) != (16, 16) or use_int4:
        raise ValueError(f"layout is {layout} and use_int4 is {use_int4}; expected (16, 16) and False")
    codes = _bytes(x, "x", _FP4)
    if x.ndim < 2 or x.shape[-2] % 16 != 0 or x.shape[-1] % 32 != 0:
        raise ValueError(f"x has shape {list(x.shape)}; expected [..., N, K/2] with N a multiple of 16 and K of 64")
    tiles = codes.unflatten(-1, (-1, 16)).unflatten(-3, (-1, 16)).transpose(-3, -2)
    result: torch.Tensor = tiles.clone(memory_format=torch.contiguous_format).view(x.shape).view(x.dtype)
    result.is_shuffled = True  # type: ignore[attr-defined, unused-ignore]
    return result


def e8m0_shuffle(scale: torch.Tensor | None) -> torch.Tensor | None:
    """Scales [R, C] in the layout `aiter`, padded with zeros to multiples of 256 and 8."""
    if scale is None:
        return None
    _require_matrix(scale, "scale")
    padded = torch.nn.functional.pad(_bytes(scale, "scale", _E8M0), (0, -scale.shape[1] % 8, 0, -scale.shape[0] % 256))
    rows, columns = padded.shape
    tiles = padded.reshape(rows // 32, 2, 16, columns // 8, 2, 4).permute(0, 3, 5, 2, 4, 1)
    return tiles.reshape(rows, columns).view(scale.dtype)
