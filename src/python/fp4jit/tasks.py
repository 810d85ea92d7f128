"""Entry points for four GPU MODE tasks. Each takes the task's tuple of PyTorch tensors as it is."""

from collections.abc import Sequence
from dataclasses import replace

from ._frameworks import Array
from ._products import gemm
from ._tensors import Fp4Tensor

__all__ = ["mxfp4_mm", "nvfp4_dual_gemm", "nvfp4_gemm", "nvfp4_gemv"]

_BLOCKED_ROWS = 128


def _require_length(data: Sequence[Array], length: int) -> None:
    if len(data) != length:
        raise ValueError(f"data has {len(data)} items; expected the task's {length}")


def _nvfp4_operand(codes: Array, scales: Array, rows: int) -> Fp4Tensor:
    """The tasks' tensors are views with the batch last. These views show the memory behind them in its own order."""
    if codes.ndim != 3 or scales.ndim != 6:
        raise ValueError(
            f"data holds codes {list(codes.shape)} and scales {list(scales.shape)}; "
            "expected [rows, K/2, L] and [32, 4, rows/128, 4, K/64, L]"
        )
    blocked = scales.permute(5, 2, 4, 0, 1, 3)
    return Fp4Tensor(codes.permute(2, 0, 1)[:, :rows], blocked, format="nvfp4", scale_layout="blocked")


def mxfp4_mm(data: Sequence[Array]) -> Array:
    """amd-mxfp4-mm: (A, B, B_q, B_shuffle, B_scale_sh) gives a new bf16 C."""
    _require_length(data, 5)
    a, _, _, codes, scales = data
    return gemm(a, Fp4Tensor(codes, scales, layout="aiter", scale_layout="aiter"))


def nvfp4_gemm(data: Sequence[Array]) -> Array:
    """nvfp4_gemm: (a, b, sfa, sfb, sfa_permuted, sfb_permuted, c) fills c and returns it."""
    _require_length(data, 7)
    a, b, _, _, a_scales, b_scales, c = data
    gemm(_nvfp4_operand(a, a_scales, c.shape[0]), _nvfp4_operand(b, b_scales, c.shape[1]), out=c.permute(2, 0, 1))
    return c


def nvfp4_gemv(data: Sequence[Array]) -> Array:
    """nvfp4_gemv: the same tuple, where c has one column and so only the first of b's 128 rows counts."""
    return nvfp4_gemm(data)


def nvfp4_dual_gemm(data: Sequence[Array]) -> Array:
    """nvfp4_dual_gemm: (a, b1, b2, their scales, those permuted, c) fills c with silu(a @ b1.T) * (a @ b2.T).

    A gated product takes one matrix, so each call first joins b1 and b2, and their scales, in new tensors.
    """
    import torch

    _require_length(data, 10)
    a, b1, b2, _, _, _, a_scales, b1_scales, b2_scales, c = data
    m, n, batches = c.shape
    if n % _BLOCKED_ROWS != 0:
        raise ValueError(f"c has shape {list(c.shape)}; expected its N to be a multiple of {_BLOCKED_ROWS}")
    left, gate, up = _nvfp4_operand(a, a_scales, m), _nvfp4_operand(b1, b1_scales, n), _nvfp4_operand(b2, b2_scales, n)
    codes = torch.cat([half.codes.view(torch.uint8) for half in (gate, up)], 1)
    scales = torch.cat([half.scales.view(torch.uint8) for half in (gate, up)], 1)
    for batch in range(batches):
        gemm(
            replace(left, codes=left.codes[batch], scales=left.scales[batch]),
            replace(gate, codes=codes[batch], scales=scales[batch]),
            activation="silu",
            out=c[:, :, batch],
        )
    return c
