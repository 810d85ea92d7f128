"""cuBLAS, on weights that were widened beforehand: to 16 bits, or to FP8."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from peers.case import Case, Variant
from peers.rounding import E4M3_MAX, fp8_codes, fp8_per_tensor


def untuned(case: Case) -> Variant:
    def launch(weights: Sequence[Tensor]) -> None:
        if case.problem.batch == 1:
            torch.mm(case.activations()[0], weights[0][0].T, out=case.out[0])
        else:
            torch.bmm(case.activations(), weights[0].mT, out=case.out)

    return Variant("16-bit weights", [case.b.values], launch)


def untuned_fp8(case: Case) -> Variant:
    """The product alone. Each operand has one scale, since with a scale per row PyTorch may run a kernel of its own."""
    a, a_scale = fp8_codes(case.a[0], case.a.abs().amax())
    # A power of two keeps the weights exact.
    b_scale = torch.exp2(torch.log2(case.b.values.abs().amax().float() / E4M3_MAX).ceil())
    b = (case.b.values[0] / b_scale).to(torch.float8_e4m3fn)
    out = case.out[0]

    def launch(weights: Sequence[Tensor]) -> None:
        torch._scaled_mm(a, weights[0].T, a_scale, b_scale, out_dtype=out.dtype, out=out)

    return Variant("FP8 operands", [b], launch, rounding=fp8_per_tensor)


def variants(case: Case) -> Iterator[Variant]:
    yield untuned(case)
