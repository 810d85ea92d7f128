#!/usr/bin/env python3
"""One decode step of a model with Llama-3-8B's sizes and random weights, in bf16 and with fp4jit's layers.

The step is plain PyTorch under a graph, with q, k and v fused, and gate and up fused, as engines have them. The output
head stays bf16. The linear layers are also timed alone. Every layer has weights of its own, so none stay in the cache.
"""

import argparse
import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from graph_time import replay_ms
from torch import Tensor, nn
from torch.nn import functional

import fp4jit
from fp4jit.torch import Linear, swap_linears

HIDDEN, INTERMEDIATE, HEADS, KV_HEADS, HEAD, VOCABULARY = 4096, 14336, 32, 8, 128, 128256
BF16: dict[str, Any] = {"device": "cuda", "dtype": torch.bfloat16}


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(HIDDEN, (HEADS + 2 * KV_HEADS) * HEAD, bias=False, **BF16)
        self.o = nn.Linear(HIDDEN, HIDDEN, bias=False, **BF16)
        self.gate_up = nn.Linear(HIDDEN, 2 * INTERMEDIATE, bias=False, **BF16)
        self.down = nn.Linear(INTERMEDIATE, HIDDEN, bias=False, **BF16)
        self.norms = nn.Parameter(torch.ones(2, HIDDEN, **BF16))

    def forward(self, x: Tensor, cache: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = self.qkv(functional.rms_norm(x, (HIDDEN,), self.norms[0])).unflatten(-1, (-1, HEAD))
        qk = heads[:, : HEADS + KV_HEADS]
        qk = torch.addcmul(qk * cos, qk.roll(HEAD // 2, -1), sin)
        cache[0, :, :, -1], cache[1, :, :, -1] = qk[:, HEADS:], heads[:, HEADS + KV_HEADS :]
        # The query heads that share a key head are its query positions.
        queries = qk[:, :HEADS].unflatten(1, (KV_HEADS, -1))
        x = x + self.o(functional.scaled_dot_product_attention(queries, cache[0], cache[1]).flatten(1))
        gate, up = self.gate_up(functional.rms_norm(x, (HIDDEN,), self.norms[1])).chunk(2, -1)
        result: Tensor = x + self.down(functional.silu(gate) * up)
        return result


def inputs_of(linear: nn.Linear | Linear, batch: int) -> Tensor:
    return torch.randn(batch, linear.in_features, **BF16)


def compile_in_parallel(layer: nn.Module, batches: list[int]) -> Counter[str]:
    """Counts where the variants come from."""

    def origin(linear: Linear, batch: int) -> str:
        return fp4jit.prepare(inputs_of(linear, batch), linear.fp4_weight, op=linear.op).explanation.origin

    linears = [child for child in layer.children() if isinstance(child, Linear)]
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(origin, linear, batch) for linear in linears for batch in batches]
    return Counter(future.result() for future in futures)


def step(layers: nn.ModuleList, head: nn.Linear, x: Tensor, caches: Tensor, rotation: Tensor) -> object:
    for layer, cache in zip(layers, caches, strict=True):
        x = layer(x, cache, *rotation)
    return head(functional.rms_norm(x, (HIDDEN,))).argmax(-1)


def time_ms(layers: nn.ModuleList, head: nn.Linear, batch: int, context: int) -> tuple[float, float]:
    caches = torch.randn(len(layers), 2, batch, KV_HEADS, context, HEAD, **BF16)
    angles = torch.rand(HEAD // 2, **BF16)
    rotation = torch.stack([angles.cos().repeat(2), torch.cat([-angles.sin(), angles.sin()])])
    linears = [module for module in layers.modules() if isinstance(module, nn.Linear | Linear)]
    inputs = [inputs_of(linear, batch) for linear in linears]
    whole = replay_ms(partial(step, layers, head, inputs_of(head, batch), caches, rotation))
    return whole, replay_ms(lambda: [linear.forward(x) for linear, x in zip(linears, inputs, strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--context", type=int, default=1024, help="tokens in each sequence's cache")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--op", nargs="+", default=["mxfp4-w4a16", "nvfp4-w4a16", "mxfp4"])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")

    dense = nn.ModuleList(Layer() for _ in range(options.layers))
    head = nn.Linear(HIDDEN, VOCABULARY, bias=False, **BF16)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: {len(dense)} layers, context {options.context}")
    baseline: dict[int, tuple[float, float]] = {}
    for op in ["bf16", *options.op]:
        layers = dense
        if op != "bf16":
            layers = copy.deepcopy(dense)
            swap_linears(layers, op=op)
            print(f"{op} variants: {dict(compile_in_parallel(layers[0], options.batch))}")
        for batch in options.batch:
            whole, linear = time_ms(layers, head, batch, options.context)
            dense_whole, dense_linear = baseline.setdefault(batch, (whole, linear))
            print(
                f"{op:12} batch {batch:3}: step {whole:6.3f} ms ({dense_whole / whole:4.2f}x), "
                f"linear layers alone {linear:6.3f} ms ({dense_linear / linear:4.2f}x)",
                flush=True,
            )


if __name__ == "__main__":
    with torch.no_grad():
        main()
