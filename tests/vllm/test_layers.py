"""Conventions, fused parts and kinds of model, on checkpoints that are made here."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from engines import Engine
from judges import (
    BLOCK,
    EXPERTS,
    Stored,
    assert_cases,
    assert_foretold,
    assert_logits,
    assert_ran,
    probes_of,
    stored_logits,
)
from made_checkpoints import DEEPSEEK_V4, GPT_OSS, Convention, compressed_tensors, make, modelopt

WEIGHT_ONLY = modelopt("W4A16_NVFP4")
# vLLM would choose by the processor.
PLAIN_MLA = {"attention_config": {"backend": "CPU_MLA"}}


@pytest.mark.parametrize(
    ("model_type", "convention"),
    [
        ("qwen3_moe", WEIGHT_ONLY),
        ("qwen3_moe", compressed_tensors("nvfp4", quantises_inputs=False)),
        ("qwen3_moe", compressed_tensors("mxfp4", quantises_inputs=False)),
        ("gpt_oss", GPT_OSS),
    ],
    ids=["modelopt", "ct-nvfp4", "ct-mxfp4", "gpt-oss"],
)
def test_weight_only_models_with_unequal_global_scales(engine, tmp_path, model_type, convention):
    make(tmp_path, model_type, convention)
    found = engine.run(tmp_path)
    assert_logits(found.logits, stored_logits(tmp_path), 0.015, ties=1)
    assert_ran(found, tmp_path, [convention.format + "-w4a16"])


def check_quantised_activations(engine, folder, op, rule=None, flags=()):
    stored = Stored(folder, op)
    cases = {"qkv": stored.dense_case("self_attn.qkv_proj", rule), "experts": stored.experts_case(rule)}
    found = engine.run(folder, probes=probes_of(cases))
    assert_cases(found, cases, 0.015)
    assert_ran(found, folder, [op], *flags)


@pytest.mark.parametrize(
    "convention",
    [modelopt("NVFP4"), *(compressed_tensors(format, quantises_inputs=True) for format in ("nvfp4", "mxfp4"))],
    ids=["modelopt", "ct-nvfp4", "ct-mxfp4"],
)
def test_fused_parts_keep_their_scales_and_take_the_largest_for_inputs(engine, tmp_path, convention):
    make(tmp_path, "qwen3_moe", convention)
    check_quantised_activations(engine, tmp_path, convention.format)


def test_quarks_nvfp4_experts(engine, exported, tmp_path):
    config = json.loads((exported / "quark-llama-nvfp4/config.json").read_text())["quantization_config"]
    config["exclude"].append(BLOCK + "mlp.gate")
    make(tmp_path, "qwen3_moe", replace(modelopt("NVFP4"), config=config, input_global="input_scale_2"))
    check_quantised_activations(engine, tmp_path, "nvfp4")


@pytest.mark.parametrize(("input_global", "rule"), [("input_scale", "static"), (None, "token")])
def test_modelopts_fp8_activations_with_and_without_calibration(engine, tmp_path, input_global, rule):
    make(tmp_path, "qwen3_moe", Convention(modelopt("W4A8_MXFP4_FP8").config, "mxfp4", input_global=input_global))
    check_quantised_activations(engine, tmp_path, "mxfp4-w4a8", rule, ["--rule", rule])


def test_fp8_activations_and_exact_sums_on_request(tmp_path_factory, tmp_path):
    wishes = {"FP4JIT_VLLM": "1", "FP4JIT_VLLM_FP8_ACTIVATIONS": "1", "FP4JIT_VLLM_ACCUMULATE": "exact"}
    with Engine(tmp_path_factory.mktemp("asked"), **wishes) as asked:
        make(tmp_path, "qwen3_moe", compressed_tensors("mxfp4", quantises_inputs=False))
        check_quantised_activations(asked, tmp_path, "mxfp4-w4a8", "token", ["--fp8-activations"])
        make(tmp_path, "qwen3_moe", compressed_tensors("mxfp4", quantises_inputs=True))
        check_quantised_activations(asked, tmp_path, "mxfp4", flags=["--accumulate", "exact"])
        assert "FP4JIT_VLLM_FP8_ACTIVATIONS changes nothing" in asked.output()


def test_quarks_gpt_oss(engine, exported, tmp_path):
    def split_experts(tensors):
        for kind in ("gate_up_proj", "down_proj"):
            codes, scales, bias = (tensors.pop(f"{EXPERTS}.{kind}_{part}") for part in ("blocks", "scales", "bias"))
            for part, stack in {"weight": codes.flatten(2), "weight_scale": scales, "bias": bias}.items():
                tensors |= {f"{EXPERTS}.{expert}.{kind}.{part}": one.clone() for expert, one in enumerate(stack)}

    make(tmp_path, "gpt_oss", GPT_OSS, split_experts)
    quark = json.loads((exported / "quark-llama-mxfp4_weight_only/config.json").read_text())["quantization_config"]
    quark["exclude"] += [f"{BLOCK}self_attn.{kind}_proj" for kind in "qkvo"] + [BLOCK + "mlp.router"]
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": quark}))
    found = engine.run(tmp_path)
    assert_logits(found.logits, stored_logits(tmp_path), 0.015, ties=1)
    assert_ran(found, tmp_path, ["mxfp4-w4a16"])


def test_experts_as_deepseek_v4_stores_them(engine, tmp_path):
    make(tmp_path, "qwen3_moe", DEEPSEEK_V4)
    found = engine.run(tmp_path)
    assert_logits(found.logits, stored_logits(tmp_path), 0.015, ties=1)
    assert_ran(found, tmp_path, ["mxfp4-w4a16"])


def test_mixed_precision_gives_each_layer_its_op(engine, tmp_path):
    layers = {f"{BLOCK}self_attn.{kind}_proj": {"quant_algo": "W4A16_NVFP4", "group_size": 16} for kind in "qkvo"}
    layers[EXPERTS] = {"quant_algo": "NVFP4", "group_size": 16}
    make(tmp_path, "qwen3_moe", modelopt("MIXED_PRECISION", quantized_layers=layers))
    cases = {
        "qkv": Stored(tmp_path, "nvfp4-w4a16").dense_case("self_attn.qkv_proj"),
        "experts": Stored(tmp_path, "nvfp4").experts_case(),
    }
    found = engine.run(tmp_path, probes=probes_of(cases))
    assert_cases(found, cases, 0.015)
    assert_ran(found, tmp_path, ["nvfp4", "nvfp4-w4a16"])
    assert found.log[:2] == [
        "fp4jit took 2 layers as nvfp4-w4a16: "
        "model.layers.*.self_attn.qkv_proj (1), model.layers.*.self_attn.o_proj (1)",
        "fp4jit took 1 layer as nvfp4: model.layers.*.mlp.experts (1)",
    ]


def test_latent_attention_shared_experts_and_routed_scaling(engine, tmp_path):
    model = make(tmp_path, "deepseek_v3", WEIGHT_ONLY, routed_scaling_factor=2.5)
    found = engine.run(tmp_path, **PLAIN_MLA)
    assert_logits(found.logits, stored_logits(tmp_path), 0.015, ties=1)
    # Decoding uses the weights that vLLM read out of kv_b_proj.
    tokens = np.append(np.load(tmp_path / "input_ids.npy"), found.tokens[:2])
    assert_logits(found.decoded_logits, model(torch.from_numpy(tokens)[None]).logits[0, -2:].detach().numpy(), 0.015)
    assert any(".shared_experts." in name for name in found.ops)
    assert_foretold(found, tmp_path)


def test_vllm_reads_exact_weights_from_a_layer_that_quantises_its_input(engine, tmp_path):
    make(tmp_path, "deepseek_v3", modelopt("NVFP4"))
    found = engine.run(tmp_path, **PLAIN_MLA)
    values = torch.from_numpy(Stored(tmp_path, "nvfp4").values(BLOCK + "self_attn.kv_b_proj"))
    (absorbed,) = (tensor for name, tensor in found.parameters.items() if name.endswith("W_UK_T"))
    torch.testing.assert_close(absorbed, values.view(4, 64, 512)[:, :32].bfloat16())


def test_router_weights_on_the_input(engine, tmp_path):
    make(tmp_path, "llama4_text", compressed_tensors("nvfp4", quantises_inputs=False))
    found = engine.run(tmp_path)
    assert_logits(found.logits, stored_logits(tmp_path), 0.015, ties=1)
    assert_ran(found, tmp_path, ["nvfp4-w4a16"])


def test_dummy_weights(engine, tmp_path):
    make(tmp_path, "qwen3_moe", modelopt("NVFP4"))
    found = engine.run(tmp_path, load_format="dummy")
    assert found.logits.isfinite().all()
    assert_ran(found, tmp_path, ["nvfp4"])
