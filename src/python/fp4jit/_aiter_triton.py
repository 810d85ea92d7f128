"""aiter's Triton products, which can write to the caller's `y`. fp4jit.aiter is their public place."""

import torch

from . import _ops
from ._aiter_types import E8M0, FP4, as_bytes, check_output, refuse_given, require_matrices
from ._products import gemm
from ._tensors import Fp4Tensor

_TUNED = "tuning chooses the kernels"
_RESULT_TYPES = (torch.bfloat16, torch.float16, torch.float32)
# Shuffled codes and scales come with this many rows joined into one.
_CODE_ROWS, _SCALE_ROWS = 16, 32


def _result_type(x: torch.Tensor, w: torch.Tensor, dtype: torch.dtype | None, y: torch.Tensor | None) -> torch.dtype:
    """That of `y` wins, as in aiter."""
    if y is not None:
        check_output(y, "y", (x.shape[0], w.shape[0]), x.device)
    chosen = (dtype or torch.bfloat16) if y is None else y.dtype
    if chosen not in _RESULT_TYPES:
        raise TypeError(f"{'dtype is' if y is None else 'y has dtype'} {chosen}; expected one of {_RESULT_TYPES}")
    return chosen


def _product(x: Fp4Tensor, w: Fp4Tensor, dtype: torch.dtype | None, y: torch.Tensor | None) -> torch.Tensor:
    dtype = _result_type(x.codes, w.codes, dtype, y)
    # The operator makes its own result, so outside a trace this saves a copy.
    if y is not None and not torch.compiler.is_compiling() and type(y) is torch.Tensor and _ops.addressable(y) is y:
        gemm(x, w, out=y, out_dtype=dtype)
        return y
    result: torch.Tensor = _ops.gemm(
        x.codes,
        w.codes,
        w.scales,
        b_layout=w.layout,
        b_scale_layout=w.scale_layout,
        out_dtype=dtype,
        a_scales=x.scales,
        a_scale_layout=x.scale_layout,
    )
    return result if y is None else y.copy_(result)


def _split_rows(joined: torch.Tensor, name: str, dtype: torch.dtype, rows: int) -> torch.Tensor:
    if joined.shape[1] % rows != 0:
        raise ValueError(f"{name} has shape {list(joined.shape)}; expected {rows} shuffled rows joined into each")
    return as_bytes(joined, name, dtype).reshape(joined.shape[0] * rows, joined.shape[1] // rows)


def gemm_afp4wfp4(
    x: torch.Tensor,
    w: torch.Tensor,
    x_scales: torch.Tensor,
    w_scales: torch.Tensor,
    dtype: torch.dtype | None = torch.bfloat16,
    y: torch.Tensor | None = None,
    config: object = None,
    skip_reduce: bool | None = False,
    backend: str | None = None,
) -> torch.Tensor:
    """x @ w.T, with nothing shuffled. Scales may be column-major. The sum is whole, also under `skip_reduce`."""
    refuse_given(_TUNED, config=config, backend=backend)
    require_matrices(x=x, w=w, x_scales=x_scales, w_scales=w_scales)
    a = Fp4Tensor(as_bytes(x, "x", FP4), as_bytes(x_scales, "x_scales", E8M0), format="mxfp4")
    b = Fp4Tensor(as_bytes(w, "w", FP4), as_bytes(w_scales, "w_scales", E8M0), format="mxfp4")
    return _product(a, b, dtype, y)


def gemm_afp4wfp4_preshuffle(
    x_fp4: torch.Tensor,
    w_preshuf: torch.Tensor,
    x_scales: torch.Tensor,
    w_scales: torch.Tensor,
    dtype: torch.dtype | None = torch.bfloat16,
    y: torch.Tensor | None = None,
    config: object = None,
    skip_reduce: bool | None = False,
) -> torch.Tensor:
    """The same for gemm_a4w4's operands, with their rows joined. Below 32 rows, x has plain scales."""
    refuse_given(_TUNED, config=config)
    require_matrices(x_fp4=x_fp4, w_preshuf=w_preshuf, x_scales=x_scales, w_scales=w_scales)
    codes = as_bytes(x_fp4, "x_fp4", FP4)
    if x_fp4.shape[0] < _SCALE_ROWS:
        a = Fp4Tensor(codes, as_bytes(x_scales, "x_scales", E8M0), format="mxfp4")
    else:
        a = Fp4Tensor(codes, _split_rows(x_scales, "x_scales", E8M0, _SCALE_ROWS), format="mxfp4", scale_layout="aiter")
    b = Fp4Tensor(
        _split_rows(w_preshuf, "w_preshuf", FP4, _CODE_ROWS),
        _split_rows(w_scales, "w_scales", E8M0, _SCALE_ROWS),
        format="mxfp4",
        layout="aiter",
        scale_layout="aiter",
    )
    return _product(a, b, dtype, y)


def gemm_afp4wfp4_pre_quant(
    x: torch.Tensor,
    w: torch.Tensor,
    w_scales: torch.Tensor,
    dtype: torch.dtype | None = torch.bfloat16,
    y: torch.Tensor | None = None,
    config: object = None,
) -> torch.Tensor:
    """gemm_afp4wfp4 for a 16-bit x, which it quantises by the rule `even`. As in aiter, it adds to what `y` holds."""
    refuse_given(_TUNED, config=config)
    require_matrices(x=x, w=w, w_scales=w_scales)
    codes, scales = as_bytes(w, "w", FP4), as_bytes(w_scales, "w_scales", E8M0)
    result: torch.Tensor = _ops.gemm(x, codes, scales, rule="even", out_dtype=_result_type(x, w, dtype, y))
    return result if y is None else y.add_(result)
