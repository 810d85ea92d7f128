"""Linear.from_checkpoint: each convention's tensors are applied, known to be unused, or refused by name."""

import pytest
from quantization_configs import modelopt_config, quark_config, quark_fp8, quark_operand
from reference import assert_product, decode, quantize_mxfp4, random_fp4, through_fp8
from torch_support import host, on, torch

import fp4jit
from fp4jit.torch import Linear

N, K = 48, 192

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def x(device):
    return torch.randn(2, 3, K, dtype=torch.bfloat16, device=device)


@pytest.fixture
def nvfp4(random, device):
    b = random_fp4(random, (N, K), "nvfp4")
    tensors = dict(zip(["up.weight", "up.weight_scale"], on(device, *b), strict=True))
    return tensors | {"up.weight_scale_2": torch.tensor(0.5)}, decode(*b, "nvfp4") / 2


def assert_layer(layer, x, inputs, weights, **how):
    assert_product(host(layer(x)), inputs, weights, mantissa_bits=7, **how)


def test_quark(random, device, x):
    b = random_fp4(random, (N, K))
    tensors = dict(zip(["up.weight", "up.weight_scale"], on(device, *b), strict=True))
    with pytest.warns(UserWarning, match="config= or op="):
        layer = Linear.from_checkpoint(tensors, "up")
    assert (layer.accumulate, Linear.from_checkpoint(tensors, "up", op="mxfp4").accumulate) == ("fast", None)
    assert_layer(layer, x, decode(*quantize_mxfp4(host(x))), decode(*b), fp8_cores=x.is_cuda)
    assert_layer(Linear.from_checkpoint(tensors, "up", config=quark_config()), x, host(x), decode(*b))
    floor = quark_config(quark_operand(scale_calculation_mode="floor"))
    inputs = decode(*quantize_mxfp4(host(x), "floor"))
    assert_layer(Linear.from_checkpoint(tensors, "up", config=floor, accumulate="exact"), x, inputs, decode(*b))


@pytest.mark.parametrize(
    "name, stem, bias_name",
    [("mlp.mlp1_weight", "mlp.mlp1_weight.", "mlp.mlp1_bias"), ("down_proj", "down_proj_", "down_proj_bias")],
)
def test_gpt_oss(random, device, x, name, stem, bias_name):
    b = random_fp4(random, (3, N, K))
    codes, scales = on(device, *b)
    bias = torch.randn(3, N, dtype=torch.bfloat16, device=device)
    tensors = {stem + "blocks": codes.view(3, N, -1, 16), stem + "scales": scales, bias_name: bias}
    assert_layer(Linear.from_checkpoint(tensors, name, expert=2), x, host(x), decode(*b)[2], bias=host(bias[2]))
    with pytest.raises(ValueError, match="expert is None; expected 0 to 2"):
        Linear.from_checkpoint(tensors, name)


@pytest.mark.parametrize(
    "names, power",
    [
        (("weight", "weight_scale_2", "input_scale"), 1),
        (("weight", "weight_scale_2", "input_scale_2"), 1),
        (("weight_packed", "weight_global_scale", "input_global_scale"), -1),
    ],
    ids=["modelopt", "quark", "compressed-tensors"],
)
def test_nvfp4_checkpoints(random, device, x, names, power):
    b = random_fp4(random, (N, K), "nvfp4")
    codes, scales = on(device, *b)
    values = (codes, torch.tensor(0.25**power), torch.tensor([2.0 ** (-8 * power)]))
    tensors = {f"up.{name}": value for name, value in zip(names, values, strict=True)}
    tensors["up.weight_scale"] = scales.view(torch.float8_e4m3fn)
    weights = decode(*b, "nvfp4") * 0.25
    rounded = fp4jit.quantize(x.cpu(), format="nvfp4", rule="vllm", global_scale=2.0**-8)
    inputs = decode(host(rounded.codes), host(rounded.scales), "nvfp4") * 2.0**-8
    assert_layer(Linear.from_checkpoint(tensors, "up"), x, inputs, weights)
    assert_layer(Linear.from_checkpoint(tensors, "up", op="nvfp4-w4a16"), x, host(x), weights)
    del tensors[f"up.{names[1]}"]
    with pytest.raises(ValueError, match=f"up.{names[1]} is missing"):
        Linear.from_checkpoint(tensors, "up")
    with pytest.raises(ValueError, match="name is 'down'.*expected weight"):
        Linear.from_checkpoint(tensors, "down")


@pytest.mark.parametrize(
    "codes_name, codes_type, scales_name", [("weight_packed", "uint8", "weight_scale"), ("weight", "int8", "scale")]
)
def test_without_a_config_other_mxfp4_keeps_16_bits(random, device, x, codes_name, codes_type, scales_name):
    b = random_fp4(random, (N, K))
    codes, scales = on(device, *b)
    tensors = {f"up.{codes_name}": codes.view(getattr(torch, codes_type))}
    tensors[f"up.{scales_name}"] = scales.view(torch.float8_e8m0fnu)
    assert_layer(Linear.from_checkpoint(tensors, "up"), x, host(x), decode(*b))


def test_awqs_factors_are_applied_and_stored(nvfp4, device, x):
    tensors, weights = nvfp4
    factors = (torch.rand(K, device=device) + 0.5).bfloat16()
    layer = Linear.from_checkpoint(tensors | {"up.pre_quant_scale": factors}, "up")
    loaded = Linear(K, N, bias=False, device=device)
    loaded.load_state_dict(layer.half().state_dict())
    assert_layer(loaded, x, host(x * factors), weights)


def test_tensors_that_the_op_does_not_use_change_nothing(nvfp4, x):
    tensors, weights = nvfp4
    tensors |= {f"up.{part}": torch.tensor(3.0) for part in ("input_scale", "k_scale", "output_scale")}
    tensors |= {"up.weight_zero_point": torch.zeros(N), "up_next.input_rotation": torch.eye(32)}
    assert_layer(Linear.from_checkpoint(tensors, "up", config=modelopt_config("W4A16_NVFP4")), x, host(x), weights)


@pytest.mark.parametrize(
    "part, tensor, message",
    [
        ("input_rotation", torch.eye(32), "up.input_rotation"),
        ("weight_g_idx", torch.arange(K), "up.weight_g_idx"),
        ("lora.a", torch.ones(K), "up.lora.a"),
        ("weight_zero_point", torch.ones(N), "up.weight_zero_point"),
        ("pre_quant_scale", torch.ones(N), "up.pre_quant_scale"),
        ("weight_scale_2", torch.tensor(torch.nan), "up.weight_scale_2 holds"),
        ("input_scale", torch.tensor([1.0, 2.0]), "up.input_scale holds"),
        ("weight_scale", torch.full((N, K // 16), 0xB8, dtype=torch.uint8), "up.weight_scale.*NaN or negative"),
        ("weight_scale", torch.full((N, K // 32), 0xFF, dtype=torch.uint8), "up.weight_scale.*NaN"),
        ("weight_scale", torch.ones(N, K // 64, dtype=torch.uint8), "up.weight_scale has shape"),
        ("weight_scale", torch.ones(N, 1), "up is in another format"),
        ("weight", torch.ones(N, K).to(torch.float8_e4m3fn), "up is in another format"),
    ],
)
def test_what_would_be_wrong_is_refused_by_name(nvfp4, part, tensor, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Linear.from_checkpoint(nvfp4[0] | {f"up.{part}": tensor}, "up")


@pytest.mark.parametrize("codes_name", ["weight", "weight_packed"])
def test_a_scale_for_the_input_of_mxfp4_weights_means_fp8(random, device, x, codes_name):
    b = random_fp4(random, (N, K))
    tensors = dict(zip([f"up.{codes_name}", "up.weight_scale"], on(device, *b), strict=True))
    per_token = Linear.from_checkpoint(tensors, "up", op="mxfp4-w4a8", config=quark_config())
    assert_layer(per_token, x, through_fp8(host(x)), decode(*b), fp8_cores=x.is_cuda)
    tensors["up.input_scale"] = torch.tensor(0.004)
    for config in (None, quark_config(quark_fp8())):
        layer = Linear.from_checkpoint(tensors, "up", config=config)
        assert_layer(layer, x, through_fp8(host(x), "static", 0.004), decode(*b), fp8_cores=x.is_cuda)
    assert_layer(Linear.from_checkpoint(tensors, "up", op="mxfp4-w4a16"), x, host(x), decode(*b))
    for inputs in (quark_operand(), quark_fp8("per_channel", ch_axis=0)):
        with pytest.raises(ValueError, match="up.input_scale asks for FP8 activations under a static scale"):
            Linear.from_checkpoint(tensors, "up", config=quark_config(inputs))


def test_a_config_that_does_not_fit_the_tensors_is_refused(nvfp4):
    for config, message in ((quark_config(), "up holds nvfp4"), ({"model_type": "llama"}, "no quantization_config")):
        with pytest.raises(ValueError, match=message):
            Linear.from_checkpoint(nvfp4[0], "up", config=config)
