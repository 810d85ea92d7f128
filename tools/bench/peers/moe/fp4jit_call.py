"""fp4jit's public Python call, on experts that were repacked to the `native` layouts."""

import dataclasses
import functools
from collections.abc import Container, Sequence

import torch
from figures import keywords_of

import fp4jit
from peers import name_and_op
from peers.moe.case import GPT_OSS_LIMIT, Case, Quantising, Weights
from peers.moe.contestant import Entry
from peers.rounding import our_rounding_of


def repacked(weights: Weights) -> fp4jit.Experts:
    layer, w13, w2 = weights.layer, weights.matrix(0), weights.matrix(1)
    experts = fp4jit.Experts(
        *(fp4jit.Fp4Tensor(w.codes, w.scales, format=layer.format) for w in (w13, w2)),
        activation=layer.activation,
        gate_layout="interleaved",
        limit=GPT_OSS_LIMIT if weights.gpt_oss else None,
        w13_bias=weights.biases[0],
        w2_bias=weights.biases[1],
        w13_global=None if w13.factors is None else w13.factors[:, None].repeat(1, 2),
        w2_global=w2.factors,
    )
    return fp4jit.repack(experts)


def copy_of(experts: fp4jit.Experts) -> fp4jit.Experts:
    w13, w2 = (
        dataclasses.replace(w, codes=w.codes.clone(), scales=w.scales.clone()) for w in (experts.w13, experts.w2)
    )
    return dataclasses.replace(experts, w13=w13, w2=w2)


class Ours:
    def __init__(self, op: str) -> None:
        self.keywords = keywords_of(op)
        intermediate_dtype = torch.bfloat16 if op == "mxfp4-w4a8" else torch.float32
        self.quantising = Quantising(our_rounding_of(op), intermediate_dtype=intermediate_dtype)

    def run_layer(self, copies: Sequence[fp4jit.Experts], case: Case, call: int) -> None:
        experts = copies[call % len(copies)]
        fp4jit.moe(case.x, experts, case.topk_ids[call], case.topk_weights[call], out=case.y, **self.keywords)

    def warm_up(self, case: Case, tiling: Sequence[int]) -> None:
        self.run_layer([repacked(case.weights)], case, 0)

    def entry(self, case: Case, failed: Container[str]) -> Entry:
        first = repacked(case.weights)
        copies = [first, *(copy_of(first) for _ in range(case.copies - 1))]
        choice = fp4jit.explain_moe(case.x, first, case.layer.topk, **self.keywords)
        return Entry(
            choice.config, functools.partial(self.run_layer, copies), choice.origin, quantising=self.quantising
        )


def contestant(name: str, weights: Weights) -> Ours:
    return Ours(name_and_op(name, weights.layer.op)[1])
