"""Layers, grouped products and epilogues refuse a wrong argument by its name, before they write anything."""

from dataclasses import replace

import numpy as np
import pytest

import fp4jit
from fp4jit import Experts, Fp4Tensor, gemm, grouped_gemm, repack


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def fp4(*shape, format="mxfp4", **layouts):
    *leading, k = shape
    scales = ones(*leading, k // (32 if format == "mxfp4" else 16), dtype=np.uint8)
    return Fp4Tensor(ones(*leading, k // 2, dtype=np.uint8), scales, format=format, **layouts)


X, IDS, WEIGHTS = ones(4, 128, dtype=np.float16), ones(4, 2, dtype=np.int32), ones(4, 2)
EXPERTS = Experts(fp4(3, 64, 128), fp4(3, 128, 32))
NVFP4 = {"w13": fp4(3, 64, 128, format="nvfp4"), "w2": fp4(3, 128, 32, format="nvfp4")}
B, GROUPS = fp4(64, 128), ones(3, dtype=np.int32)
MEMORY = np.zeros((4, 128), np.float16)
INSIDE = MEMORY.view(np.float32)[0]


def moe(x=X, experts=EXPERTS, ids=IDS, weights=WEIGHTS, **options):
    return fp4jit.moe(x, experts, ids, weights, **options)


def having(out=None, **fields):
    return moe(experts=replace(EXPERTS, **fields), out=out)


def grouped(a=X, b=EXPERTS.w13, **options):
    return grouped_gemm(a, b, **({"offsets": GROUPS} | options))


WRONG_TYPES = {
    "experts is a .*Fp4Tensor; expected an fp4jit.Experts": lambda: moe(experts=B),
    "w2 is a .*ndarray; expected an fp4jit.Fp4Tensor": lambda: having(w2=X),
    "x has dtype float32; expected bfloat16 or float16": lambda: moe(ones(4, 128)),
    "topk_ids has dtype int16; expected int32 or int64": lambda: moe(ids=IDS.astype(np.int16)),
    "topk_weights has dtype float64; expected bfloat16": lambda: moe(weights=WEIGHTS.astype(float)),
    "expert_map has dtype int64; expected int32": lambda: moe(expert_map=ones(8, dtype=np.int64)),
    "w13_bias has dtype int32; expected bfloat16": lambda: having(w13_bias=ones(3, 64, dtype=np.int32)),
    "w2_global has dtype float16; expected float32": lambda: having(w2_global=ones(3, dtype=np.float16)),
    "x_global is a float; expected a tensor": lambda: having(**NVFP4, x_global=1.0),
    "limit is a str; expected a number": lambda: having(limit="7"),
    "weight_on_input is a str; expected True or False": lambda: moe(weight_on_input="no"),
    "out holds fp32; expected fp16, as x does": lambda: moe(out=ones(4, 128)),
    "topk is a float; expected a whole number": lambda: fp4jit.explain_moe(X, EXPERTS, 2.5),
    "offsets has dtype int64; expected int32": lambda: grouped(offsets=ones(3, dtype=np.int64)),
    "alpha has dtype float16; expected float32": lambda: gemm(X, B, alpha=ones(64, dtype=np.float16)),
}

WRONG_VALUES = {
    r"x has shape \[4, 64\]; expected \[4, 128\]": lambda: moe(X[:, :64]),
    r"topk_ids has shape \[3, 2\]; expected \[4, 2\]": lambda: moe(ids=IDS[:3]),
    r"topk_weights has shape \[4, 3\]; expected \[4, 2\]": lambda: moe(weights=ones(4, 3)),
    r"topk_ids has .* strides \[1, 4\]; expected no gaps": lambda: moe(ids=np.asfortranarray(IDS)),
    "topk = 17 is out of range": lambda: moe(ids=ones(4, 17, dtype=np.int32), weights=ones(4, 17)),
    "topk = 0 is out of range": lambda: fp4jit.moe_workspace_bytes(X, EXPERTS, 0),
    "experts = 1025 is out of range": lambda: having(w13=fp4(1025, 64, 128), w2=fp4(1025, 128, 32)),
    r"expert_map has shape \[4, 2\]; expected one axis": lambda: moe(expert_map=IDS),
    r"w13.codes has shape \[64, 64\]; expected \[E, N, K/2\]": lambda: having(w13=B),
    r"w2.codes has shape \[2, 128, 16\]; expected \[3, 128, 16\]": lambda: having(w2=fp4(2, 128, 32)),
    r"w13.codes has shape \[3, 64, 64\]; expected \[3, 32, 64\].* relu2": lambda: having(activation="relu2"),
    "w2.format is nvfp4; expected mxfp4": lambda: having(w2=NVFP4["w2"]),
    "w13.format is mxfp4; expected nvfp4 for the op nvfp4-w4a16": lambda: moe(op="nvfp4-w4a16"),
    r"w13.scales has shape \[3, 64, 4\]; expected \[256, 8\] for all the rows": lambda: having(
        w13=fp4(3, 64, 128, scale_layout="aiter-stacked")
    ),
    r"w13.scales has shape \[256, 8\]; expected \[3, 256, 8\].* aiter-stacked": lambda: having(
        w13=replace(EXPERTS.w13, scales=ones(256, 8, dtype=np.uint8), scale_layout="aiter")
    ),
    r"w13.scales has shape \[512, 8\]; expected \[256, 8\] for all the rows": lambda: having(
        w13=replace(EXPERTS.w13, scales=ones(512, 8, dtype=np.uint8), scale_layout="aiter-stacked")
    ),
    r"topk_ids has shape \[4\]; expected \[4, topk\]": lambda: moe(ids=IDS[:, 0]),
    r"w13_bias has shape \[64\]; expected \[3, 64\]": lambda: having(w13_bias=ones(64)),
    r"w13_global has shape \[3\]; expected \[3, 2\]": lambda: having(w13_global=ones(3)),
    "x_global is given; expected None, since mxfp4": lambda: having(x_global=ones(1)),
    r"x_global has shape \[3\]; expected \[1\]": lambda: having(**NVFP4, x_global=ones(3)),
    "mid_global is None; expected the global scale": lambda: having(**NVFP4, x_global=ones(1)),
    "activation: unknown activation 'swish'": lambda: having(activation="swish"),
    "activation is none; expected silu": lambda: having(activation="none"),
    "gate_layout is interleaved; .* relu2 has no gate": lambda: having(activation="relu2", gate_layout="interleaved"),
    "limit is 0; expected a number above zero": lambda: having(limit=0),
    "rule is rceil; expected None": lambda: moe(op="mxfp4-w4a16", rule="rceil"),
    "the rule vllm is for NVFP4": lambda: moe(rule="vllm"),
    "accumulate = fast is for the op mxfp4 alone": lambda: moe(op="mxfp4-w4a16", accumulate="fast"),
    r"out has shape \[2, 128\]; expected \[4, 128\]": lambda: moe(out=MEMORY[:2]),
    "out overlaps x; expected memory of its own": lambda: moe(MEMORY, out=MEMORY),
    "out overlaps w2_global; expected": lambda: having(w2_global=INSIDE[:3], out=MEMORY),
    "workspace overlaps topk_weights; expected": lambda: moe(workspace=WEIGHTS),
    "x has no tokens; expected": lambda: fp4jit.tune_moe(X[:0], EXPERTS, 2),
    "out is given; expected None, since experts": lambda: repack(EXPERTS, out=B),
    r"w2_bias has shape \[3\]; expected \[3, 128\]": lambda: repack(replace(EXPERTS, w2_bias=ones(3))),
    "offsets and counts are both None": lambda: grouped(offsets=None),
    "offsets and counts are both given": lambda: grouped(counts=GROUPS),
    r"offsets has shape \[4\]; expected \[3\]": lambda: grouped(offsets=ones(4, dtype=np.int32)),
    r"a has shape \[1, 4, 128\]; expected two axes": lambda: grouped(X[None]),
    r"a has shape \[4, 128\]; expected the batch axes \[3\]": lambda: grouped(offsets=None, counts=GROUPS),
    r"b.codes has shape \[64, 64\]; expected \[E, N, K/2\]": lambda: grouped(b=B),
    "a.scale_layout is aiter; expected plain": lambda: grouped(fp4(4, 128, scale_layout="aiter")),
    r"bias has shape \[64\]; expected \[3, 64\]": lambda: grouped(bias=ones(64)),
    r"alpha has shape \[3\]; expected \[3, 2\]": lambda: grouped(alpha=ones(3), activation="silu"),
    "out overlaps offsets; expected": lambda: grouped(offsets=INSIDE[:3].view(np.int32), out=MEMORY[:, :64]),
    r"alpha has shape \[4\]; expected \[64\]": lambda: gemm(X, B, alpha=ones(4)),
    "out overlaps alpha; expected": lambda: gemm(X, B, alpha=INSIDE, out=MEMORY[:, :64]),
    "must be a positive normal number": lambda: gemm(X, fp4(64, 128, format="nvfp4"), a_global_scale=0 * ones(1)),
    r"a_global_scale has shape \[4\]; expected \[1\]": lambda: gemm(
        X, fp4(64, 128, format="nvfp4"), a_global_scale=ones(4)
    ),
    "limit is 7; expected None, since there is no activation": lambda: gemm(X, B, limit=7),
    "gate_layout is halves; expected None": lambda: gemm(X, B, gate_layout="halves"),
    r"out has shape \[4, 64\]; expected \[4, 32\]": lambda: gemm(X, B, activation="silu", out=MEMORY[:, :64]),
    "the activation silu needs N to be a multiple of 32": lambda: gemm(X, fp4(48, 128), activation="silu"),
}


@pytest.mark.parametrize("message", [*WRONG_TYPES, *WRONG_VALUES])
def test_refusal(message):
    with pytest.raises(TypeError if message in WRONG_TYPES else ValueError, match=message):
        (WRONG_TYPES | WRONG_VALUES)[message]()
    assert not MEMORY.any()
