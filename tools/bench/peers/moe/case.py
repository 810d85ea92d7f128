"""A layer's random weights and routing, and the result that every contestant must give."""

import functools
import math
from dataclasses import dataclass

import torch
from figures import Layer
from moe_suite import block_size, graph_calls, hot_experts, matrix_shape, weight_copies
from torch import Tensor

from peers.case import E2M1
from peers.rounding import Rounding, unrounded

TOLERANCE = 0.02  # in norm, and of the largest output
# A quantised intermediate near a tie can round either way in two correct layers.
QUANTISED_TOLERANCES = 0.035, 0.2
GPT_OSS_LIMIT, GPT_OSS_ALPHA = 7.0, 1.702


@dataclass(frozen=True)
class Quantising:
    """What a contestant does to x and to the intermediate, and the types through which the latter passes first."""

    rounding: Rounding = unrounded
    product_dtype: torch.dtype = torch.float32
    intermediate_dtype: torch.dtype = torch.float32


UNQUANTISED = Quantising()


def routing(layer: Layer, calls: int, skewed: bool, device: str) -> tuple[Tensor, Tensor]:
    """Ids and weights, [call, token, topk]. A token takes the experts whose index hashes highest under fmix32."""
    h = torch.arange(1, calls * layer.m * layer.experts + 1, device=device)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        h = (h ^ h >> shift) * factor & 0xFFFFFFFF
    h = h.view(-1, layer.experts)
    if skewed:
        hot = torch.zeros(layer.experts, dtype=torch.bool, device=device)
        hot[hot_experts(layer)] = True
        half = math.ceil(layer.topk / 2)
        # Hot and cold experts alternate. With an odd topk, every other token leaves out its first, not its last.
        pairs = torch.stack([h.masked_fill(others, -1).topk(half).indices for others in (~hot, hot)], -1).flatten(1)
        odd = torch.arange(len(h), device=device)[:, None] % 2 == 1
        ids = torch.where(odd, pairs[:, -layer.topk :], pairs[:, : layer.topk])
    else:
        ids = h.topk(layer.topk).indices
    weights = (h.gather(1, ids) & 0xFFFF) + 1.0
    shape = calls, layer.m, layer.topk
    return ids.int().view(shape), (weights / weights.sum(-1, keepdim=True)).view(shape)


@functools.cache
def byte_values(device: torch.device) -> Tensor:
    signed = E2M1 + tuple(-value for value in E2M1)
    return torch.tensor([(low, high) for high in signed for low in signed], device=device)


@dataclass
class Matrix:
    """All experts' codes (even k in the low nibble), block scales, and NVFP4's global scales."""

    codes: Tensor
    scales: Tensor
    factors: Tensor | None

    def values(self, expert: int) -> Tensor:
        codes, scales = self.codes[expert], self.scales[expert]
        if self.factors is None:
            scales = torch.exp2(scales.float() - 127)
        else:
            scales = scales.view(torch.float8_e4m3fn).float() * self.factors[expert]
        values = byte_values(codes.device)[codes.int()].view(*scales.shape, -1)
        return (values * scales[..., None]).flatten(1)


class Weights:
    """Of w13 (0) and w2 (1). In w13, even rows are the gate. A matrix is drawn when it is first needed."""

    def __init__(self, layer: Layer, device: str) -> None:
        self.layer, self.device = layer, device
        self.gpt_oss = layer.activation == "gpt-oss"
        self.matrices: dict[int, Matrix] = {}
        self.biases = [self.drawn_bias(product) if self.gpt_oss else None for product in (0, 1)]

    def drawn_bias(self, product: int) -> Tensor:
        generator = torch.Generator(self.device).manual_seed(2 + product)
        shape = self.layer.experts, matrix_shape(self.layer, product)[0]
        return torch.randn(shape, dtype=torch.bfloat16, device=self.device, generator=generator)

    def matrix(self, product: int) -> Matrix:
        if product not in self.matrices:
            generator = torch.Generator(self.device).manual_seed(product)
            experts, (n, k) = self.layer.experts, matrix_shape(self.layer, product)

            def draw(low: int, high: int, values_per_byte: int) -> Tensor:
                shape = experts, n, k // values_per_byte
                return torch.randint(low, high, shape, dtype=torch.uint8, device=self.device, generator=generator)

            nvfp4 = self.layer.format == "nvfp4"
            self.matrices[product] = Matrix(
                draw(0, 256, 2),
                draw(*((0x18, 0x30) if nvfp4 else (119, 123)), block_size(self.layer)),
                (1 + torch.rand(experts, device=self.device, generator=generator)) / 20 if nvfp4 else None,
            )
        return self.matrices[product]

    def product(self, product: int, expert: int, a: Tensor) -> Tensor:
        c, bias = a @ self.matrix(product).values(expert).T, self.biases[product]
        return c if bias is None else c + bias[expert]

    def activated(self, gate: Tensor, up: Tensor) -> Tensor:
        if not self.gpt_oss:
            return torch.nn.functional.silu(gate) * up
        gate, up = gate.clamp(max=GPT_OSS_LIMIT), up.clamp(-GPT_OSS_LIMIT, GPT_OSS_LIMIT)
        return gate * torch.sigmoid(GPT_OSS_ALPHA * gate) * (up + 1)

    def expert_output(self, expert: int, x: Tensor, quantising: Quantising) -> Tensor:
        z = self.product(0, expert, quantising.rounding(x)).to(quantising.product_dtype).float()
        intermediate = self.activated(z[:, ::2], z[:, 1::2]).to(quantising.intermediate_dtype)
        return self.product(1, expert, quantising.rounding(intermediate))


class Case:
    """The calls of one graph. They share x and y, and each has its own routing."""

    def __init__(self, layer: Layer, weights: Weights, cache_bytes: int, skewed: bool = False) -> None:
        self.layer, self.weights, self.cache_bytes = layer, weights, cache_bytes
        self.calls = graph_calls(layer, cache_bytes)
        self.copies = weight_copies(layer, cache_bytes)
        ids, shares = routing(layer, self.calls, skewed, weights.device)
        # Clones are aligned alike, so that every call takes the same kernels.
        self.topk_ids, self.topk_weights = list(map(torch.clone, ids)), list(map(torch.clone, shares))
        generator = torch.Generator(weights.device).manual_seed(layer.m)
        self.x = torch.randn(layer.m, layer.n, device=weights.device, generator=generator).bfloat16()
        self.y = torch.empty_like(self.x)
        self.references: dict[Quantising, Tensor] = {}

    def mean_experts_used(self) -> float:
        ids = torch.stack(self.topk_ids).flatten(1).long()
        return int(ids.new_zeros(self.calls, self.layer.experts).scatter(1, ids, 1).sum()) / self.calls

    def reference(self, quantising: Quantising) -> Tensor:
        """Of the last call, in fp32."""
        x, ids, shares = self.x.float(), self.topk_ids[-1], self.topk_weights[-1]
        y = torch.zeros_like(x)
        for expert in sorted(set(ids.flatten().tolist())):
            token, choice = torch.where(ids == expert)
            y[token] += shares[token, choice, None] * self.weights.expert_output(expert, x[token], quantising)
        return y

    def poison(self) -> None:
        self.y.fill_(math.nan)

    def check(self, quantising: Quantising = UNQUANTISED) -> None:
        if quantising not in self.references:
            self.references[quantising] = self.reference(quantising)
        reference = self.references[quantising]
        error = self.y - reference
        overall, worst = float(error.norm() / reference.norm()), float(error.abs().max() / reference.abs().max())
        most_overall, most_worst = (TOLERANCE, TOLERANCE) if quantising == UNQUANTISED else QUANTISED_TOLERANCES
        if not (overall < most_overall and worst < most_worst):
            raise ValueError(f"wrong result: the error is {overall:.3g} in norm, and {worst:.3g} of the largest output")
