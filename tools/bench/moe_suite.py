"""The layers of moe.py: the benchmark's 20 problems, other models, and how many calls and copies time them."""

import dataclasses
import math
import re

from figures import Layer

OPS = ("mxfp4-w4a16", "nvfp4-w4a16")
CALLS = {1: 64, 16: 64, 128: 32, 1024: 16, 8192: 8}  # in one graph, for up to so many tokens
TOKENS = tuple(CALLS)
CACHES_OF_WEIGHTS = 4
LEAST_COPIES, MOST_COPIES = 2, 320

# Experts, experts per token, hidden size and intermediate size. A shared expert is left out.
SIZES = {
    "gpt-oss-20b": (32, 4, 2880, 2880),
    "gpt-oss-120b": (128, 4, 2880, 2880),
    "deepseek-r1-tp8": (256, 8, 7168, 256),
    "qwen3-30b-a3b": (128, 8, 2048, 768),
    "deepseek-r1": (256, 8, 7168, 2048),
    "deepseek-v4-flash": (256, 6, 4096, 2048),
    "kimi-k2-tp8": (384, 8, 7168, 256),
    "llama-4-scout": (16, 1, 5120, 8192),
    "minimax-m2": (256, 8, 3072, 1536),
    "mixtral-8x7b": (8, 2, 4096, 14336),
    "qwen3-235b-a22b": (128, 8, 4096, 1536),
    "qwen3.5-397b": (512, 10, 4096, 1024),
}
BENCHMARK_MODELS = tuple(SIZES)[:4]


def layer_of(model: str, tokens: int, op: str | None = None) -> Layer:
    """`model` is a name in SIZES, or the four sizes as ExKxHxI."""
    if model in SIZES:
        experts, topk, hidden, intermediate = SIZES[model]
    elif re.fullmatch(r"[1-9]\d*(x[1-9]\d*){3}", model):
        experts, topk, hidden, intermediate = map(int, model.split("x"))
    else:
        raise ValueError(f"the model '{model}' is neither sizes like 128x8x2048x768 nor one of {', '.join(SIZES)}")
    op = op or ("nvfp4-w4a16" if model.startswith("qwen") else "mxfp4-w4a16")
    activation = "gpt-oss" if model.startswith("gpt-oss") else "silu"
    layer = Layer(op, tokens, hidden, intermediate, model=model, experts=experts, topk=topk, activation=activation)
    if tokens < 1:
        raise ValueError(f"a layer needs at least one token, not {tokens}")
    if topk > experts:
        raise ValueError(f"{model} gives a token {topk} experts, but has only {experts}")
    if hidden % block_size(layer) or intermediate % block_size(layer):
        raise ValueError(f"{op} needs the last two sizes of {model} to be multiples of {block_size(layer)}")
    return layer


def without_tokens(layer: Layer) -> Layer:
    """Equal for the layers that share their weights."""
    return dataclasses.replace(layer, m=0)


def block_size(layer: Layer) -> int:
    return 16 if layer.format == "nvfp4" else 32


def matrix_shape(layer: Layer, product: int) -> tuple[int, int]:
    """N and K of an expert's w13 (0) or w2 (1)."""
    return (layer.n, layer.k) if product else (2 * layer.k, layer.n)


def expert_bytes(layer: Layer, widened: bool = False) -> int:
    """Its codes and scales, or its values in bf16."""
    values = 3 * layer.n * layer.k
    return 2 * values if widened else values // 2 + values // block_size(layer)


def weight_copies(layer: Layer, cache_bytes: int, widened: bool = False) -> int:
    """Enough that no call finds its experts in the cache."""
    experts_used = layer.experts * (1 - (1 - layer.topk / layer.experts) ** layer.m)
    copies = math.ceil(CACHES_OF_WEIGHTS * cache_bytes / (experts_used * expert_bytes(layer, widened)))
    return min(MOST_COPIES, max(LEAST_COPIES, copies))


def graph_calls(layer: Layer, cache_bytes: int) -> int:
    usual = next((calls for tokens, calls in CALLS.items() if layer.m <= tokens), min(CALLS.values()))
    return max(usual, weight_copies(layer, cache_bytes))


def hot_experts(layer: Layer) -> list[int]:
    """Those that get half of all slots under skewed routing: a tenth, evenly spaced, or as many as a token needs."""
    half = math.ceil(layer.topk / 2)
    count = max(round(layer.experts / 10), half)
    if layer.experts - count < half:
        raise ValueError(f"{layer.model} has too few experts for --skew")
    return [(2 * place + 1) * layer.experts // (2 * count) for place in range(count)]
