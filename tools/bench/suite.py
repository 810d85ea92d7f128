"""The benchmark's 28 problems, and our separate measurements of peers and sweeps that compare.py cannot run."""

import dataclasses
import json
from pathlib import Path

from figures import FP8_OPS, Problem, Run, SeparateRun
from peers import FLOOR

# The shapes of GPU MODE's amd-mxfp4-mm.
SMALL = [(4, 2880, 512), (16, 2112, 7168), (32, 4096, 512), (32, 2880, 512), (64, 7168, 2048), (256, 3072, 1536)]
LARGE = [(1, 8192, 8192), (16, 8192, 8192), (16, 28672, 8192), (64, 8192, 8192), (4096, 4096, 4096)]
# Those of its nvfp4_gemv, with the vector as A, and of its nvfp4_gemm.
NVFP4_GEMV = [(1, 7168, 16384, 1), (1, 4096, 7168, 8), (1, 7168, 2048, 4)]
NVFP4_GEMM = [(128, 7168, 16384, 1), (128, 4096, 7168, 1), (128, 7168, 2048, 1)]

LEADERBOARD = [Problem("mxfp4", *shape) for shape in SMALL]
PROBLEMS = [
    *(Problem(op, *shape) for op in ("mxfp4-w4a16", "mxfp4") for shape in SMALL + LARGE),
    *(Problem("nvfp4", *shape) for shape in NVFP4_GEMV + NVFP4_GEMM),
]


def separate_name(problem: Problem) -> str:
    """The separate runs have 16-bit activations, which also stand against the FP8 ops."""
    return str(dataclasses.replace(problem, op="mxfp4-w4a16") if problem.op in FP8_OPS else problem)


def add_separate_runs(run: Run, file: str = "separate_runs.json") -> None:
    """All are shown, but only those from the same model of card are peers to beat."""
    saved = json.loads(Path(__file__).with_name(file).read_text(encoding="utf-8"))
    run.separate = [SeparateRun(**other) for other in saved]
    comparable = [other for other in run.separate if other.card == run.card]
    for row in run.rows:
        name = separate_name(row.problem)
        times = {other.peer: other.us[name] for other in comparable if name in other.us}
        row.table_floor_us = times.pop(FLOOR, None)
        if times:
            row.table_peer_us, row.table_peer = min((us, peer) for peer, us in times.items())
