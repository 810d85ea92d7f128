"""Activations and the mixture-of-experts layer in float64, sharing no code with the library."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from reference import E2M1, decode, quantize_mxfp4, random_fp4, through_fp8

import fp4jit

_E4M3 = decode(np.full((127, 8), 0x22, np.uint8), np.arange(127, dtype=np.uint8)[:, None], "nvfp4")[:, 0]


def gate_and_up_rows(rows, gate_layout):
    run = {"halves": rows // 2, "interleaved": 1, "interleaved16": 16}[gate_layout]
    is_up = np.arange(rows) // run % 2 == 1
    return np.flatnonzero(~is_up), np.flatnonzero(is_up)


def activate(results, activation, gate_layout="halves", limit=None):
    limit = limit or np.inf
    if activation == "relu2":
        return np.clip(results, 0, limit) ** 2
    gate, up = (results[..., rows] for rows in gate_and_up_rows(results.shape[-1], gate_layout))
    gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
    if activation == "gelu":
        return gate * (1 + np.vectorize(math.erf, otypes=[float])(gate / math.sqrt(2))) / 2 * up
    slope, offset = {"silu": (1, 0), "gpt-oss": (1.702, 1)}[activation]
    return gate * np.exp(-np.logaddexp(0, -slope * gate)) * (up + offset)


def _nearest(values, table):
    even_first = np.concatenate([table[0::2], table[1::2]])
    return np.copysign(even_first[abs(abs(values)[..., None] - even_first).argmin(-1)], values)


def through_nvfp4(values, global_scale):
    blocks = values.reshape(-1, 16) / global_scale
    scales = _nearest(abs(blocks).max(-1, keepdims=True) / 6, _E4M3)
    codes = _nearest(blocks / np.where(scales == 0, np.inf, scales), E2M1[:8])
    return (codes * scales * global_scale).reshape(values.shape)


def assert_close(got, want, tolerance=0.01):
    """By the norm of the whole, which a NaN fails."""
    assert got.shape == want.shape
    assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


@dataclass(frozen=True)
class Layer:
    """Plain codes and scales, and the keywords of fp4jit.Experts."""

    w13: tuple
    w2: tuple
    format: str = "mxfp4"
    options: dict = field(default_factory=dict)

    def having(self, **options):
        return replace(self, options=self.options | options)

    def experts(self, place=lambda array: array):
        weights = (fp4jit.Fp4Tensor(*map(place, pair), format=self.format) for pair in (self.w13, self.w2))
        options = {name: place(item) if isinstance(item, np.ndarray) else item for name, item in self.options.items()}
        return fp4jit.Experts(*weights, **options)

    def __call__(self, x, ids, weights, *, op="w4a16", rule=None, weight_on_input=False):
        option = self.options.get
        activation, gate_layout = option("activation", "silu"), option("gate_layout", "halves")
        w13, w2 = decode(*self.w13, self.format), decode(*self.w2, self.format)
        if (factors := option("w13_global")) is not None:
            parts = [slice(None)] if factors.ndim == 1 else gate_and_up_rows(w13.shape[1], gate_layout)
            for part, rows in enumerate(parts):
                w13[:, rows] *= factors.reshape(len(w13), -1)[:, part, None, None]
        w2 *= option("w2_global", np.ones(1))[:, None, None]
        b13, b2 = option("w13_bias", np.zeros(len(w13))), option("w2_bias", np.zeros(len(w2)))

        def taken(values, global_scale):
            if op == "mxfp4":
                return decode(*quantize_mxfp4(values, rule or "even"))
            if op == "mxfp4-w4a8":
                return through_fp8(values, rule or "token", option(global_scale, np.ones(1)).item())
            return through_nvfp4(values, option(global_scale).item()) if op == "nvfp4" else values

        y = np.zeros(x.shape)
        for (token, slot), expert in np.ndenumerate(ids):
            if 0 <= expert < len(w13):
                before, after = (weights[token, slot], 1) if weight_on_input else (1, weights[token, slot])
                results = w13[expert] @ taken(before * x[token].astype(float), "x_global") + b13[expert]
                middle = activate(results, activation, gate_layout, option("limit"))
                y[token] += after * (w2[expert] @ taken(middle, "mid_global") + b2[expert])
        return y


def small_fp4(random, shape, format="mxfp4"):
    """Weights under which sums of normal inputs stay near 1, where activations bend."""
    codes, scales = random_fp4(random, shape, format)
    return codes, (scales - 6 if format == "mxfp4" else scales - 0x20)


def random_layer(random, experts, hidden, intermediate, format="mxfp4", *, biases=True, **options):
    rows = intermediate if options.get("activation") == "relu2" else 2 * intermediate
    if biases:
        options["w13_bias"] = random.standard_normal((experts, rows), np.float32)
        options["w2_bias"] = random.standard_normal((experts, hidden), np.float32)
    w13, w2 = (small_fp4(random, (experts, *shape), format) for shape in ((rows, hidden), (hidden, intermediate)))
    return Layer(w13, w2, format, options)


def random_routing(random, tokens, experts, topk):
    return random.integers(0, experts, (tokens, topk), np.int32), random.random((tokens, topk), np.float32) + 0.25
