"""When the plugin does nothing, leaves a layer to vLLM, or stops."""

import subprocess
import sys

import pytest
import torch
from engines import environment
from judges import BLOCK, EXPERTS
from made_checkpoints import make, modelopt

LOAD_PLUGIN = """
import sys
from importlib.metadata import entry_points
(plugin,) = entry_points(group="vllm.general_plugins", name="fp4jit")
plugin.load()()
"""
NAME_QUARKS_CLASS = """
from vllm.model_executor.layers.quantization import get_quantization_config
print(get_quantization_config("quark").__name__)
"""


def python(script, folder, **variables):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([sys.executable, "-c", script], env=environment(folder, variables), **streams).stdout


@pytest.mark.parametrize("variables", [{}, {"FP4JIT_VLLM": "0"}])
def test_nothing_happens_unless_asked(tmp_path, variables):
    script = LOAD_PLUGIN + "print('torch' in sys.modules, 'vllm' in sys.modules)"
    assert python(script, tmp_path, **variables) == "False False\n"


def test_an_unclear_wish_is_refused(tmp_path):
    assert "FP4JIT_VLLM is 'yes'; expected 1, 0 or force" in python(LOAD_PLUGIN, tmp_path, FP4JIT_VLLM="yes")


def test_an_unknown_version_is_named_and_can_be_forced(tmp_path):
    attempt = LOAD_PLUGIN + NAME_QUARKS_CLASS
    script = f"import os, vllm\nvllm.__version__ = '0.99.0'\n{attempt}\nos.environ['FP4JIT_VLLM'] = 'force'\n{attempt}"
    lines = python(script, tmp_path, FP4JIT_VLLM="1", PYTHONUNBUFFERED="1").splitlines()
    refusal, untouched, warning, replaced = (line for line in lines if "fp4jit knows" in line or "QuarkConfig" in line)
    assert "knows vLLM 0.36.0, and this is 0.99.0, so it takes no layer. Set FP4JIT_VLLM=force" in refusal
    assert "goes on because FP4JIT_VLLM=force" in warning
    assert (untouched, replaced) == ("QuarkConfig", "Fp4jitQuarkConfig")


@pytest.mark.parametrize(
    ("matrix", "layer"),
    [(BLOCK + "self_attn.k_proj", BLOCK + "self_attn.qkv_proj"), (EXPERTS + ".2.down_proj", EXPERTS)],
)
def test_nan_block_scales_are_refused_by_name(engine, tmp_path, matrix, layer):
    def spoil(tensors):
        tensors[matrix + ".weight_scale"].view(torch.uint8)[3, 1] = 0x7F

    make(tmp_path, "qwen3_moe", modelopt("NVFP4"), spoil)
    assert f"{layer} holds 1 block scales that are NaN" in engine.attempt(tmp_path)[0].error


def test_a_missing_global_scale_is_refused_by_name(engine, tmp_path):
    make(tmp_path, "qwen3_moe", modelopt("NVFP4"), lambda tensors: tensors.pop(EXPERTS + ".1.up_proj.input_scale"))
    assert f"{EXPERTS}.w13_input_scale holds [0.0]" in engine.attempt(tmp_path)[0].error


def test_a_tensor_that_nothing_applies_is_refused(engine, tmp_path):
    name = BLOCK + "self_attn.o_proj.pre_quant_scale"
    make(tmp_path, "qwen3_moe", modelopt("NVFP4"), lambda tensors: tensors.update({name: torch.ones(128)}))
    assert "pre_quant_scale" in engine.attempt(tmp_path)[0].error


def test_new_weights_are_refused(engine, tmp_path):
    make(tmp_path, "qwen3_moe", modelopt("NVFP4"))
    cause = engine.attempt(tmp_path, reload=True)[0].error.splitlines()[-1]
    assert "reload" in cause and BLOCK + "self_attn.qkv_proj" in cause


@pytest.mark.parametrize(
    ("cause", "sizes", "options"),
    [
        ("LoRA", {}, {"enable_lora": True}),
        (
            "over 16 experts for a token",
            {"num_experts": 18, "num_experts_per_tok": 17, "moe_intermediate_size": 16},
            {},
        ),
    ],
    ids=["lora", "topk"],
)
def test_what_is_left_to_vllm_is_logged_with_its_cause(engine, tmp_path, cause, sizes, options):
    make(tmp_path, "qwen3_moe", modelopt("NVFP4"), **sizes)
    (found,) = engine.attempt(tmp_path, **options)
    assert any(line.startswith("fp4jit leaves") and cause in line for line in found.log)
    assert not any("/moe" in miss["op"] for miss in found.misses)
