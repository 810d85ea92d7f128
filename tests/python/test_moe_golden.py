"""The results of other projects' code, from the folder that FP4JIT_GOLDEN_MOE_DIR names."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from moe_reference import Layer, assert_close, gate_and_up_rows
from reference import from_bf16_bits, quantize_fp8
from torch_support import host, on, placer, poisoned, torch

import fp4jit
from fp4jit import Fp4Tensor, aiter, tasks

FOLDER = os.environ.get("FP4JIT_GOLDEN_MOE_DIR")
CASES = json.loads(Path(FOLDER, "manifest.json").read_text())["cases"] if FOLDER else []
LAYERS = [case for case in CASES if case["kind"] in ("moe", "moe_w4a8", "moe_weight_on_input")]
SHUFFLED = [case for case in LAYERS if "shuffle" in case["params"]]
FP8 = [case for case in CASES if case["kind"] == "fp8_quant"]
DUAL = [case for case in CASES if case["kind"] == "nvfp4_dual_gemm"]
TENSORS = ("w13_bias", "w2_bias", "w13_global", "w2_global", "x_global", "mid_global")

pytestmark = pytest.mark.skipif(not FOLDER, reason="FP4JIT_GOLDEN_MOE_DIR is not set")


def each(cases):
    # An empty list would be skipped for a reason of pytest's own.
    return pytest.mark.parametrize("case", [pytest.param(case, id=case["name"]) for case in cases] or [None])


def load(case):
    return {name: np.load(Path(FOLDER, array["file"])) for name, array in case["arrays"].items()}, case["params"]


def layer_of(arrays, params):
    options = {name: params[name] for name in ("activation", "gate_layout", "limit")}
    options |= {name: arrays[name] for name in TENSORS if name in arrays}
    weights = ((arrays[f"{name}_q"], arrays[f"{name}_s"]) for name in ("w13", "w2"))
    return Layer(*weights, params["op"].partition("-")[0], options)


def options_of(params):
    return {"op": params["op"], "rule": params["rule"], "weight_on_input": params.get("weight_on_input", False)}


def inputs_of(arrays, device):
    x, ids, weights = on(device, arrays["x"].view(np.int16), arrays["topk_ids"], arrays["topk_weights"])
    return x.view(torch.bfloat16), ids, weights


def assert_passes(experts, arrays, params, device):
    x, ids, weights = inputs_of(arrays, device)
    out = poisoned(*x.shape, device=device, dtype=x.dtype)
    fp4jit.moe(x, experts, ids, weights, out=out, **options_of(params))
    assert_close(host(out), arrays["y"], params["tolerance"])


def in_order(rows, gate_layout, new_gate_layout):
    moved = np.empty_like(rows)
    for old, new in zip(
        *(gate_and_up_rows(rows.shape[1], name) for name in (gate_layout, new_gate_layout)), strict=True
    ):
        moved[:, new] = rows[:, old]
    return moved


@each(LAYERS)
def test_the_tests_own_reference(case):
    arrays, params = load(case)
    inputs = from_bf16_bits(arrays["x"]), arrays["topk_ids"], arrays["topk_weights"]
    assert_close(layer_of(arrays, params)(*inputs, **options_of(params)), arrays["y"], 1e-5)


@each(LAYERS)
@pytest.mark.parametrize("repacked", [False, True], ids=["plain", "repacked"])
def test_a_layer(device, case, repacked):
    arrays, params = load(case)
    experts = layer_of(arrays, params).experts(placer(device))
    assert_passes(fp4jit.repack(experts) if repacked else experts, arrays, params, device)


@each(SHUFFLED)
@pytest.mark.parametrize("repacked", [False, True], ids=["in place", "repacked"])
def test_a_shuffled_layer(device, case, repacked):
    arrays, params = load(case)
    order = {"aiter": "halves", "aiter-gate-up": "interleaved16"}[params["shuffle"]]
    layer = layer_of(arrays, params).having(gate_layout=order)
    if "w13_bias" in arrays:
        layer = layer.having(w13_bias=in_order(arrays["w13_bias"], params["gate_layout"], order))
    twins = {
        name: Fp4Tensor(
            *on(device, arrays[f"{name}_q_shuffled"], arrays[f"{name}_s_shuffled"]),
            layout="aiter",
            scale_layout="aiter-stacked",
        )
        for name in ("w13", "w2")
    }
    experts = replace(layer.experts(placer(device)), **twins)
    assert_passes(fp4jit.repack(experts) if repacked else experts, arrays, params, device)


@each(SHUFFLED)
def test_aiters_call_on_its_own_bytes(device, case):
    arrays, params = load(case)
    halves = {
        name: in_order(arrays[name], params["gate_layout"], "halves")
        for name in ("w13_q", "w13_s", "w13_bias")
        if name in arrays
    }
    given = {name: on(device, array)[0] for name, array in (arrays | halves).items() if name.startswith("w")}
    interleaves = params["shuffle"] == "aiter-gate-up"
    for name in ("w13", "w2") if interleaves else ():
        codes = aiter.shuffle_weight_a16w4(given[f"{name}_q"], 16, name == "w13")
        scales = aiter.shuffle_scale_a16w4(given[f"{name}_s"].flatten(0, 1), params["experts"], name == "w13")
        assert torch.equal(codes, given[f"{name}_q_shuffled"]) and torch.equal(scales, given[f"{name}_s_shuffled"])
    x, ids, weights = inputs_of(arrays, device)
    got = aiter.fused_moe(
        x,
        given["w13_q_shuffled"],
        given["w2_q_shuffled"],
        weights,
        ids,
        activation={"silu": aiter.ActivationType.Silu, "gpt-oss": aiter.ActivationType.Swiglu}[params["activation"]],
        quant_type=aiter.QuantType.per_1x32,
        w1_scale=given["w13_s_shuffled"],
        w2_scale=given["w2_s_shuffled"],
        bias1=given.get("w13_bias"),
        bias2=given.get("w2_bias"),
        gate_mode="interleave" if interleaves else "separated",
    )
    assert_close(host(got), arrays["y"], params["tolerance"])


@each(FP8)
@pytest.mark.parametrize("rule", ["token", "static", "rceil", "floor"])
def test_the_fp8_quantisers(device, case, rule):
    arrays, _ = load(case)
    scale = arrays["s_static"].item() if rule == "static" else None
    x = on(device, arrays["x"].view(np.int16))[0].view(torch.bfloat16)
    ours = (fp4jit.quantize_fp8(given, rule, scale) for given in (arrays["x"], x))
    for codes, scales in (quantize_fp8(host(x), rule, scale), *((each.codes, each.scales) for each in ours)):
        assert np.array_equal(torch.as_tensor(codes).cpu(), arrays[f"q_{rule}"])
        assert np.array_equal(torch.as_tensor(scales).cpu().flatten(), arrays[f"s_{rule}"].flatten())


@each(DUAL)
@pytest.mark.parametrize("way", ["plain", "blocked", "repacked", "task"])
def test_a_dual_product(device, case, way):
    arrays, params = load(case)
    given = {name: on(device, array)[0] for name, array in arrays.items()}
    c = poisoned(*arrays["c"].shape, device=device, dtype=torch.float16)
    names = ("a", "b1", "b2")
    if way == "task":
        codes = [given[f"{name}_q"].permute(1, 2, 0) for name in names]
        tiles = [given[f"{name}_s_blocked"].view(params["l"], -1, params["k"] // 64, 32, 4, 4) for name in names]
        permuted = [scales.permute(3, 4, 1, 5, 2, 0) for scales in tiles]
        tasks.nvfp4_dual_gemm((*codes, None, None, None, *permuted, c.permute(1, 2, 0)))
    else:
        suffix, layout = ("_s_blocked", "blocked") if way == "blocked" else ("_s", "plain")
        a, b = (
            Fp4Tensor(
                *(torch.cat([given[name + part][0] for name in parts]) for part in ("_q", suffix)),
                format="nvfp4",
                scale_layout=layout,
            )
            for parts in (names[:1], names[1:])
        )
        fp4jit.gemm(a, fp4jit.repack(b) if way == "repacked" else b, activation="silu", out=c[0])
    np.testing.assert_allclose(host(c), arrays["c"], rtol=params["rtol"], atol=params["atol"])
