"""torch._grouped_mm, on weights that were widened to bf16 beforehand."""

from collections.abc import Sequence

import torch
from moe_suite import matrix_shape
from torch import Tensor

from peers.moe.case import Weights
from peers.moe.glue import Sorted
from peers.moe.pipeline import Operand, Pipeline, Tiling


class GroupedMm(Pipeline):
    adds_bias, widens = False, True

    def tilings(self, product: int, tokens: int) -> list[Tiling]:
        return [Tiling(matrix_shape(self.weights.layer, product), options="bf16 weights")]

    def repack(self, product: int, padded: tuple[int, int]) -> list[Tensor]:
        wide = torch.empty(self.weights.layer.experts, *padded, dtype=torch.bfloat16, device=self.weights.device)
        for expert, out in enumerate(wide):
            out.copy_(self.weights.matrix(product).values(expert))
        return [wide]

    def multiply(self, product: int, tiling: Tiling, w: Sequence[Tensor], a: Operand, order: Sorted) -> Tensor:
        return torch._grouped_mm(a.values, w[0].mT, order.offsets[1:])


def contestant(name: str, weights: Weights) -> GroupedMm:
    return GroupedMm(name, weights)
