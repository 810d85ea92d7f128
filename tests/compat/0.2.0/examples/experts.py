"""Runs a small mixture-of-experts layer with MXFP4 weights, and checks it against NumPy.

    python experts.py

NumPy arrays run on the gfx950 simulator. With PyTorch tensors on a GPU, the same calls run there.
"""

import numpy as np

import fp4jit

fp4jit.configure(simulator=True)

tokens, hidden, intermediate, count, topk = 4, 128, 64, 8, 2
random = np.random.default_rng(0)
w13 = fp4jit.quantize(random.standard_normal((count, 2 * intermediate, hidden), np.float32) / 8)
w2 = fp4jit.quantize(random.standard_normal((count, hidden, intermediate), np.float32) / 8)
experts = fp4jit.repack(fp4jit.Experts(w13, w2, activation="silu"))  # once, at load time

x = random.standard_normal((tokens, hidden)).astype(np.float16)
scores = random.random((tokens, count), np.float32)  # a router's
topk_ids = np.argsort(-scores)[:, :topk].copy()
topk_weights = np.take_along_axis(scores, topk_ids, 1)

y = fp4jit.moe(x, experts, topk_ids, topk_weights, op="mxfp4-w4a16")

gate, up = np.split(np.einsum("tjnh,th->tjn", fp4jit.dequantize(w13)[topk_ids], x), 2, axis=-1)
want = np.einsum("tj,tjhi,tji->th", topk_weights, fp4jit.dequantize(w2)[topk_ids], gate / (1 + np.exp(-gate)) * up)
np.testing.assert_allclose(y, want, atol=0.02)
print("the layer is right:", fp4jit.explain_moe(x, experts, topk, op="mxfp4-w4a16").config)
