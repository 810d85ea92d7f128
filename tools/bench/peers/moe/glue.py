"""Triton kernels that sort, gather, activate and sum for the peers, which bring only the two products.

A slot is one of a token's choices. A row is a slot's place once the slots are sorted by expert.
"""
# mypy: disable-error-code="untyped-decorator"

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from figures import Layer
from torch import Tensor

ONE_LAUNCH_SLOTS = 1024
COUNTER_STRIDE = tl.constexpr(32)  # a cache line for each expert's counter
PDL_LEVELS = (0, 1, 2)  # of dependent launch. 0: none; 1: a kernel may start early; 2: so may the next
ACTIVATED_PIECE = 128


@triton.jit
def handshake(PDL: tl.constexpr) -> None:
    if PDL > 0:
        tl.extra.cuda.gdc_wait()
    if PDL > 1:
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def rank_kernel(
    ids_ptr: tl.tensor, ranks_ptr: tl.tensor, counters_ptr: tl.tensor, slots: tl.tensor, PDL: tl.constexpr
) -> None:
    handshake(PDL)
    slot = tl.program_id(0) * 128 + tl.arange(0, 128)
    ids = tl.load(ids_ptr + slot, slot < slots, other=0)
    ranks = tl.atomic_add(counters_ptr + ids * COUNTER_STRIDE, 1, slot < slots, sem="relaxed")
    tl.store(ranks_ptr + slot, ranks, slot < slots)


@triton.jit
def own(per_expert: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, per_expert.shape[0]) == tl.program_id(0), per_expert, 0))


@triton.jit
def write_tiles(
    experts_ptr: tl.tensor, slots_ptr: tl.tensor, total_ptr: tl.tensor, height: tl.tensor,
    counts: tl.tensor, slots: tl.tensor, slot: tl.tensor, ids: tl.tensor, ranks: tl.tensor, live: tl.tensor,
) -> None:  # fmt: skip
    expert, lane = tl.program_id(0), tl.arange(0, 256)
    tiles = tl.cdiv(counts, height)
    firsts = tl.cumsum(tiles, 0) - tiles
    first, mine, total = own(firsts), own(tiles), tl.sum(tiles)
    for base in range(0, mine, 256):
        tile = base + lane
        tl.store(experts_ptr + first + tile, expert, tile < mine)
    tl.store(slots_ptr + tl.gather(firsts, ids, 0) * height + ranks, slot, live)
    spare = own(counts) + lane
    tl.store(slots_ptr + first * height + spare, slots, spare < mine * height)
    tl.store(total_ptr, total * height, expert == 0)


@triton.jit(do_not_specialize=["height0", "height1"])
def sort_kernel(
    ids_ptr: tl.tensor, ranks_ptr: tl.tensor, counters_ptr: tl.tensor,
    rows_ptr: tl.tensor, experts_ptr: tl.tensor, offsets_ptr: tl.tensor,
    experts0_ptr: tl.tensor, slots0_ptr: tl.tensor, total0_ptr: tl.tensor, height0: tl.tensor,
    experts1_ptr: tl.tensor, slots1_ptr: tl.tensor, total1_ptr: tl.tensor, height1: tl.tensor,
    slots: tl.tensor, E: tl.constexpr, CHUNK: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    """One block for each expert. Without ranks each block reads all ids; with them, it places its share."""
    handshake(PDL)
    expert = tl.program_id(0)
    slot = tl.arange(0, CHUNK) + (0 if ranks_ptr is None else expert * CHUNK)
    live = slot < slots
    ids = tl.load(ids_ptr + slot, live, other=0)
    if ranks_ptr is None:
        counts = tl.histogram(ids, E, live)
        live &= ids == expert
        ranks = tl.cumsum(live.to(tl.int32), 0) - 1
    else:
        counts = tl.load(counters_ptr + tl.arange(0, E) * COUNTER_STRIDE)
        ranks = tl.load(ranks_ptr + slot, live, other=0)
    if rows_ptr is not None:
        offsets = tl.cumsum(counts, 0) - counts
        rows = tl.gather(offsets, ids, 0) + ranks
        tl.store(rows_ptr + slot, rows, live)
        tl.store(experts_ptr + rows, ids, live)
        if expert == 0:
            tl.store(offsets_ptr + tl.arange(0, E), offsets)
            tl.store(offsets_ptr + E, slots)
    if experts0_ptr is not None:
        write_tiles(experts0_ptr, slots0_ptr, total0_ptr, height0, counts, slots, slot, ids, ranks, live)
    if experts1_ptr is not None:
        write_tiles(experts1_ptr, slots1_ptr, total1_ptr, height1, counts, slots, slot, ids, ranks, live)


@triton.jit
def spread_kernel(
    x_ptr: tl.tensor, rows_ptr: tl.tensor, out_ptr: tl.tensor,
    H: tl.constexpr, TOPK: tl.constexpr, CHOICES: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    handshake(PDL)
    token, column, choice = tl.program_id(1), tl.program_id(0) * 1024 + tl.arange(0, 1024), tl.arange(0, CHOICES)
    x = tl.load(x_ptr + token * H + column, column < H)
    rows = tl.load(rows_ptr + token * TOPK + choice, choice < TOPK, other=0)
    tl.store(
        out_ptr + rows[:, None] * H + column[None, :], x[None, :], (choice[:, None] < TOPK) & (column[None, :] < H)
    )


@triton.jit
def activate_kernel(
    z_ptr: tl.tensor, bias_ptr: tl.tensor, experts_ptr: tl.tensor, out_ptr: tl.tensor, size: tl.tensor,
    N: tl.constexpr, GPT_OSS: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    handshake(PDL)
    piece = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]  # of 128 inputs
    live = piece * 128 < size
    z = tl.load(z_ptr + piece * 128 + tl.arange(0, 128)[None, :], live).to(tl.float32)
    if bias_ptr is not None:
        expert = tl.load(experts_ptr + piece // (N // 128), live, other=0)
        z += tl.load(bias_ptr + expert * N + piece % (N // 128) * 128 + tl.arange(0, 128)[None, :])
    gate, up = tl.split(tl.reshape(z, (16, 64, 2)))
    if GPT_OSS:
        gate = tl.minimum(gate, 7.0)
        out = gate / (1 + tl.exp(-1.702 * gate)) * (tl.clamp(up, -7.0, 7.0) + 1)
    else:
        out = gate / (1 + tl.exp(-gate)) * up
    tl.store(out_ptr + piece * 64 + tl.arange(0, 64)[None, :], out, live)


@triton.jit
def sum_kernel(
    d_ptr: tl.tensor, rows_ptr: tl.tensor, weights_ptr: tl.tensor, bias_ptr: tl.tensor, ids_ptr: tl.tensor,
    y_ptr: tl.tensor, H: tl.constexpr, TOPK: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    handshake(PDL)
    token, column = tl.program_id(1), tl.program_id(0) * 1024 + tl.arange(0, 1024)
    y = tl.zeros((1024,), tl.float32)
    for choice in tl.static_range(TOPK):
        slot = token * TOPK + choice
        row = slot if rows_ptr is None else tl.load(rows_ptr + slot)
        d = tl.load(d_ptr + row * H + column, column < H).to(tl.float32)
        if bias_ptr is not None:
            d += tl.load(bias_ptr + tl.load(ids_ptr + slot) * H + column, column < H)
        y += d * tl.load(weights_ptr + slot)
    tl.store(y_ptr + token * H + column, y, column < H)


def refuse_unfit(layer: Layer) -> None:
    if 2 * layer.k % ACTIVATED_PIECE:
        raise ValueError(f"the peers' glue needs an intermediate size that is a multiple of {ACTIVATED_PIECE // 2}")
    if layer.m >= 2**16 or layer.m * layer.topk * max(layer.n, 2 * layer.k) >= 2**31:
        raise ValueError("the peers' glue cannot index so many tokens")


@dataclass
class Tiles:
    """As vLLM lists them: each tile's expert, its slots padded to its height, and the length of that list."""

    experts: Tensor
    slots: Tensor
    total: Tensor


class Sorted:
    """Launches the sort: into rows, or else into tiles of the one or two `heights`."""

    def __init__(self, layer: Layer, ids: Tensor, heights: Sequence[int], pdl: int) -> None:
        self.layer, self.ids, self.slots, self.pdl = layer, ids, ids.numel(), pdl
        slots, blocks = self.slots, triton.next_power_of_2(layer.experts)
        self.tiles: dict[int, Tiles] = {}
        tilings: list[object] = []
        for height in sorted(set(heights) - {0}):
            most = min(slots, slots // height + layer.experts)
            tiles = Tiles(ids.new_empty(most + blocks), ids.new_empty(most * height), ids.new_empty(1))
            tilings += [tiles.experts, tiles.slots, tiles.total, height]
            self.tiles[height] = tiles
        tilings += [None, None, None, 0] * (2 - len(self.tiles))
        by_row = [None if self.tiles else ids.new_empty(size) for size in (slots, slots, blocks + 1)]
        self.rows, self.experts, self.padded_offsets = by_row

        ranks = counters = None
        if slots > ONE_LAUNCH_SLOTS:
            ranks, counters = ids.new_empty(slots), ids.new_zeros(blocks * COUNTER_STRIDE.value)
            rank_kernel[(triton.cdiv(slots, 128),)](ids, ranks, counters, slots, pdl, launch_pdl=pdl > 0)
        chunk = max(128, triton.next_power_of_2(slots if ranks is None else triton.cdiv(slots, blocks)))
        sort_kernel[(blocks,)](ids, ranks, counters, *by_row, *tilings, slots, blocks, chunk, pdl, launch_pdl=pdl > 0)

    @property
    def offsets(self) -> Tensor:
        """Each expert's first row, and the number of rows."""
        assert self.padded_offsets is not None
        return self.padded_offsets[: self.layer.experts + 1]

    def spread(self, x: Tensor) -> Tensor:
        """A product over tiles gathers for itself."""
        if self.tiles:
            return x
        layer, pdl = self.layer, self.pdl
        a = x.new_empty(self.slots, layer.n)
        spread_kernel[triton.cdiv(layer.n, 1024), layer.m](
            x, self.rows, a, layer.n, layer.topk, triton.next_power_of_2(layer.topk), pdl, launch_pdl=pdl > 0
        )
        return a

    def activate(self, z: Tensor, bias: Tensor | None) -> Tensor:
        out = z.new_empty(self.slots, self.layer.k)
        gpt_oss, pdl = self.layer.activation == "gpt-oss", self.pdl
        activate_kernel[(triton.cdiv(z.numel(), 16 * ACTIVATED_PIECE),)](
            z, bias, self.experts, out, z.numel(), z.shape[1], gpt_oss, pdl, launch_pdl=pdl > 0
        )
        return out

    def sum(self, d: Tensor, weights: Tensor, bias: Tensor | None, y: Tensor) -> None:
        layer, pdl = self.layer, self.pdl
        assert d.is_contiguous() and d.dtype == torch.bfloat16
        sum_kernel[triton.cdiv(layer.n, 1024), layer.m](
            d, self.rows, weights, bias, self.ids, y, layer.n, layer.topk, pdl, launch_pdl=pdl > 0
        )
