"""The contestants' kernels, and what times them. A contestant's module is imported in a child process.

Each peer's module has a function `variants(case)`, for a sweep. Those in UNTUNED_PEERS also have `untuned(case)`, and
`untuned_fp8(case)`, which enters under the name that FP8_PEERS gives.
"""

PEERS = {"cuBLAS": "peers.cublas", "Humming": "peers.humming_layer", "Triton": "peers.triton_gemm"}
UNTUNED_PEERS = ("cuBLAS", "Humming")
FP8_PEERS = {"cuBLAS": "cuBLAS FP8", "Humming": "Humming FP8"}
# It starts from operands in FP8, so it is a yardstick and no peer to beat.
PRODUCT_ALONE = FP8_PEERS["cuBLAS"]
# beside_aiter.py runs it, on AMD cards. It has `untuned(case)` alone.
AITER_GEMM = "gemm_afp4wfp4"
AITER_PEERS = {AITER_GEMM: "peers.aiter_gemm"}
OURS, OURS_TUNED = "fp4jit", "fp4jit, tuned"
FLOOR = "floor"
CORRECT = "correct, not timed: "  # begins the note of a figure that has no time and yet is no failure


def name_under(name: str, op: str, heat_op: str) -> str:
    """Ops that face the same peers share a heat, which fp4jit enters once for each."""
    return name if op == heat_op else f"{name}/{op}"


def name_and_op(name: str, heat_op: str) -> tuple[str, str]:
    name, _, op = name.partition("/")
    return name, op or heat_op
