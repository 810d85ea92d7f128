"""Block-scaled FP4 products in Triton, and the kernel that rounds activations for every peer."""
# mypy: disable-error-code="untyped-decorator"

import math

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def round_kernel(x_ptr: tl.tensor, out_ptr: tl.tensor, BLOCKS: tl.constexpr) -> None:
    block = tl.program_id(0) * BLOCKS + tl.arange(0, BLOCKS)
    offsets = block[:, None] * 32 + tl.arange(0, 32)[None, :]
    x = tl.load(x_ptr + offsets).to(tl.float32)
    exponent = tl.maximum((tl.max(tl.abs(x), 1).to(tl.int32, bitcast=True) >> 23) - 2, 1)
    y = tl.abs(x) * ((254 - exponent) << 23).to(tl.float32, bitcast=True)[:, None]
    code = (y > 0.25).to(tl.int32) + (y >= 0.75) + (y > 1.25) + (y >= 1.75)
    code = code + (y > 2.5) + (y >= 3.5) + (y > 5.0)
    value = tl.where(code <= 4, code * 0.5, tl.where(code == 7, 6.0, code - 2.0))
    value *= (exponent << 23).to(tl.float32, bitcast=True)[:, None]
    tl.store(out_ptr + offsets, tl.where(x < 0, -value, value))


def round_activations(x: Tensor, out: Tensor) -> None:
    """Rounds to the values of MXFP4, which stay in bf16."""
    blocks = x.numel() // 32
    per_program = math.gcd(blocks, 32 if x.numel() <= 1 << 20 else 64)
    round_kernel[(blocks // per_program,)](x, out, per_program)


@triton.jit
def load_tile(
    ptr: tl.tensor,
    rows: tl.tensor,
    k0: tl.tensor,
    K: tl.constexpr,
    BK: tl.constexpr,
    PER: tl.constexpr,
    mask: tl.tensor = None,
) -> tl.tensor:
    """Elements k0..k0+BK of `rows`, from a matrix that stores one item per PER elements."""
    start = tl.multiple_of(rows * (K // PER), BK // PER)[:, None] + k0 // BK * (BK // PER)
    return tl.load(ptr + start + tl.arange(0, BK // PER)[None, :], mask)


@triton.jit
def decode_nvfp4(codes: tl.tensor, scales: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The even-k and the odd-k values of a tile, in fp16."""
    bits = codes.to(tl.uint16)
    even = ((bits & 0x07) << 9 | (bits & 0x08) << 12).to(tl.float16, bitcast=True)
    odd = ((bits & 0x70) << 5 | (bits & 0x80) << 8).to(tl.float16, bitcast=True)
    wide = tl.broadcast_to(scales.to(tl.float16)[:, :, None], (scales.shape[0], scales.shape[1], 8))
    wide = tl.reshape(wide, codes.shape)
    return even * 16384.0 * wide, odd * 16384.0 * wide


@triton.jit(do_not_specialize=["M", "splits"])
def gemm_kernel(
    x_ptr: tl.tensor, xs_ptr: tl.tensor, w_ptr: tl.tensor, ws_ptr: tl.tensor, out_ptr: tl.tensor,
    partial_ptr: tl.tensor, counter_ptr: tl.tensor, M: tl.tensor, N: tl.tensor, splits: tl.tensor,
    K: tl.constexpr, GROUP: tl.constexpr, SWAP: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """MXFP4 weights times bf16, or with xs_ptr NVFP4 times NVFP4. SWAP makes the weights the left operand.

    Of the blocks that split a tile's K, the last to finish adds up the parts.
    """
    tile, part, batch = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    m = tile % tl.cdiv(M, BM) * BM + tl.arange(0, BM)
    n = tile // tl.cdiv(M, BM) * BN + tl.arange(0, BN)
    x_rows, w_rows = batch * M + m, batch * N + tl.minimum(n, N - 1)
    x_mask = m[:, None] < M
    acc = tl.zeros((BN, BM) if SWAP else (BM, BN), tl.float32)
    for step in range(part * (K // BK) // splits, (part + 1) * (K // BK) // splits):
        k0 = step * BK
        w = load_tile(w_ptr, w_rows, k0, K, BK, 2)
        ws = load_tile(ws_ptr, w_rows, k0, K, BK, GROUP)
        if xs_ptr is None:
            x = load_tile(x_ptr, x_rows, k0, K, BK, 1, x_mask)
            if SWAP:
                acc = tl.dot_scaled(w, ws, "e2m1", x.T, None, "bf16", acc, fast_math=True)
            else:
                acc = tl.dot_scaled(x, None, "bf16", w.T, ws, "e2m1", acc, fast_math=True)
        else:
            x = load_tile(x_ptr, x_rows, k0, K, BK, 2, x_mask)
            xs = load_tile(xs_ptr, x_rows, k0, K, BK, GROUP, x_mask)
            # Triton 3.6 cannot compile dot_scaled with E4M3 scales for sm_90.
            x0, x1 = decode_nvfp4(x, xs)
            w0, w1 = decode_nvfp4(w, ws)
            acc = tl.dot(w1, x1.T, tl.dot(w0, x0.T, acc)) if SWAP else tl.dot(x1, w1.T, tl.dot(x0, w0.T, acc))
    result = acc.T if SWAP else acc
    offsets = (batch * M + m[:, None]) * N + n[None, :]
    mask = x_mask & (n[None, :] < N)
    if splits == 1:
        tl.store(out_ptr + offsets, result, mask)
    else:
        plane = tl.num_programs(2) * M * N
        counter = counter_ptr + batch * tl.num_programs(0) + tile
        tl.store(partial_ptr + part * plane + offsets, result, mask)
        tl.debug_barrier()
        if tl.atomic_add(counter, 1, sem="acq_rel") == splits - 1:
            total = tl.zeros((BM, BN), tl.float32)
            for i in range(splits):
                total += tl.load(partial_ptr + i * plane + offsets, mask, cache_modifier=".cg")
            tl.store(out_ptr + offsets, total, mask)
            tl.store(counter, 0)


@triton.jit
def gemv_kernel(
    x_ptr: tl.tensor, xs_ptr: tl.tensor, w_ptr: tl.tensor, ws_ptr: tl.tensor, out_ptr: tl.tensor, N: tl.tensor,
    K: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """NVFP4 matrix times NVFP4 vector without tensor cores."""
    w_rows = tl.program_id(0) * BN + tl.arange(0, BN)
    x_row = tl.program_id(0) * BN // N + tl.arange(0, 1)
    acc = tl.zeros((BN, BK // 16), tl.float32)
    for k0 in range(0, K, BK):
        w = load_tile(w_ptr, w_rows, k0, K, BK, 2)
        x = load_tile(x_ptr, x_row, k0, K, BK, 2)
        w0, w1 = decode_nvfp4(w, tl.full((BN, BK // 16), 1.0, tl.float16))
        x0, x1 = decode_nvfp4(x, load_tile(xs_ptr, x_row, k0, K, BK, 16))
        dots = tl.sum(tl.reshape(w0 * x0 + w1 * x1, (BN, BK // 16, 8)), 2)
        acc += dots.to(tl.float32) * load_tile(ws_ptr, w_rows, k0, K, BK, 16).to(tl.float32)
    tl.store(out_ptr + w_rows, tl.sum(acc, 1))
