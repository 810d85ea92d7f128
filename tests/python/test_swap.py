"""swap_linears on the module trees that people have."""

import copy

import pytest
from exporters import distance, small_model, some_tokens
from reference import decode, quantize_mxfp4
from torch_support import host, torch

from fp4jit.torch import Linear, MoE, swap_linears

nn = torch.nn
K = 128


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def linear(device, dtype=torch.bfloat16, inputs=K):
    return nn.Linear(inputs, K, device=device, dtype=dtype)


def round_to_mxfp4(weight):
    weight.copy_(torch.from_numpy(decode(*quantize_mxfp4(host(weight.contiguous())))))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss", "llama4_text", "nemotron_h"])
def test_experts_are_swapped_too(device, kind):
    reference, tokens = small_model(kind, torch.float32, experts_implementation="eager").to(device), some_tokens(device)
    for name, tensor in reference.named_parameters():
        if name.endswith("bias"):
            tensor.normal_(std=0.3)
        elif "proj" in name:
            round_to_mxfp4(tensor.mT if tensor.ndim == 3 and kind in ("gpt_oss", "llama4_text") else tensor)
    model = copy.deepcopy(reference).bfloat16()
    swapped = swap_linears(model)
    assert [type(model.get_submodule(name)) for name in swapped].count(MoE) == 1
    assert set(swapped.left.values()) == {"skip names it", "it is an embedding", "it is a router"}
    assert distance(model(tokens).logits, reference(tokens).logits) < 0.02


def test_nvfp4_experts_each_have_their_own_scale(device):
    block = small_model("qwen3_moe").model.layers[0].mlp.to(device)
    block.experts.down_proj[0] *= 2.0**-20
    x, ids = torch.randn(3, K, device=device).bfloat16(), torch.zeros(3, 2, dtype=torch.long, device=device)
    want = block.experts(x, ids, x[:, :2])
    swap_linears(block, op="nvfp4-w4a16")
    assert distance(block.experts(x, ids, x[:, :2]), want) < 0.25


def test_a_state_whose_experts_are_in_16_bits_is_quantised_as_it_loads(device):
    saved, loaded = (small_model("gpt_oss").model.layers[0].to(device) for _ in range(2))
    swap_linears(saved, skip=["experts"])
    swap_linears(loaded)
    loaded.load_state_dict(saved.state_dict())
    swap_linears(saved)
    x = torch.randn(1, 3, K, device=device).bfloat16()
    assert torch.equal(loaded.mlp(x)[0], saved.mlp(x)[0])


def test_either_name_of_a_shared_owner_spares_its_layers():
    block = nn.Sequential(linear("meta"))
    assert swap_linears(nn.Sequential(block, block), skip=["1"]) == [] and type(block[0]) is nn.Linear


def test_what_stays_in_16_bits_is_reported(device):
    class Scaled(nn.Linear):
        pass

    model = small_model("qwen3_moe", hidden_act="relu").to(device)
    model.scaled, model.stacked = Scaled(K, K), nn.ParameterList([torch.zeros(2, K, K)])
    model.patched, model.normed = linear(device), nn.utils.spectral_norm(linear(device))
    model.patched.forward = lambda x: x
    with pytest.warns(UserWarning, match="experts .its activation is none of.*scaled.*stacked.*patched.*normed"):
        swapped = swap_linears(model)
    assert len(swapped) == 4 and {"scaled", "stacked", "patched", "normed"} < swapped.left.keys()


def test_shared_modules_stay_shared_and_hooks_stay(device):
    block, seen = nn.Sequential(linear(device)), []
    handle = block[0].register_forward_hook(lambda module, inputs, output: seen.append(type(module)))
    model = nn.Sequential(block, block, block[0])
    assert swap_linears(model) == ["0.0", "1.0", "2"] and model[2] is block[0]
    x = torch.randn(2, K, device=device).bfloat16()
    model(x)
    handle.remove()
    model(x)
    assert seen == [Linear] * 3 and swap_linears(model) == []


@pytest.mark.parametrize("op", ["mxfp4-w4a16", "nvfp4-w4a16"])
def test_a_model_on_the_meta_device_takes_a_swapped_state(device, op):
    real = small_model("gpt_oss").model.layers[0].to(device)
    with torch.device("meta"):
        empty = small_model("gpt_oss").model.layers[0]
    assert swap_linears(empty, op=op) == swap_linears(real, op=op)
    empty.load_state_dict(real.state_dict(), assign=True)
    x = torch.randn(1, 3, K, device=device).bfloat16()
    assert torch.equal(empty.mlp(x)[0], real.mlp(x)[0]) and torch.equal(
        empty.self_attn.q_proj(x), real.self_attn.q_proj(x)
    )


@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
def test_an_fp32_model_runs_with_and_without_autocast(device, autocast):
    # Without gradients, this layer hands its weights to a fused kernel if it can.
    reference = nn.TransformerEncoderLayer(K, 4, K, batch_first=True, device=device).eval()
    for layer in (reference.linear1, reference.linear2):
        round_to_mxfp4(layer.weight)
    model, x = copy.deepcopy(reference), torch.randn(1, 3, K, device=device)
    swap_linears(model, skip=["self_attn"])
    with torch.autocast(device, autocast, enabled=autocast is not None):
        assert model.linear1(x).dtype == reference.linear1(x).dtype
        assert distance(model(x), reference(x)) < 0.01


@pytest.mark.parametrize(
    "skip, swapped",
    [
        ("0", ["1.a", "1.ab"]),
        (["a"], ["0.ab", "1.ab"]),
        (["*.ab"], ["0.a", "1.a"]),
        (["1*"], ["0.a", "0.ab"]),
        ([r"re:\d\.a$", "0.ab"], ["1.ab"]),
    ],
)
def test_skip_takes_the_patterns_of_checkpoints(skip, swapped):
    model = nn.Sequential(*(nn.ModuleDict({"a": linear("meta"), "ab": linear("meta")}) for _ in range(2)))
    assert swap_linears(model, skip=skip) == swapped


def test_an_entry_of_skip_that_matches_nothing_is_reported():
    with pytest.warns(UserWarning, match="lm_haed"):
        swap_linears(nn.Sequential(linear("meta")), skip=["lm_haed"])


@pytest.mark.parametrize(
    "last, options, message",
    [
        ({"inputs": 48}, {}, "1 has 48 inputs; expected a multiple of 32, or skip it"),
        ({"dtype": torch.float64}, {}, "1 has dtype torch.float64"),
        ({}, {"op": "nvfp4"}, "calibration"),
        ({}, {"skip": ["re:("]}, "no regular expression"),
    ],
)
def test_every_layer_is_checked_before_one_is_changed(device, last, options, message):
    model = nn.Sequential(linear(device), linear(device, **last))
    with pytest.raises((TypeError, ValueError), match=message):
        swap_linears(model, **options)
    assert type(model[0]) is nn.Linear
    assert swap_linears(model, skip=["1"]) == ["0"]
