"""fp4jit.aiter.fused_moe against the reference."""

import enum

import numpy as np
import pytest
from moe_reference import assert_close, random_layer, random_routing
from torch_support import host, on, torch

from fp4jit import aiter
from fp4jit.aiter import ActivationType, QuantType

T, E, TOPK, H, INNER = 6, 4, 2, 128, 64
# Correct kernels round the intermediate differently, and quantising magnifies that. No quantising would be 0.15 off.
QUANTISED_TOLERANCE = 0.06


def arguments_of(layer, device, gate_mode="separated"):
    arguments = {"quant_type": QuantType.per_1x32, "gate_mode": gate_mode}
    for name, pair in (("w1", layer.w13), ("w2", layer.w2)):
        codes, scales = on(device, *pair)
        codes, scales = codes.view(torch.float4_e2m1fn_x2), scales.flatten(0, 1).view(torch.float8_e8m0fnu)
        if gate_mode == "interleave":
            arguments[name] = aiter.shuffle_weight_a16w4(codes, 16, name == "w1")
            arguments[f"{name}_scale"] = aiter.shuffle_scale_a16w4(scales, E, name == "w1")
        else:
            arguments |= {name: aiter.shuffle_weight(codes), f"{name}_scale": aiter.e8m0_shuffle(scales)}
    biases = on(device, layer.options["w13_bias"], layer.options["w2_bias"])
    return arguments | dict(zip(["bias1", "bias2"], biases, strict=True))


def call(x, routing, fused_moe=aiter.fused_moe, **arguments):
    ids, weights = on(x.device, *routing)
    return host(fused_moe(x, topk_weight=weights, topk_ids=ids, **arguments))


@pytest.mark.parametrize(
    "kind, gate_mode, tokens, swiglu_limit, activation, limit, op",
    [
        ("Silu", "separated", T, None, "silu", None, "mxfp4"),
        ("Silu", "interleave", T, 2.0, "silu", 2.0, "w4a16"),
        ("Gelu", "separated", T, 0, "gelu", None, "mxfp4"),
        ("Swiglu", "separated", 255, None, "gpt-oss", 7.0, "w4a16"),
        ("Swiglu", "separated", 256, None, "gpt-oss", 7.0, "mxfp4"),
    ],
)
def test_each_activation_and_its_type(random, device, kind, gate_mode, tokens, swiglu_limit, activation, limit, op):
    layer = random_layer(random, E, H, INNER, activation=activation, limit=limit)
    x, routing = (
        4 * torch.randn(tokens, H, dtype=torch.bfloat16, device=device),
        random_routing(random, tokens, E, TOPK),
    )
    options = {"activation": ActivationType[kind], "swiglu_limit": swiglu_limit, "dtype": torch.bfloat16}
    got = call(x, routing, **options, **arguments_of(layer, device, gate_mode))
    assert_close(got, layer(host(x), *routing, op=op, rule="rceil"), QUANTISED_TOLERANCE if op == "mxfp4" else 0.01)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_mask_a_count_of_tokens_and_weights_in_the_first_stage(random, device, compiled):
    layer, (ids, weights) = random_layer(random, E, H, INNER), random_routing(random, T, 7, TOPK)
    x = torch.randn(T, H, dtype=torch.bfloat16, device=device)
    mask, count = on(device, np.array([0, 1, 1, 0, 1, 1, 0], np.int32), np.array([T - 2], np.int32))
    fused_moe = torch.compile(aiter.fused_moe, fullgraph=True, backend="aot_eager") if compiled else aiter.fused_moe
    options = {"expert_mask": mask, "num_local_tokens": count, "doweight_stage1": True}
    got = call(x, (ids, weights), fused_moe, **options, **arguments_of(layer, device, "interleave"))
    local = np.array([-1, 0, 1, -1, 2, 3, -1])[ids]
    local[-2:] = -1
    assert_close(got, layer(host(x), local, weights, weight_on_input=True))


def test_aiters_own_enumerators_and_weights_marked_as_not_shuffled(random, device):
    layer, routing = random_layer(random, E, H, INNER), random_routing(random, T, E, TOPK)
    x, arguments = torch.randn(T, H, dtype=torch.bfloat16, device=device), arguments_of(layer, device)
    want = call(x, routing, **arguments)
    theirs = enum.Enum("Theirs", {"Silu": 0, "per_1x32": 3, "SEPARATED": "separated"})
    arguments |= {"activation": theirs.Silu, "quant_type": theirs.per_1x32, "gate_mode": theirs.SEPARATED}
    assert np.array_equal(call(x, routing, **arguments), want)
    arguments["w2"] = on(device, layer.w2[0])[0]
    arguments["w2"].is_shuffled = False
    assert_close(call(x, routing, **arguments), want)


@pytest.mark.parametrize("gate_mode, dtype", [("separated", torch.bfloat16), ("interleave", torch.float4_e2m1fn_x2)])
def test_the_callers_type_of_activations_and_output(random, device, gate_mode, dtype):
    layer, routing = random_layer(random, E, H, INNER), random_routing(random, T, E, TOPK)
    x = torch.randn(T, H, dtype=torch.bfloat16, device=device)
    arguments = arguments_of(layer, device, gate_mode) | {"quant_dtype_a": dtype, "quant_dtype_a2": dtype}
    output = torch.full_like(x, torch.nan)
    got = call(x, routing, output=output, **arguments)
    assert np.array_equal(got, host(output))
    # The other mode has this type by default.
    other = arguments_of(layer, device, "interleave" if gate_mode == "separated" else "separated")
    assert_close(got, call(x, routing, **other))
    with pytest.raises(ValueError, match=r"output has shape \[1, 128\]"):
        call(x, routing, output=output[:1], **arguments)


def test_fp8_activations_on_request(random, device):
    layer, routing = random_layer(random, E, H, INNER), random_routing(random, T, E, TOPK)
    x = torch.randn(T, H, dtype=torch.bfloat16, device=device)
    got = call(x, routing, quant_dtype_a=torch.float8_e4m3fn, **arguments_of(layer, device, "interleave"))
    assert_close(got, layer(host(x), *routing, op="mxfp4-w4a8", rule="rceil"), 0.02)


REFUSED = {
    "quant_type": QuantType.No,
    "activation": 3,
    "gate_mode": "gate_only",
    "dtype": torch.float16,
    "w1_scale": None,
    "block_size_M": 32,
    "moe_sorting_dispatch_policy": 1,
    "splitk": 2,
    "beta": 4.0,
    "linear_beta": 25.0,
    "shared_expert_id": 0,
    "stage2_scatter": object(),
    "quant_type_a": QuantType.No,
    "quant_dtype_a": torch.float8_e5m2,
    "quant_dtype_a2": torch.bfloat16,
    "clamp_shared": False,
    "herd_topk": 2,
    "herd_routed_scaling_factor": 2.5,
    "deterministic": True,
    "w1_global_scale": torch.ones(E, 2),
    "w2_global_scale": torch.ones(E),
    "mxfp8_copy_out": (torch.ones(2), torch.ones(2)),
} | dict.fromkeys(
    ["a1_scale", "a2_scale", "shared_w1", "shared_w2", "shared_w1_scale", "shared_w2_scale"], torch.ones(2)
)


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_not_be_followed_is_refused(random, name):
    arguments = arguments_of(random_layer(random, E, H, INNER), "cpu") | {name: REFUSED[name]}
    with pytest.raises(TypeError if "dtype" in name else ValueError, match=f"^{name} is .*; expected"):
        call(torch.ones(T, H, dtype=torch.bfloat16), random_routing(random, T, E, TOPK), **arguments)
