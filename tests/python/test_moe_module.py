"""torch.ops.fp4jit.moe, and fp4jit.torch.MoE with its stored state."""

import json

import numpy as np
import pytest
from moe_reference import assert_close, random_layer, random_routing
from torch_support import host, on, placer, torch

import fp4jit
from fp4jit.torch import MoE

T, E, TOPK, H, INNER = 6, 4, 2, 128, 64


@pytest.fixture
def inputs(random, device):
    return torch.randn(T, H, dtype=torch.bfloat16, device=device), *on(device, *random_routing(random, T, E, TOPK))


def wanted(layer, inputs, **options):
    x, ids, weights = inputs
    return layer(host(x), host(ids).astype(int), host(weights), **options)


def test_the_operator_passes_pytorchs_checks_and_takes_any_strides(random, device, inputs):
    layer = random_layer(random, E, H, INNER, biases=False)
    weights = (*on(device, *layer.w13, *layer.w2), "mxfp4-w4a16")
    assert set(torch.library.opcheck(torch.ops.fp4jit.moe, (*inputs, *weights)).values()) == {"SUCCESS"}
    transposed = [tensor.t().contiguous().t() for tensor in inputs]
    assert_close(host(torch.ops.fp4jit.moe(*transposed, *weights)), wanted(layer, inputs))


@pytest.mark.parametrize("way", ["eager", "compiled", "exported"])
def test_the_module(random, device, inputs, way):
    layer = random_layer(random, E, H, INNER, limit=1.5)
    module = MoE.from_experts(layer.experts(placer(device)), weight_on_input=True)
    if way == "compiled":
        module = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    if way == "exported":
        program = torch.export.export(module, inputs)
        assert "fp4jit.moe" in str(program.graph)
        module = program.module()
    assert_close(host(module(*inputs)), wanted(layer, inputs, weight_on_input=True))


@pytest.mark.parametrize("assign", [False, True])
def test_a_state_survives_a_cast_a_file_and_another_format(random, device, inputs, tmp_path, assign):
    globals_ = {"w13_global": (E, 2), "w2_global": E, "x_global": 1, "mid_global": 1}
    layer = random_layer(random, E, H, INNER, "nvfp4", biases=False, activation="gpt-oss", limit=2.0)
    layer = layer.having(**{name: (random.random(shape, np.float32) + 1) / 3 for name, shape in globals_.items()})
    expert_map = torch.tensor([3, -1, 0, 1], dtype=torch.int32)
    module = MoE.from_experts(layer.experts(placer(device)), op="nvfp4", expert_map=expert_map)
    want = module(*inputs)
    local = (inputs[0], expert_map.to(device)[inputs[1]], inputs[2])
    assert_close(host(want), wanted(layer, local, op="nvfp4"), 0.06)

    torch.save(torch.nn.Sequential(module).to(torch.bfloat16).state_dict(), tmp_path / "model.pt")
    loaded = torch.nn.Sequential(MoE(E, H, INNER, device="meta" if assign else device))
    loaded.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True), assign=assign)
    assert torch.equal(loaded[0](*inputs), want)


def state_of_version(version, layer):
    fields = {"version": version, "op": "mxfp4-w4a16", "rule": None, "activation": "silu", "limit": None}
    fields |= {"gate_layout": "interleaved", "weight_on_input": False}
    for name in ("w13", "w2"):
        fields |= {f"{name}_layout": "plain", f"{name}_scale_layout": "plain", f"{name}_global_scale": 1.0}
    arrays = dict(zip(["w13_codes", "w13_scales", "w2_codes", "w2_scales"], (*layer.w13, *layer.w2), strict=True))
    arrays |= {name: layer.options[name] for name in ("w13_bias", "w2_bias")}
    arrays["_extra_state"] = np.frombuffer(json.dumps(fields).encode(), np.uint8).copy()
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def test_a_state_of_version_1_opens_into_the_buffers_that_graphs_know(random, device, inputs):
    layer = random_layer(random, E, H, INNER, gate_layout="interleaved")
    module = MoE(E, H, INNER, op="mxfp4", device=device)
    before = module.experts.w13
    assert not host(before.codes).any()
    module.load_state_dict(state_of_version(1, layer))
    after = module.experts.w13
    assert after.codes is before.codes and after.scales is before.scales and after.layout == before.layout != "plain"
    assert_close(host(module(*inputs)), wanted(layer, inputs))


def test_an_unknown_activation_is_refused_at_once():
    with pytest.raises(ValueError, match="unknown activation 'swish'"):
        MoE(E, H, INNER, activation="swish")


def test_a_state_that_does_not_fit_is_refused(random, device):
    layer = random_layer(random, E, H, INNER)
    with pytest.raises(ValueError, match="version 3.*upgrade"):
        MoE(E, H, INNER, device=device).load_state_dict(state_of_version(3, layer))
    state = state_of_version(1, layer)
    with pytest.raises(ValueError, match=r"w13 has shape \[4, 128, 128\]; expected \[5, 128, 128\]"):
        MoE(E + 1, H, INNER, device=device).load_state_dict(state)
    del state["_extra_state"]
    with pytest.raises(ValueError, match="_extra_state is missing"):
        MoE(E, H, INNER, device=device).load_state_dict(state, strict=False)


def test_a_module_that_moves_is_repacked_where_it_must_be(random, device, inputs):
    layer = random_layer(random, E, H, INNER)
    module = MoE.from_experts(layer.experts(torch.from_numpy))
    module._hold("w2", fp4jit.repack(module.experts.w2, layout="sm90-v1"))
    assert_close(host(module.to(device)(*inputs)), wanted(layer, inputs))
