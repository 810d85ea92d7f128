"""Other projects' kernels. Each peer's module has a function `variants(case)`, and is imported in a child process."""

PEERS = {"cuBLAS": "peers.cublas", "Humming": "peers.humming_layer", "Triton": "peers.triton_gemm"}
