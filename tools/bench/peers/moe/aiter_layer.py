"""aiter's fused_moe, on weights that were padded and shuffled beforehand, as an engine does when it loads them."""

import functools
import os
from collections.abc import Container, Sequence
from typing import Any

import torch
from aiter import ActivationType, QuantType, dtypes
from aiter.fused_moe import fused_moe
from aiter.ops.shuffle import shuffle_scale_a16w4, shuffle_weight, shuffle_weight_a16w4
from aiter.utility.fp4_utils import e8m0_shuffle
from torch import Tensor
from torch.nn.functional import pad

from peers.moe.case import UNQUANTISED, Case, Quantising, Weights
from peers.moe.contestant import Entry
from peers.rounding import rounded_by_rceil, rounded_to_mxfp8

SIZE_MULTIPLE = 256
UNIT_SCALE = 127
_MXFP8 = functools.partial(rounded_to_mxfp8, clipping=False)
# aiter's tables choose kernels, and with them how the intermediate is rounded and whether anything is quantised.
ARITHMETIC = {
    op: {
        f"{name} activations": Quantising(rounding),
        f"{name} activations, by way of bf16": Quantising(rounding, intermediate_dtype=torch.bfloat16),
        "16-bit activations": UNQUANTISED,
    }
    for op, name, rounding in (("mxfp4", "MXFP4", rounded_by_rceil), ("mxfp4-w4a8", "MXFP8", _MXFP8))
}


class FusedMoe:
    def __init__(self, weights: Weights) -> None:
        self.weights, self.layer = weights, weights.layer
        self.hidden_pad, self.intermediate_pad = -self.layer.n % SIZE_MULTIPLE, -self.layer.k % SIZE_MULTIPLE
        self.fp8 = self.layer.op == "mxfp4-w4a8"
        self.options: dict[str, Any] = {
            "activation": ActivationType.Swiglu if weights.gpt_oss else ActivationType.Silu,
            "quant_type": QuantType.per_1x32,
            "hidden_pad": self.hidden_pad,
            "intermediate_pad": self.intermediate_pad,
        }
        if self.fp8:
            self.options["gate_mode"] = "interleave"
            os.environ.setdefault("AITER_BF16_FP8_MOE_BOUND", "0")  # else FP8 begins at 256 tokens
        for product, bias in enumerate(weights.biases):
            if bias is not None:
                self.options[f"bias{product + 1}"] = self.padded(product, bias.float()[..., None], 0)[..., 0]

    def padded(self, product: int, matrix: Tensor, columns: int, filler: int = 0) -> Tensor:
        """[E, N, ...] with aiter's rows, and so many more columns. Its w13 has all gates first."""
        if product:
            return pad(matrix, (0, columns, 0, self.hidden_pad), value=filler)
        halves = matrix.unflatten(1, (-1, 2)).transpose(1, 2)
        return pad(halves, (0, columns, 0, self.intermediate_pad), value=filler).flatten(1, 2).contiguous()

    def shuffled(self) -> dict[str, Tensor]:
        """A fresh copy. A clone would lose the mark by which fused_moe knows shuffled codes."""
        operands: dict[str, Tensor] = {}
        for product, values in enumerate((self.hidden_pad, self.intermediate_pad)):
            matrix, gated = self.weights.matrix(product), product == 0
            codes = self.padded(product, matrix.codes, values // 2).view(dtypes.fp4x2)
            scales = self.padded(product, matrix.scales, values // 32, UNIT_SCALE).flatten(0, 1)
            if self.fp8:
                codes = shuffle_weight_a16w4(codes, 16, gated)
                scales = shuffle_scale_a16w4(scales, self.layer.experts, gated)
            else:
                codes, scales = shuffle_weight(codes, layout=(16, 16)), e8m0_shuffle(scales)
            operands |= {f"w{product + 1}": codes, f"w{product + 1}_scale": scales.view(dtypes.fp8_e8m0)}
        return operands

    def warm_up(self, case: Case, tiling: Sequence[int]) -> None:
        self.entry(case, ())

    def entry(self, case: Case, failed: Container[str]) -> Entry:
        copies = [self.shuffled() for _ in range(case.copies)]
        x = pad(case.x, (0, self.hidden_pad))  # engines pad it within the step before
        latest: list[Tensor] = []

        def launch(case: Case, call: int) -> None:
            routing = {"topk_weight": case.topk_weights[call], "topk_ids": case.topk_ids[call]}
            latest[:] = [fused_moe(x, **copies[call % len(copies)], **routing, **self.options)[:, : self.layer.n]]

        launch(case, case.calls - 1)
        choices = ARITHMETIC[self.layer.op]
        nearest = min(choices, key=lambda name: float((latest[0] - case.reference(choices[name])).norm()))
        return Entry(nearest, launch, quantising=choices[nearest], own_output=latest)


def contestant(name: str, weights: Weights) -> FusedMoe:
    return FusedMoe(weights)
