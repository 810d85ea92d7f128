"""Humming with FP8 activations. As in vLLM, its own kernel quantises per token, while it scatters or activates."""

from collections.abc import Iterator

import torch
from humming.forward import may_process_input
from torch import Tensor

from peers.moe.case import GPT_OSS_ALPHA, GPT_OSS_LIMIT, Quantising, Weights
from peers.moe.glue import Sorted
from peers.moe.humming_layer import VLLM_MULTIPLES, Humming, Schedule, fitting_height, producer_options, schedule_of
from peers.moe.pipeline import Operand
from peers.rounding import fp8_per_token

# In CUDA C++, of the gate `a` and the up value `b`.
SILU = "__fdividef(a * b, 1.f + __expf(-a))"
CAPPED_GATE, CAPPED_UP = f"fminf(a, {GPT_OSS_LIMIT}f)", f"fmaxf(fminf(b, {GPT_OSS_LIMIT}f), -{GPT_OSS_LIMIT}f)"
GPT_OSS = f"__fdividef({CAPPED_GATE} * ({CAPPED_UP} + 1.f), 1.f + __expf(-{GPT_OSS_ALPHA}f * {CAPPED_GATE}))"


def twice_as_deep(schedule: Schedule) -> Schedule:
    """A tile for 16-bit activations, with as many bytes along K."""
    return schedule | {name: (*schedule[name][:2], 2 * schedule[name][2]) for name in ("block_shape", "warp_shape")}


class HummingFp8(Humming):
    a_dtype = "float8e4m3"
    quantising = Quantising(fp8_per_token, product_dtype=torch.bfloat16)

    def other_schedules(self, product: int, tokens: int, default: Schedule) -> Iterator[Schedule]:
        if tokens <= 128:
            yield from map(twice_as_deep, super().other_schedules(product, tokens, default))
            return
        mean_rows, producer = tokens * self.layer.topk // self.layer.experts, producer_options(self.indexed)
        # It allows 128 rows in a tile of 256 columns, and 192 in one of 128.
        for tallest, width in ((128, 256), (96, 256), (192, 128)):
            block = fitting_height(mean_rows, tallest), width, 128
            yield schedule_of("wgmma", block, (width // 8, 128), 1, False) | producer
        yield schedule_of("wgmma", (fitting_height(mean_rows, 104), 128, 128), (32, 128), 2, False)
        yield schedule_of("wgmma", (fitting_height(mean_rows, 64), 256, 128), (32, 128), 2, False)

    def quantised(self, product: int, a: Tensor, order: Sorted, **options: object) -> Operand:
        config = self.config(product, self.padded(product, VLLM_MULTIPLES))
        codes, _, scales = may_process_input(config, a, use_pdl=order.pdl > 0, **options)
        return Operand(codes, scales)

    def spread(self, x: Tensor, order: Sorted) -> Operand:
        if order.rows is None:
            return self.quantised(0, x, order)
        return self.quantised(0, x, order, layout="scatter", scatter_idx=order.rows.view(len(x), -1))

    def activate(self, z: Tensor, bias: Tensor | None, order: Sorted) -> Operand:
        formula = GPT_OSS if self.weights.gpt_oss else SILU
        return self.quantised(1, z, order, activation_type="binary_interleaved", activation_impl=formula)


def contestant(name: str, weights: Weights) -> HummingFp8:
    return HummingFp8(name, weights)
