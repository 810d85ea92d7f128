"""Humming, from the package humming-kernels (written against 0.1.21). A batch is a product over L experts."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from figures import Problem
from humming.forward import humming_forward
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config
from torch import Tensor

from peers.case import Case, Variant
from peers.rounding import fp8_per_token

Schedule = dict[str, Any]


def repacked_layer(
    case: Case, n_multiple: int, k_multiple: int, input_config: dict[str, str] | None = None
) -> HummingLayer:
    problem = case.problem
    scale_type = "float8e4m3" if problem.format == "nvfp4" else "float8e8m0"
    with torch.device("cuda"):
        layer = HummingLayer(
            shape_n=problem.n,
            shape_k=problem.k,
            weight_config={"dtype": "float4e2m1", "group_size": case.b.block, "scale_dtype": scale_type},
            input_config=input_config,
            pad_n_to_multiple=n_multiple,
            pad_k_to_multiple=k_multiple,
            num_experts=problem.batch if problem.batch > 1 else None,
            torch_dtype=case.a.dtype,
        )
    for parameter, source in ((layer.weight, case.b.codes), (layer.weight_scale, case.b.scales)):
        parameter.data = source.view(parameter.dtype).reshape(parameter.shape)
    layer.transform()
    return layer


def schedules(problem: Problem, default: Schedule) -> Iterator[Schedule]:
    """Humming's own choice and a few with more, smaller tiles."""

    def mma(block: tuple[int, int, int], warp: tuple[int, int], stream_k: bool, resident: int = 1) -> Schedule:
        tiles = {"mma_type": "mma", "block_shape": block, "warp_shape": (block[0], *warp)}
        return tiles | {"num_stages": 4, "use_stream_k": stream_k, "num_ctas_per_sm": resident}

    rows = 8 if problem.m <= 8 else 16 if problem.m <= 16 else 32
    if problem.m <= 32 and problem.k <= 1024:
        others = [mma((min(rows, 16), 64, 128), (32, 32), False), mma((min(rows, 16), 64, 256), (32, 64), False)]
    elif problem.m <= 32:
        others = [mma((rows, 64, 256), (64, 32), True), mma((rows, 128, 128), (64, 32), True, 2 if rows < 32 else 1)]
    else:
        others = [default | {"use_stream_k": not default.get("use_stream_k", True)}]
        if problem.m <= 64:
            others.append(mma((64, 64, 256), (32, 64), False))
    return (schedule for schedule in (default, *others) if problem.k % schedule["block_shape"][2] == 0)


def scheduled(case: Case, layer: HummingLayer, vary: Callable[[Schedule], Iterable[Schedule]]) -> Iterator[Variant]:
    """The schedules that `vary` makes of Humming's own. All use dependent launch, as fp4jit may."""
    problem = case.problem
    kind = "grouped_contiguous" if problem.batch > 1 else "dense"
    first_rows = torch.arange(problem.batch + 1, device="cuda") * problem.m if problem.batch > 1 else None
    compute = json.dumps({"gemm_type": kind})
    out = case.out.flatten(0, 1)
    tensor_scale = getattr(layer, "weight_scale_2", None)  # what is left once block scales are folded into FP8

    def launch(schedule: str, weights: Sequence[Tensor]) -> None:
        humming_forward(
            layer.humming_config,
            case.activations().flatten(0, 1),
            weight=weights[0],
            weight_scale=weights[1],
            weight_scale_2=tensor_scale,
            outputs=out,
            expert_layout=first_rows,
            locks=layer.locks,
            compute_config=compute,
            tuning_config=schedule,
            use_pdl=True,  # for the kernel that quantises A
        )

    default = get_heuristics_config(layer.humming_config, problem.batch * problem.m, gemm_type=kind)
    for schedule in dict.fromkeys(json.dumps(schedule | {"use_pdl": True}) for schedule in vary(default)):
        yield Variant(schedule, [layer.weight.data, layer.weight_scale.data], functools.partial(launch, schedule))


def variants(case: Case) -> Iterator[Variant]:
    return scheduled(case, repacked_layer(case, 128, 1), functools.partial(schedules, case.problem))


def untuned(case: Case) -> Variant:
    """Humming on its own heuristics, with the padding that vLLM asks of it."""
    return next(scheduled(case, repacked_layer(case, 256, 128), lambda default: [default]))


def untuned_fp8(case: Case) -> Variant:
    """The same with FP8 activations, which it quantises per token inside the call."""
    layer = repacked_layer(case, 256, 128, {"dtype": "float8e4m3"})
    return dataclasses.replace(next(scheduled(case, layer, lambda default: [default])), rounding=fp8_per_token)
