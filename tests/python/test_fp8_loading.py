"""What fp4jit.transformers makes of FP8 and MXFP4 activations, and of its options for them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from exporters import Export, distance, small_model, some_tokens
from quantization_configs import modelopt_config, quark_config, quark_fp8, quark_operand
from torch_support import host, torch

import fp4jit.transformers
from fp4jit.torch import Linear, MoE, swap_linears

EXPERTS = "model.layers.0.mlp.experts"
# Of the logits' norm, against activations in fp32. Under MXFP4 activations it is 0.2.
TOLERANCE = 0.08

pytestmark = pytest.mark.filterwarnings("error:fp8_activations")


@pytest.fixture
def made(random, device, tmp_path):
    """Every token takes every expert, so that no rounding changes the routing."""
    with torch.no_grad():
        yield Export(random, tmp_path, "qwen3_moe", "quark", num_experts=2)


def load(folder, device, **options):
    return fp4jit.transformers.from_pretrained(folder, max_tokens=0, **options).to(device)


def kinds(model):
    layers = [layer for layer in model.modules() if isinstance(layer, Linear | MoE)]
    assert {type(layer) for layer in layers} == {Linear, MoE}
    return {(layer.op, layer.rule, layer.accumulate or "exact") for layer in layers}


def foretold(folder, *flags):
    command = [sys.executable, "-m", "fp4jit", "explain", "--arch=gfx950", "--json", "--engine=transformers", "--m=1"]
    found = json.loads(subprocess.check_output([*command, f"--model={folder}", *flags]))
    return {(each["op"].partition("/")[0], each["rule"], each.get("accumulate", "exact")) for each in found}


def assert_runs_and_is_saved(model, made, device):
    tokens = some_tokens(device)
    logits = model(tokens).logits
    assert 0.015 < distance(logits, made.reference(device)(tokens).logits) < TOLERANCE
    model.save_pretrained(made.folder / "saved")
    assert torch.equal(load(made.folder / "saved", device)(tokens).logits, logits)


@pytest.mark.parametrize("config", [quark_config(quark_fp8()), modelopt_config("W4A8_MXFP4_FP8")], ids=["quark", "nv"])
def test_experts_take_the_largest_of_their_static_scales(random, made, device, config):
    names = [key.removesuffix("weight_scale") for key in made.tensors if key.endswith("weight_scale")]
    scales = {name: np.float32(random.uniform(0.03, 0.06)) for name in names}
    made.tensors |= {name + "input_scale": torch.tensor(scale) for name, scale in scales.items()}
    made.config["quantization_config"] = config
    model = load(made.save(), device)
    assert kinds(model) == foretold(made.folder) == {("mxfp4-w4a8", "static", "exact")}
    experts = model.get_submodule(EXPERTS)
    for held, is_second in ((experts.x_global, False), (experts.mid_global, True)):
        assert host(held) == max(scales[name] for name in names if EXPERTS in name and ("down" in name) == is_second)
    assert_runs_and_is_saved(model, made, device)


def test_only_modelopt_may_leave_static_scales_out(made, device):
    made.config["quantization_config"] = modelopt_config("W4A8_MXFP4_FP8")
    assert kinds(load(made.save(), device)) == {("mxfp4-w4a8", "token", "exact")}
    made.config["quantization_config"] = quark_config(quark_fp8())
    with pytest.raises(ValueError, match="input_scale is missing; expected it for the rule static"):
        load(made.save(), device)


def test_weight_only_checkpoints_take_fp8_activations_on_request(made, device):
    assert kinds(load(made.save(), device)) == {("mxfp4-w4a16", None, "exact")}
    model = load(made.folder, device, fp8_activations=True)
    assert kinds(model) == foretold(made.folder, "--fp8-activations") == {("mxfp4-w4a8", "token", "exact")}
    assert_runs_and_is_saved(model, made, device)


def test_mxfp4_activations_take_fast_sums_unless_told_otherwise(made, device):
    made.config["quantization_config"] = quark_config(quark_operand())
    model = load(made.save(), device)
    assert kinds(model) == foretold(made.folder) == {("mxfp4", "even", "fast")}
    model.save_pretrained(made.folder / "saved")
    assert kinds(load(made.folder / "saved", device)) == kinds(model)
    for folder in (made.folder, made.folder / "saved"):
        assert kinds(load(folder, device, accumulate="exact")) == {("mxfp4", "even", "exact")}
    with pytest.warns(UserWarning, match="fp8_activations changes nothing"):
        assert kinds(load(made.folder, device, fp8_activations=True)) == kinds(model)
    with pytest.raises(ValueError, match="accumulate is 'quick'"):
        load(made.folder, device, accumulate="quick")


@pytest.mark.parametrize("op", ["mxfp4", "mxfp4-w4a8"])
def test_a_swapped_model_is_loaded_as_it_was_saved(device, tmp_path, op):
    model = small_model("qwen3_moe").to(device)
    swap_linears(model, op=op)
    model.save_pretrained(tmp_path)
    assert kinds(load(tmp_path, device)) == {(op, None, "exact")}
