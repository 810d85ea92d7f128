"""Quantises weights, tunes one shape into a database, dispatches it from there and checks the result.

    python example.py DATABASE

NumPy arrays run on the gfx950 simulator. With PyTorch tensors on a GPU, the same calls run there.
"""

import sys

import numpy as np

import fp4jit

fp4jit.configure(simulator=True)

random = np.random.default_rng(0)
a = random.standard_normal((4, 256)).astype(np.float16)
weights = fp4jit.repack(fp4jit.quantize(random.standard_normal((64, 256), np.float32)))

print(fp4jit.tune(a, weights, op="mxfp4-w4a16", db=sys.argv[1], seconds=2))
choice = fp4jit.explain(a, weights, op="mxfp4-w4a16")
print(choice)
assert choice.origin == "exact"

c = fp4jit.gemm(a, weights, op="mxfp4-w4a16")
np.testing.assert_allclose(c, a @ fp4jit.dequantize(weights).T, rtol=1e-3, atol=1e-3)
print("tuned, dispatched and right")
