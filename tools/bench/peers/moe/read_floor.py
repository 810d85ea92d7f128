"""A kernel that only reads as many bytes as the codes and scales of the experts that a call uses, in one stretch."""
# mypy: disable-error-code="untyped-decorator"

import functools
from collections.abc import Container, Sequence

import torch
import triton
import triton.language as tl
from moe_suite import expert_bytes

from peers.moe.case import Case, Weights
from peers.moe.contestant import Entry
from peers.moe.glue import handshake

BLOCK_WORDS = 4096


@triton.jit
def read_kernel(words_ptr: tl.tensor, sink_ptr: tl.tensor, BLOCK: tl.constexpr, PDL: tl.constexpr) -> None:
    handshake(PDL)
    place = tl.arange(0, BLOCK)
    words = tl.load(words_ptr + tl.program_id(0).to(tl.int64) * BLOCK + place)
    tl.store(sink_ptr + place, words, words < 0)  # no word is negative, but this keeps the loads alive


class ReadFloor:
    def warm_up(self, case: Case, tiling: Sequence[int]) -> None:
        words = case.x.new_zeros(BLOCK_WORDS, dtype=torch.int32)
        read_kernel[(1,)](words, words, BLOCK_WORDS, 2, num_warps=8, launch_pdl=True)

    def entry(self, case: Case, failed: Container[str]) -> Entry:
        @functools.cache
        def blocks(routed: Case) -> int:
            return max(1, round(routed.mean_experts_used() * expert_bytes(case.layer) / (4 * BLOCK_WORDS)))

        shape = case.copies, blocks(case) * BLOCK_WORDS
        copies = torch.randint(2**31 - 1, shape, dtype=torch.int32, device=case.x.device)
        sink = copies.new_empty(BLOCK_WORDS)

        def launch(routed: Case, call: int) -> None:
            grid = (min(blocks(routed), blocks(case)),)
            read_kernel[grid](copies[call % case.copies], sink, BLOCK_WORDS, 2, num_warps=8, launch_pdl=True)

        return Entry(f"{4 * shape[1]} bytes", launch, writes_output=False)


def contestant(name: str, weights: Weights) -> ReadFloor:
    return ReadFloor()
