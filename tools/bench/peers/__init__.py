"""The contestants' kernels, and what times them. A contestant's module is imported in a child process.

Each peer's module has a function `variants(case)`, for a sweep. Those in UNTUNED_PEERS also have `untuned(case)`.
"""

PEERS = {"cuBLAS": "peers.cublas", "Humming": "peers.humming_layer", "Triton": "peers.triton_gemm"}
UNTUNED_PEERS = ("cuBLAS", "Humming")
OURS, OURS_TUNED = "fp4jit", "fp4jit, tuned"
FLOOR = "floor"
