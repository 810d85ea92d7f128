"""fp4jit.torch: the operators, the layer and its stored state."""

import json

import numpy as np
import pytest
from reference import (
    aiter_codes,
    aiter_scales,
    assert_product,
    decode,
    quantize_mxfp4,
    random_fp4,
    sm90_codes,
    sm90_scales,
)
from torch_support import host, needs_gpu, on, torch

import fp4jit
from fp4jit.torch import Linear

CompileCounterWithBackend = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend

N, K = 48, 192


@pytest.fixture
def x(device):
    return torch.randn(2, 3, K, dtype=torch.bfloat16, device=device)


def assert_layer(layer, x, inputs, weights, **how):
    assert_product(host(layer(x)), inputs, weights, mantissa_bits=7, **how)


def test_the_operators_pass_pytorchs_checks(random, device, x):
    codes, scales = on(device, *random_fp4(random, (N, K)))
    for operator, arguments in (
        (torch.ops.fp4jit.gemm, (x, codes, scales, "mxfp4-w4a16")),
        (torch.ops.fp4jit.quantize, (x, "mxfp4", None, 1.0, "aiter")),
        (torch.ops.fp4jit.dequantize, (codes, scales)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_from_linear_takes_input_of_any_strides(device, x):
    linear = torch.nn.Linear(K, N, device=device, dtype=torch.bfloat16)
    weights = decode(*quantize_mxfp4(host(linear.weight)))
    misaligned = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
    for inputs in (x, x.transpose(0, 1), misaligned):
        assert_layer(Linear.from_linear(linear), inputs, host(inputs), weights, bias=host(linear.bias))


def test_a_state_survives_a_cast_a_file_and_another_format(device, x, tmp_path):
    layer = Linear.from_linear(torch.nn.Linear(K, N, bias=False, device=device), op="nvfp4-w4a16")
    want = layer(x)
    torch.save(layer.to(torch.bfloat16).state_dict(), tmp_path / "layer.pt")
    loaded = Linear(K, N, bias=False, device=device)
    loaded.load_state_dict(torch.load(tmp_path / "layer.pt", weights_only=True))
    assert want.abs().max() > 0 and torch.equal(loaded(x), want)


@pytest.mark.parametrize("layout", ["plain", "aiter", "sm90-v1"])
def test_a_state_of_version_1_opens(random, device, x, layout):
    codes, scales = random_fp4(random, (N, K))
    stored = {
        "plain": (codes, scales),
        "aiter": (aiter_codes(codes), aiter_scales(scales)),
        "sm90-v1": (sm90_codes(codes), sm90_scales(scales)),
    }[layout]
    fields = {"op": "mxfp4-w4a16", "rule": None, "layout": layout, "scale_layout": layout}
    fields |= {"global_scale": 1.0, "input_scale": 1.0}

    def state(version):
        text = np.frombuffer(json.dumps({"version": version} | fields).encode(), np.uint8).copy()
        return dict(zip(["codes", "scales", "_extra_state"], on("cpu", *stored, text), strict=True))

    layer = Linear(K, N, bias=False, op="mxfp4", device=device)
    layer.load_state_dict(state(1))
    assert_layer(layer, x, host(x), decode(codes, scales))
    with pytest.raises(ValueError, match="version 3.*upgrade"):
        layer.load_state_dict(state(3))


def test_loading_another_chips_layout_keeps_the_buffers_and_their_meaning(random, device):
    codes, scales = random_fp4(random, (256, 256))
    layer = Linear(256, 256, bias=False, device=device)
    held = layer.fp4_weight
    other = Linear.from_weight(fp4jit.Fp4Tensor(*on("cpu", codes, scales)))
    other._hold(fp4jit.repack(other.fp4_weight, layout="aiter" if held.layout == "sm90-v1" else "sm90-v1"))
    layer.load_state_dict(other.state_dict())
    assert layer.layout == held.layout
    assert np.array_equal(host(fp4jit.dequantize(held, dtype="fp32")), decode(codes, scales))


def test_assigned_weights_are_repacked_where_the_device_cannot_multiply_them(random, device, x):
    codes, scales = random_fp4(random, (N, K))
    stored = Linear.from_weight(fp4jit.Fp4Tensor(*on(device, codes, scales)))
    stored._hold(fp4jit.repack(stored.fp4_weight, layout="sm90-v1"))
    layer = Linear(K, N, bias=False, device="meta")
    layer.load_state_dict(stored.state_dict(), assign=True)
    assert_layer(layer, x, host(x), decode(codes, scales))


@pytest.mark.parametrize("op", ["nvfp4", "nvfp4-w4a16"])
def test_layers_with_other_global_scales_share_a_compiled_graph_and_its_bits(random, device, x, op):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    for index in range(10):
        codes, scales = on(device, *random_fp4(random, (N, K), "nvfp4"))
        weight = fp4jit.Fp4Tensor(codes, scales, format="nvfp4", global_scale=0.3 * 1.1**index)
        layer = Linear.from_weight(weight, op=op, input_scale=0.01 * 1.2**index if op == "nvfp4" else None).half()
        compiled = torch.compile(layer, backend=counter, fullgraph=True)
        assert torch.equal(compiled(x), layer(x))
        layer.global_scale *= 3
        assert torch.equal(compiled(x), layer(x))
    assert counter.frame_count == 1


def test_the_parts_of_a_fused_weight_keep_their_scales(random, device, x):
    b, factors = random_fp4(random, (N, K), "nvfp4"), torch.tensor([0.3, 7.0, 0.01]).repeat_interleave(N // 3)
    weight = fp4jit.Fp4Tensor(*on(device, *b), format="nvfp4", global_scale=0.5)
    layer = Linear(K, N, bias=False, device=device)
    layer.load_state_dict(Linear.from_weight(weight, row_scales=factors).bfloat16().state_dict())
    assert_layer(layer, x, host(x), decode(*b, "nvfp4") * host(factors)[:, None] / 2)


def test_the_weight_can_be_read_and_not_written(random, device):
    b = random_fp4(random, (N, K), "nvfp4")
    weight = fp4jit.Fp4Tensor(*on(device, *b), format="nvfp4", global_scale=0.25)
    layer = Linear.from_weight(weight, dtype=torch.float16).float()
    assert (layer.weight.shape, layer.weight.dtype, layer.weight.device.type) == ((N, K), torch.float32, device)
    compiled = torch.compile(lambda: layer.weight.T + 0, fullgraph=True, backend="aot_eager")
    for values in (layer.weight.data.T + 0, compiled(), torch.tensor(layer.weight.tolist()).T):
        assert np.array_equal(host(values).T, decode(*b, "nvfp4") / 4)
    for write in (
        lambda weight: weight.data.zero_(),
        lambda weight: weight.T[:4].mul_(2),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: setattr(weight, "data", torch.zeros(N, K)),
        lambda weight: torch.neg(weight, out=weight),
    ):
        with pytest.raises(RuntimeError, match="cannot be written"):
            write(layer.weight)
    layer.weight = given = torch.nn.Parameter(torch.empty(0))
    assert layer.weight is given and "weight" not in layer.state_dict()


def test_a_pickle_without_the_later_attributes_opens(device, x):
    layer = Linear.from_linear(torch.nn.Linear(K, N, device=device), op="nvfp4-w4a16")
    state = {name: value for name, value in vars(layer).items() if not name.startswith(("_has_", "_dtype"))}
    state["_buffers"] = {name: getattr(layer, name) for name in ("codes", "scales", "bias")}
    opened = Linear.__new__(Linear)
    opened.__setstate__(state)
    assert torch.equal(opened.to(device)(x), layer(x))


@needs_gpu
def test_a_layer_that_moves_to_a_gpu_takes_its_layout(x):
    linear = torch.nn.Linear(K, N, dtype=torch.bfloat16)
    moved, made = Linear.from_linear(linear).cuda(), Linear.from_linear(linear.cuda())
    assert moved.layout == made.layout and torch.equal(moved(x), made(x))
