"""aiter's MXFP4 calls, with its signatures and bytes: `from fp4jit import aiter`. Needs PyTorch."""

import torch

from . import _ops
from ._aiter_moe import ActivationType, QuantType, fused_moe, interleave16
from ._aiter_triton import gemm_afp4wfp4, gemm_afp4wfp4_pre_quant, gemm_afp4wfp4_preshuffle
from ._aiter_types import E8M0, FP4, as_bytes, refuse_given, require_matrices

__all__ = [
    "ActivationType",
    "QuantType",
    "dynamic_mxfp4_quant",
    "e8m0_shuffle",
    "fused_moe",
    "gemm_a4w4",
    "gemm_afp4wfp4",
    "gemm_afp4wfp4_pre_quant",
    "gemm_afp4wfp4_preshuffle",
    "per_1x32_f4_quant_hip",
    "shuffle_scale_a16w4",
    "shuffle_weight",
    "shuffle_weight_a16w4",
]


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
    apreshuffle: bool | None = False,
    global_A_scale: torch.Tensor | None = None,
    global_B_scale: torch.Tensor | None = None,
) -> torch.Tensor:
    """alpha * A @ B.T + bias. Both scales are shuffled, and B is unless `bpreshuffle` is False."""
    refuse_given("A is read row by row", False, apreshuffle=apreshuffle)
    refuse_given("fp4jit.gemm is the call for NVFP4", global_A_scale=global_A_scale, global_B_scale=global_B_scale)
    if bias is not None and beta not in (None, 0.0, 1.0):
        raise ValueError(f"beta is {beta}; expected 0 or 1, since a bias is added as it is")
    require_matrices(B=B)
    result: torch.Tensor = _ops.gemm(
        as_bytes(A, "A", FP4).reshape(-1, A.shape[-1]),
        as_bytes(B, "B", FP4),
        as_bytes(B_scale, "B_scale", E8M0),
        b_layout="aiter" if bpreshuffle is None or bpreshuffle else "plain",
        b_scale_layout="aiter",
        bias=bias,
        alpha=1.0 if alpha is None else alpha,
        out_dtype=dtype,
        a_scales=as_bytes(A_scale, "A_scale", E8M0),
        a_scale_layout="aiter",
    )
    return result.view(*A.shape[:-1], B.shape[0])


def dynamic_mxfp4_quant(
    x: torch.Tensor, scaling_mode: str = "even", shuffle: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """uint8 codes and column-major uint8 scales, by the rule `even`. With `shuffle`, what gemm_a4w4 takes."""
    if scaling_mode != "even":
        raise ValueError(f"scaling_mode is {scaling_mode!r}; expected 'even'. fp4jit.quantize has the other rules")
    require_matrices(x=x)
    codes, scales = _ops.quantize(x, rule="even", scale_layout="aiter" if shuffle else "plain")
    return (codes.view(FP4), scales.view(E8M0)) if shuffle else (codes, scales.t().contiguous().t())


def per_1x32_f4_quant_hip(
    x: torch.Tensor,
    scale: torch.Tensor | None = None,
    quant_dtype: torch.dtype = FP4,
    shuffle: bool = False,
    num_rows: torch.Tensor | None = None,
    num_rows_factor: int = 1,
    hadamard_rotate: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes and scales by the rule `rceil`. All rows are quantised, also those that `num_rows` would let it skip."""
    refuse_given("MXFP4's scales come from the values", scale=scale)
    refuse_given("x is quantised as it is; rotate it first", False, hadamard_rotate=hadamard_rotate)
    if quant_dtype != FP4:
        raise TypeError(f"quant_dtype is {quant_dtype}; expected {FP4}")
    require_matrices(x=x)
    codes, scales = _ops.quantize(x, rule="rceil", scale_layout="aiter" if shuffle else "plain")
    return codes.view(FP4), scales.view(E8M0)


def shuffle_weight(
    x: torch.Tensor,
    layout: tuple[int, int] = (16, 16),
    use_int4: bool = False,
    is_guinterleave: bool = False,
    gate_up: bool = False,
    pad_k_to: int = 0,
) -> torch.Tensor:
    """Codes [..., N, K/2] in the layout `aiter`, after zeros have padded K/2 to a multiple of `pad_k_to`."""
    if tuple(layout) != (16, 16) or use_int4:
        raise ValueError(f"layout is {layout} and use_int4 is {use_int4}; expected (16, 16) and False")
    if is_guinterleave:
        refuse_given("is_guinterleave is set", 0, pad_k_to=pad_k_to)
        return shuffle_weight_a16w4(x, 16, gate_up)
    if pad_k_to < 0:
        raise ValueError(f"pad_k_to is {pad_k_to}; expected 0 or more")
    codes = as_bytes(x, "x", FP4)
    if pad_k_to and x.ndim >= 2:
        codes = torch.nn.functional.pad(codes, (0, -x.shape[-1] % pad_k_to))
    if x.ndim < 2 or x.shape[-2] % 16 != 0 or codes.shape[-1] % 32 != 0:
        raise ValueError(f"x has shape {list(x.shape)}; expected [..., N, K/2] with N a multiple of 16 and K of 64")
    tiles = codes.unflatten(-1, (-1, 16)).unflatten(-3, (-1, 16)).transpose(-3, -2)
    result: torch.Tensor = tiles.clone(memory_format=torch.contiguous_format).view(codes.shape).view(x.dtype)
    result.is_shuffled = True  # type: ignore[attr-defined, unused-ignore]
    if pad_k_to:
        vars(result).update(aiter_original_k=x.shape[-1], aiter_padded_k=codes.shape[-1])
    return result


def e8m0_shuffle(scale: torch.Tensor | None) -> torch.Tensor | None:
    """Scales [R, C] in the layout `aiter`, padded with zeros to multiples of 256 and 8."""
    if scale is None:
        return None
    require_matrices(scale=scale)
    return _shuffle_scales(as_bytes(scale, "scale", E8M0), 256, 0).view(scale.dtype)


def _shuffle_scales(scales: torch.Tensor, row_multiple: int, padding: int) -> torch.Tensor:
    padded = torch.nn.functional.pad(
        scales, (0, -scales.shape[1] % 8, 0, -scales.shape[0] % row_multiple), value=padding
    )
    rows, columns = padded.shape
    tiles = padded.reshape(rows // 32, 2, 16, columns // 8, 2, 4).permute(0, 3, 5, 2, 4, 1)
    return tiles.reshape(rows, columns)


def shuffle_weight_a16w4(src: torch.Tensor, NLane: int, gate_up: bool) -> torch.Tensor:
    """Codes [E, N, K/2] in the layout `aiter`. With `gate_up`, rows in halves come into the order `interleaved16`."""
    if NLane != 16:
        raise ValueError(f"NLane is {NLane}; expected 16")
    if src.ndim != 3 or src.shape[1] % (32 if gate_up else 16) != 0:
        raise ValueError(f"src has shape {list(src.shape)}; expected [E, N, K/2] with N a multiple of 16 in each half")
    return shuffle_weight(interleave16(as_bytes(src, "src", FP4)).view(src.dtype) if gate_up else src)


def shuffle_scale_a16w4(src: torch.Tensor, experts_cnt: int, gate_up: bool) -> torch.Tensor:
    """Their scales [E * N, C] in the layout `aiter-stacked`, with the columns padded by 0x7F to a multiple of 8."""
    if src.ndim != 2 or experts_cnt < 1 or src.shape[0] % (32 * experts_cnt) != 0:
        raise ValueError(f"src has shape {list(src.shape)}; expected [{experts_cnt} * N, K/32] with N a multiple of 32")
    scales = as_bytes(src, "src", E8M0)
    if gate_up:
        scales = interleave16(scales.unflatten(0, (experts_cnt, -1))).flatten(0, 1)
    return _shuffle_scales(scales, 32, 0x7F).view(src.dtype)
