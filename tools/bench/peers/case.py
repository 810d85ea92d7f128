"""A problem's random operands, and the result that every peer must give."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from figures import Problem
from torch import Tensor

from peers.rounding import Rounding, rounding_of
from peers.triton_kernels import round_activations

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Loose enough for peers that add partial sums in 16 bits. The second bound catches a few bad elements.
MEAN_TOLERANCE, ELEMENT_TOLERANCE = 0.015, 0.1


@dataclass
class Variant:
    """`launch(weights)` writes the case's output. A peer's variants for one case share their weights."""

    label: str
    weights: Sequence[Tensor]
    launch: Callable[[Sequence[Tensor]], object]
    origin: str = ""
    rounding: Rounding | None = None  # of A, unless it is that of the case's op


class Fp4:
    """Random codes (even k in the low nibble), block scales, and the values that they stand for: [L, rows, K]."""

    def __init__(self, problem: Problem, rows: int, device: str) -> None:
        def draw(low: int, high: int, values_per_byte: int) -> Tensor:
            shape = (problem.batch, rows, problem.k // values_per_byte)
            return torch.randint(low, high, shape, dtype=torch.uint8, device=device)

        self.dtype = torch.float16 if problem.op == "nvfp4" else torch.bfloat16
        self.codes = draw(0, 256, 2)
        if problem.format == "nvfp4":
            self.block = 16
            self.scales = draw(0x18, 0x30, self.block).view(torch.float8_e4m3fn)
        else:
            self.block = 32
            self.scales = draw(120, 124, self.block)

    @functools.cached_property
    def values(self) -> Tensor:
        is_exponent = self.scales.dtype == torch.uint8
        factors = (torch.exp2(self.scales.float() - 127) if is_exponent else self.scales).to(self.dtype)
        table = torch.tensor(E2M1 + tuple(-value for value in E2M1), dtype=self.dtype, device=self.codes.device)
        nibbles = torch.stack((self.codes & 15, self.codes >> 4), -1).flatten(-2)
        return (table[nibbles.int()].unflatten(-1, (-1, self.block)) * factors[..., None]).flatten(-2)


class Case:
    def __init__(self, problem: Problem, device: str = "cuda") -> None:
        torch.manual_seed(1)
        self.problem = problem
        self.b = Fp4(problem, problem.n, device)
        # With `nvfp4` a peer may take A packed or already widened to fp16, which favours it.
        self.packed_a = Fp4(problem, problem.m, device)
        if problem.op == "nvfp4":
            self.a = self.packed_a.values
        else:
            self.a = torch.randn(problem.batch, problem.m, problem.k, dtype=torch.bfloat16, device=device)
        self.out = self.a.new_empty(problem.batch, problem.m, problem.n)
        self.rounded = torch.empty_like(self.a)
        self.references: dict[Rounding, Tensor] = {}

    def activations(self) -> Tensor:
        """What a kernel for 16-bit activations multiplies. For `mxfp4` this launches the kernel that rounds them."""
        if self.problem.op != "mxfp4":
            return self.a
        round_activations(self.a, self.rounded)
        return self.rounded

    def poison(self) -> None:
        self.out.fill_(float("nan"))

    def reference(self, rounding: Rounding) -> Tensor:
        if rounding not in self.references:
            self.references[rounding] = rounding(self.a) @ self.b.values.float().mT
        return self.references[rounding]

    def check(self, rounding: Rounding | None = None) -> None:
        reference = self.reference(rounding or rounding_of(self.problem.op))
        error = (self.out.float() - reference).abs()
        typical = reference.square().mean().sqrt()
        mean = float(error.square().mean().sqrt() / typical)
        worst = float((error / (reference.abs() + typical)).max())
        if not (mean < MEAN_TOLERANCE and worst < ELEMENT_TOLERANCE):
            raise ValueError(f"wrong result: the relative error is {mean:.3g} overall and {worst:.3g} at worst")
