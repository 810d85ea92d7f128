"""Humming, from the package humming-kernels (written against 0.1.21): over tiles of slots, or over sorted rows."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from humming import ops
from humming.config import GemmType, LayerConfig
from humming.forward import humming_forward
from humming.schema import HummingInputSchema, HummingWeightSchema
from humming.transform import prepare_layer_config, transform_humming_tensors
from humming.tune import get_heuristics_config
from humming.tune.sm90_policies import fit_sm90_tile
from moe_suite import block_size, matrix_shape
from torch import Tensor

from peers.moe import INDEXED, INDEXED_FP8, MOST_TILINGS
from peers.moe.case import Weights
from peers.moe.glue import Sorted
from peers.moe.pipeline import Operand, Pipeline, Tiling

Schedule = dict[str, Any]
VLLM_MULTIPLES = (256, 128)  # to which vLLM pads N and K


def schedule_of(
    mma: str, block: tuple[int, int, int], warp: tuple[int, int], resident: int, stream_k: bool, stages: int = 4
) -> Schedule:
    tiles = {"mma_type": mma, "block_shape": block, "warp_shape": (block[0], *warp)}
    return tiles | {"num_stages": stages, "num_ctas_per_sm": resident, "use_stream_k": stream_k}


def small_schedules(tokens: int, height: int, long_k: bool) -> Iterator[Schedule]:
    """Small tiles, several to an SM."""
    yield schedule_of("mma", (height, 128, 64), (64, 32), 4 if height <= 16 else 3, long_k)
    yield schedule_of("mma", (height, 64, 64), (32, 32), 4, False, stages=6)
    if tokens == 1:
        yield schedule_of("mma", (height, 64, 128), (32, 32), 3, False, stages=5)
        yield schedule_of("mma", (height, 64, 128), (32, 32), 2, True)
        yield schedule_of("mma", (height, 64, 256), (32, 64), 2, False)
    else:
        yield schedule_of("mma", (height, 128, 128), (64, 32), 2, long_k)
        yield schedule_of("wgmma", (height, 128, 64), (32, 64), 4, long_k, stages=6)
        yield schedule_of("wgmma", (height, 256, 64), (64, 64), 4 if height <= 8 else 3, long_k)


def fitting_height(mean_rows: int, tallest: int) -> int:
    usual = max(1, mean_rows + 2 * math.sqrt(mean_rows))  # few experts have more rows
    return 8 * math.ceil(usual / math.ceil(usual / tallest) / 8)


def producer_options(indexed: bool) -> Schedule:
    producer: Schedule = {"use_warp_spec": True, "use_tma": True, "smem_reuse_mode": "none"}
    producer |= {"producer_stage_unroll": 1, "wgmma_split_issue_wait": True}
    return producer | ({"use_tma_a": False, "use_tma_c": False} if indexed else {"raster_group_m": 4})


def large_schedules(mean_rows: int, indexed: bool) -> Iterator[Schedule]:
    """Tiles whose height fits an expert's rows."""
    tall, short, producer = fitting_height(mean_rows, 192), fitting_height(mean_rows, 104), producer_options(indexed)
    yield schedule_of("wgmma", (tall, 256, 64), (32, 64), 1, False) | producer
    yield schedule_of("wgmma", (short, 128, 64), (32, 64), 3 if short <= 64 else 2, False)
    if mean_rows <= 64:
        yield schedule_of("wgmma", (min(short, 48), 256, 64), (32, 64), 2, False)
    else:
        yield schedule_of("wgmma", (short, 256, 64), (32, 64), 1, False) | producer


class Humming(Pipeline):
    a_dtype = "bfloat16"

    def __init__(self, name: str, weights: Weights) -> None:
        super().__init__(name, weights)
        self.layer, self.indexed = weights.layer, name in (INDEXED, INDEXED_FP8)
        self.kind = "indexed" if self.indexed else "grouped_contiguous"
        self.locks = torch.zeros(ops.get_stream_k_locks_numel(), dtype=torch.int32, device=weights.device)
        # Folding block scales into FP8 leaves a scale for each expert too.
        has_global_scales = self.layer.format == "nvfp4" or self.a_dtype != "bfloat16"
        self.extras = ["weight_scale_2"] * has_global_scales + ["bias"] * weights.gpt_oss
        self.configs: dict[tuple[int, tuple[int, int]], LayerConfig] = {}

    def padded(self, product: int, multiples: tuple[int, int]) -> tuple[int, int]:
        n, k = matrix_shape(self.layer, product)
        return n + -n % multiples[0], k + -k % multiples[1]

    def config(self, product: int, padded: tuple[int, int]) -> LayerConfig:
        if (product, padded) not in self.configs:
            scales = {"bs_dtype": "float8e8m0"}
            if self.layer.format == "nvfp4":
                scales = {"bs_dtype": "float8e4m3", "weight_scale_2_type": "tensor"}
            schema = HummingWeightSchema(b_dtype="float4e2m1", weight_scale_group_size=block_size(self.layer), **scales)
            self.configs[product, padded] = prepare_layer_config(
                *matrix_shape(self.layer, product),
                weight_schema=schema,
                input_schema=HummingInputSchema(a_dtype=self.a_dtype),
                num_experts=self.layer.experts,
                pad_n_to_multiple=padded[0],
                pad_k_to_multiple=padded[1],
                torch_dtype=torch.bfloat16,
                has_bias=self.weights.gpt_oss,
            )
        return self.configs[product, padded]

    def tiling(self, padded: tuple[int, int], schedule: Schedule) -> Tiling:
        height = schedule["block_shape"][0] if self.indexed else 0
        return Tiling(padded, height, json.dumps(schedule | {"use_pdl": True}, sort_keys=True))

    def other_schedules(self, product: int, tokens: int, default: Schedule) -> Iterator[Schedule]:
        if tokens > 128:
            yield from large_schedules(tokens * self.layer.topk // self.layer.experts, self.indexed)
        elif self.indexed:
            yield from small_schedules(tokens, default["block_shape"][0], matrix_shape(self.layer, product)[1] > 1024)

    def tilings(self, product: int, tokens: int) -> list[Tiling]:
        rows, padded = tokens * self.layer.topk, self.padded(product, VLLM_MULTIPLES)
        default = get_heuristics_config(self.config(product, padded), rows, gemm_type=self.kind)
        tilings = [self.tiling(padded, default)]
        for schedule in self.other_schedules(product, tokens, default):
            _, width, depth = schedule["block_shape"]
            padded = self.padded(product, (max(128, width), depth))
            fitted = fit_sm90_tile(self.config(product, padded), schedule, gemm_type=GemmType(self.kind))
            tilings.append(self.tiling(padded, fitted))
        return list(dict.fromkeys(tilings))[:MOST_TILINGS]

    def repack(self, product: int, padded: tuple[int, int]) -> list[Tensor]:
        w = self.weights.matrix(product)
        scales = w.scales.view(torch.float8_e8m0fnu if w.factors is None else torch.float8_e4m3fn)
        extras = {"weight_scale_2": w.factors, "bias": self.weights.biases[product]}
        plain = {"weight": w.codes.view(torch.int32), "weight_scale": scales}
        plain |= {name: tensor for name, tensor in extras.items() if tensor is not None}
        repacked = transform_humming_tensors(self.config(product, padded), plain)
        return [repacked[name] for name in ("weight", "weight_scale", *self.extras)]

    def multiply(self, product: int, tiling: Tiling, w: Sequence[Tensor], a: Operand, order: Sorted) -> Tensor:
        routes: dict[str, object]
        if self.indexed:
            tiles = order.tiles[tiling.height]
            routes = {"sorted_ids": tiles.slots, "expert_ids": tiles.experts, "num_tokens_padded": tiles.total}
            routes["top_k"] = order.slots // len(a.values)
        else:
            routes = {"expert_layout": order.offsets}
        out: Tensor = humming_forward(
            self.config(product, tiling.padded),
            a.values,
            *w[:2],
            **dict(zip(self.extras, w[2:], strict=True)),
            **routes,
            input_scale=a.scales,
            outputs=a.values.new_empty(order.slots, matrix_shape(self.layer, product)[0], dtype=torch.bfloat16),
            locks=self.locks,
            compute_config=json.dumps({"gemm_type": self.kind}),
            tuning_config=tiling.options,
        )
        return out


def contestant(name: str, weights: Weights) -> Humming:
    return Humming(name, weights)
