#!/usr/bin/env python3
"""The host time of a warm Python call, beside torch.mm on the same shape in bf16.

Calls come in bursts too short to fill the launch queue, so the host never waits for the GPU.
The contestants take turns.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import fp4jit
from fp4jit.torch import Linear

BURST = 100


def burst_us(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(BURST):
        call()
    return (time.perf_counter() - start) / BURST * 1e6


def contestants(m: int, n: int, k: int, op: str) -> tuple[str, dict[str, Callable[[], object]]]:
    dense = torch.nn.Linear(k, n, bias=False, device="cuda", dtype=torch.bfloat16)
    layer = Linear.from_linear(dense, op=op)
    a, transposed, b = dense.weight.new_empty(m, k).normal_(), dense.weight.t(), layer.fp4_weight
    out, plan, operator = a.new_empty(m, n), fp4jit.prepare(a, b, op=op), torch.ops.fp4jit.gemm
    return plan.explanation.config, {
        "torch.mm, out=": lambda: torch.mm(a, transposed, out=out),
        "plan, out=": lambda: plan(a, b, out=out),
        "gemm, out=": lambda: fp4jit.gemm(a, b, op=op, out=out),
        "torch.mm": lambda: torch.mm(a, transposed),
        "gemm": lambda: fp4jit.gemm(a, b, op=op),
        "torch.ops.fp4jit.gemm": lambda: operator(a, b.codes, b.scales, op, b.layout, b.scale_layout),
        "nn.Linear": lambda: dense(a),
        "fp4jit.torch.Linear": lambda: layer(a),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[16, 4096, 4096], metavar=("M", "N", "K"))
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    m, n, k = options.shape
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {m}x{n}x{k}: median host time of a call")
    for op in ("mxfp4-w4a16", "mxfp4"):
        config, calls = contestants(m, n, k, op)
        rounds = [{name: burst_us(call) for name, call in calls.items()} for _ in range(1 + options.rounds)][1:]
        medians = {name: statistics.median(times[name] for times in rounds) for name in calls}
        print(f"{op} ({config})")
        for name, us in medians.items():
            print(f"  {name:24}{us:6.2f} us{us / medians['torch.mm, out=']:6.2f}x")


if __name__ == "__main__":
    with torch.no_grad():
        main()
