"""fp4jit's public Python call, on weights that were repacked to the `native` layouts."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from figures import keywords_of
from torch import Tensor

import fp4jit
from peers.case import Case, Variant
from peers.rounding import our_rounding_of


def repacked(case: Case) -> fp4jit.Fp4Tensor:
    plain = fp4jit.Fp4Tensor(case.b.codes[0], case.b.scales[0].view(torch.uint8), format=case.problem.format)
    return fp4jit.repack(plain)


def variant_of(
    op: str, b: fp4jit.Fp4Tensor, choice: fp4jit.Explanation, call: Callable[[fp4jit.Fp4Tensor], object]
) -> Variant:
    def launch(weights: Sequence[Tensor]) -> None:
        call(dataclasses.replace(b, codes=weights[0], scales=weights[1]))

    return Variant(choice.config, [b.codes, b.scales], launch, choice.origin, our_rounding_of(op))


def untuned(case: Case, op: str) -> Variant:
    a, b, out, keywords = case.a[0], repacked(case), case.out[0], keywords_of(op)
    choice = fp4jit.explain(a, b, **keywords)
    return variant_of(op, b, choice, lambda weights: fp4jit.gemm(a, weights, out=out, **keywords))


def tuned(case: Case, op: str, database: Path) -> Variant:
    """A plan keeps its kernel, so the database is gone again before any untuned call."""
    a, b, out = case.a[0], repacked(case), case.out[0]
    fp4jit.configure(databases=[database])
    try:
        plan = fp4jit.prepare(a, b, **keywords_of(op))
    finally:
        fp4jit.configure(databases=[])
    if plan.explanation.origin != "exact":
        raise ValueError(f"{database} has no entry for it; tune what --list --sample prints for this seed")
    return variant_of(op, b, plan.explanation, lambda weights: plan(a, weights, out=out))
