"""FP8 activations and fast sums in PyTorch's operators, Linear and MoE."""

import json
import pickle

import numpy as np
import pytest
from moe_reference import assert_close, random_layer, random_routing
from reference import decode, quantize_mxfp4, random_fp4, through_fp8
from torch_support import host, needs_gpu, on, placer, torch

import fp4jit
from fp4jit.torch import Linear, MoE

W4A8 = "mxfp4-w4a8"
M, N, K = 6, 96, 192
T, E, TOPK, H, INNER = 6, 4, 2, 128, 64
KINDS = {
    "token": {"op": W4A8},
    "static": {"op": W4A8, "rule": "static", "input_scale": 0.004},
    "fast": {"op": "mxfp4", "accumulate": "fast"},
}
# Of bf16 outputs. Activations in another format are 0.02 off or more.
TOLERANCE = 0.004


@pytest.fixture
def x(device):
    return torch.randn(M, K, dtype=torch.bfloat16, device=device)


def linear_and_result(random, x, kind):
    b = random_fp4(random, (N, K))
    layer = Linear.from_weight(fp4jit.Fp4Tensor(*on(x.device, *b)), **KINDS[kind])
    inputs = decode(*quantize_mxfp4(host(x))) if kind == "fast" else through_fp8(host(x), kind, layer.input_scale)
    return layer, inputs @ decode(*b).T


class Holder(torch.nn.Module):
    """torch.export miscounts the buffers of its root module where some are None."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, *inputs):
        return self.layer(*inputs)


def record_of(module):
    return json.loads(bytes(module.get_extra_state().tolist()))


@pytest.mark.parametrize("rule", ["token", "static"])
def test_the_operators_pass_pytorchs_checks_and_compile(random, x, device, rule):
    b, scale = random_fp4(random, (N, K)), torch.tensor([0.004], device=device) if rule == "static" else None
    weights, ops = on(device, *b), torch.ops.fp4jit

    def product(x):
        codes, scales = ops.quantize_fp8(x, rule, scale)
        return ops.gemm(codes, *weights, W4A8, rule=rule, a_scales=scales)

    assert set(torch.library.opcheck(ops.quantize_fp8, (x, rule, scale)).values()) == {"SUCCESS"}
    got = torch.compile(product, fullgraph=True, dynamic=True, backend="aot_eager")(x.t().contiguous().t())
    assert_close(host(got), through_fp8(host(x), rule, 0.004) @ decode(*b).T, TOLERANCE)


@pytest.mark.parametrize("kind", KINDS)
def test_linear_runs_compiles_and_exports(random, x, kind):
    layer, want = linear_and_result(random, x, kind)
    program = torch.export.export(Holder(layer), (x,))
    assert ("'fast'" in program.graph_module.code) == (kind == "fast")
    for run in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager"), program.module()):
        assert_close(host(run(x)), want, TOLERANCE)


@pytest.mark.parametrize("kind", KINDS)
def test_linears_state_has_a_new_version_only_where_it_needs_one(random, x, device, kind):
    layer, want = linear_and_result(random, x, kind)
    loaded = Linear(K, N, bias=False, device=device)
    earlier = {key: tensor.clone() for key, tensor in loaded.state_dict().items()}
    loaded.load_state_dict(layer.half().state_dict())
    assert record_of(loaded) == record_of(layer) and record_of(layer)["version"] == 2
    for again in (loaded, pickle.loads(pickle.dumps(layer))):
        assert again.accumulate == KINDS[kind].get("accumulate")
        assert_close(host(again(x)), want, TOLERANCE)

    loaded.load_state_dict(earlier)
    assert loaded.accumulate is None and record_of(loaded)["version"] == 1
    assert record_of(Linear(K, N, op="mxfp4", accumulate="exact")) == record_of(Linear(K, N, op="mxfp4"))


@needs_gpu
@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_linear_is_captured(random, x, kind):
    layer, want = linear_and_result(random, x, kind)
    fp4jit.torch.warm_up(layer, M)
    graph, given = torch.cuda.CUDAGraph(), torch.zeros_like(x)
    with torch.cuda.graph(graph):
        got = layer(given)
    given.copy_(x)
    graph.replay()
    assert_close(host(got), want, TOLERANCE)


@pytest.mark.parametrize("kind", ["static", "fast"])
def test_moe_is_saved_and_compiled(random, device, kind):
    layer, routing = random_layer(random, E, H, INNER, biases=False), random_routing(random, T, E, TOPK)
    if kind == "static":
        layer = layer.having(x_global=np.float32([0.003]), mid_global=np.float32([0.002]))
    options = {name: value for name, value in KINDS[kind].items() if name != "input_scale"}
    experts = layer.experts(placer(device))
    loaded = MoE(E, H, INNER, device=device)
    assert record_of(loaded)["version"] == 1
    loaded.load_state_dict(MoE.from_experts(experts, **options).bfloat16().state_dict())
    assert record_of(loaded)["version"] == 2

    inputs = torch.randn(T, H, dtype=torch.bfloat16, device=device), *on(device, *routing)
    assert ("'fast'" in torch.export.export(Holder(loaded), inputs).graph_module.code) == (kind == "fast")
    got = torch.compile(loaded, fullgraph=True, backend="aot_eager")(*inputs)
    want = layer(host(inputs[0]), *routing, op=options["op"], rule=options.get("rule"))
    assert_close(host(got), want, 0.06 if kind == "fast" else 0.02)


def test_a_model_is_tuned_for_each_way_to_accumulate(device, tmp_path):
    layers = (Linear(K, N, op="mxfp4", accumulate=way, device=device) for way in (None, "exact", "fast"))
    fp4jit.torch.tune(torch.nn.Sequential(*layers), tmp_path / "db.json", tokens=[M], seconds=0.001)
    fp4jit.configure(databases=[])
    entries = json.loads((tmp_path / "db.json").read_text())["entries"]
    assert sorted(entry["op"] for entry in entries) == ["mxfp4", "mxfp4/fast"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"op": W4A8, "rule": "even"}, "rule is 'even'"),
        ({"op": "mxfp4", "rule": "token"}, "rule is 'token'"),
        ({"op": W4A8, "input_scale": 0.5}, "input_scale is 0.5"),
        ({"op": W4A8, "rule": "static"}, "input_scale is None"),
        ({"op": W4A8, "accumulate": "fast"}, "accumulate is 'fast'"),
        ({"op": "mxfp4", "accumulate": "quick"}, "accumulate is 'quick'"),
    ],
)
def test_what_a_layer_would_not_follow_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        Linear(K, N, **options)
