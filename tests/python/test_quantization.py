"""The one reader of quantisation configs."""

import json

import pytest
from quantization_configs import ct_config, ct_operand, modelopt_config, quark_config, quark_fp8, quark_operand

from fp4jit._quantization import Quantization, Scheme

UP, EXPERT = "model.layers.1.mlp.up_proj", "model.layers.1.mlp.experts.3.up_proj"
MX, NV, FP8 = ct_operand("mxfp4"), ct_operand("nvfp4"), {"type": "float", "num_bits": 8, "strategy": "channel"}
CT_MXFP8 = FP8 | {"strategy": "group", "group_size": 32, "dynamic": True, "scale_dtype": "torch.uint8"}
QUARK_MXFP8 = quark_fp8("per_group", group_size=32, scale_format="e8m0")
QUARK_NVFP4 = [quark_operand(group_size=16, scale_format="float32"), {"dtype": "fp8_e4m3", "qscheme": "per_tensor"}]


def quark_layer(weight, inputs=None, **more):
    return {"weight": weight, "input_tensors": inputs} | more


@pytest.mark.parametrize(
    "config, op, rule",
    [
        (ct_config(MX), "mxfp4-w4a16", None),
        (ct_config(MX, MX | {"dynamic": True}), "mxfp4", "even"),
        (ct_config(NV), "nvfp4-w4a16", None),
        (ct_config(NV, NV | {"dynamic": "local"}), "nvfp4", None),
        (
            ct_config(NV, transform_config={"config_groups": {"r": {"apply": [{"location": "weight_input"}]}}}),
            "nvfp4-w4a16",
            None,
        ),
        (modelopt_config("NVFP4"), "nvfp4", None),
        (modelopt_config("nvfp4_awq"), "nvfp4", None),
        (modelopt_config("W4A16_NVFP4"), "nvfp4-w4a16", None),
        (modelopt_config("NVFP4", config_groups={"0": {"weights": NV}}), "nvfp4-w4a16", None),
        ({"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}}, "nvfp4", None),
        (quark_config(), "mxfp4-w4a16", None),
        (quark_config([quark_operand(scale_calculation_mode="ceil")]), "mxfp4", "ceil"),
        (quark_config(global_quant_config=quark_layer(QUARK_NVFP4, QUARK_NVFP4)), "nvfp4", None),
        (quark_config(layer_type_quant_config={"Linear": quark_layer(QUARK_NVFP4)}), "nvfp4-w4a16", None),
        (ct_config(MX, FP8 | {"strategy": "token", "dynamic": True}), "mxfp4-w4a8", "token"),
        (ct_config(MX, FP8 | {"strategy": "tensor", "dynamic": False}), "mxfp4-w4a8", "static"),
        (ct_config(MX, CT_MXFP8), "mxfp4-w4a8", "rceil"),
        (quark_config(quark_fp8()), "mxfp4-w4a8", "static"),
        (quark_config([quark_fp8("per_channel", ch_axis=1)]), "mxfp4-w4a8", "token"),
        (quark_config(QUARK_MXFP8 | {"scale_calculation_mode": "floor"}), "mxfp4-w4a8", "floor"),
        ({"quant_method": "mxfp4"}, "mxfp4-w4a16", None),
        ({"quant_method": "fp8", "expert_dtype": "fp4"}, "mxfp4-w4a16", None),
    ],
)
def test_the_op_and_rule_wherever_the_config_lies(config, op, rule):
    nested = {"quantization_config": config, "time_step_limit": [0, float("inf")]}
    for whole in (config, nested, {"text_config": nested}):
        quantization = Quantization(whole)
        assert (quantization.scheme(EXPERT), quantization.notes) == (Scheme(op, rule), [])


@pytest.mark.parametrize(
    "config, cause",
    [
        (ct_config(FP8), "FP8 weights"),
        (ct_config(MX, FP8), "MXFP4 weights with FP8 (static, by channel) activations"),
        (ct_config(MX, CT_MXFP8 | {"group_size": 128, "scale_dtype": None}), "by group of 128"),
        (ct_config(MX, CT_MXFP8 | {"symmetric": False}), "asymmetric FP8"),
        (ct_config(NV, CT_MXFP8), "NVFP4 weights with FP8 activations"),
        (ct_config(None, CT_MXFP8), "16-bit weights with FP8 activations"),
        (quark_config(quark_fp8(is_dynamic=True)), "FP8 (dynamic, per_tensor)"),
        (quark_config(quark_fp8("per_channel", ch_axis=-1)), "FP8 (dynamic, per_channel)"),
        (quark_config(quark_fp8(dtype="fp8_e5m2")), "fp8_e5m2"),
        (quark_config(quark_fp8(round_method="floor")), "FP8 (rounded by floor)"),
        (modelopt_config("W4A8_MXFP4_FP8", group_size=16), "groups of 16"),
        (ct_config(MX, NV), "MXFP4 weights with NVFP4 activations"),
        (ct_config(MX | {"type": "int"}), "INT4"),
        (ct_config(NV | {"group_size": 32}), "of 32"),
        (ct_config(NV, NV | {"dynamic": True}), "dynamic global scale"),
        (ct_config(NV, transform_config={"config_groups": {"r": {"apply": [{"location": "input"}]}}}), "rotated"),
        (ct_config(NV, sparsity_config={"format": "sparse-24-bitmask"}), "sparse"),
        (modelopt_config("NVFP4_SVD"), "NVFP4_SVD"),
        (modelopt_config("NVFP4", group_size=32), "groups of 32"),
        (modelopt_config("NVFP4", weight_scale_encoding="csf"), "weight_scale_encoding"),
        (quark_config({"dtype": "fp6_e2m3"}), "fp6_e2m3 activations"),
        (quark_config(quark_operand(scale_calculation_mode="best")), "best"),
        (quark_config(quark_operand(round_method="floor")), "floor"),
        (quark_config(algo_config=[{"name": "rotation", "online_r1_rotation": True}]), "rotated"),
        (quark_config(export={"weight_format": "fake_quantized"}), "16 bits"),
        (quark_config(global_quant_config=quark_layer(quark_operand(), output_tensors=FP8)), "outputs"),
        ({"quant_method": "fp8"}, "fp8"),
        ({"model_type": "deepseek_v4", "expert_dtype": "fp8", "quantization_config": {"quant_method": "fp8"}}, "fp8"),
        ({"quant_method": "gptq"}, "gptq"),
    ],
)
def test_what_no_op_follows_is_named(config, cause):
    scheme = Quantization(config).scheme(EXPERT)
    assert scheme.op is None and cause in scheme.other


@pytest.mark.parametrize(
    "config, spared",
    [
        (ct_config(MX, ignore=[UP]), True),
        (ct_config(MX, ignore=[r"re:.*\.(?!down)\w+_proj$"]), True),
        (ct_config(MX, ignore=["re:layers", "model.layers.1", "model.layers.1.mlp.up"]), False),
        (quark_config(exclude=["*mlp.up*"]), True),
        (quark_config(exclude=["*mlp.up"]), False),
        (modelopt_config("NVFP4", ignore=["model.layers.1*"]), True),
        (modelopt_config("NVFP4", ignore=["layers.1.mlp"]), True),
        (modelopt_config("NVFP4", ignore=["model.layers.1.mlp.up", "model.layers.11"]), False),
        ({"quant_method": "mxfp4"}, True),
    ],
)
def test_which_layers_are_left_alone(config, spared):
    assert (Quantization(config).scheme(UP) == Scheme()) == spared


def test_the_most_exact_entry_decides():
    groups = [(["Linear"], FP8), (["re:.*mlp"], NV), ([UP], MX)]
    groups = {str(place): {"targets": targets, "weights": weights} for place, (targets, weights) in enumerate(groups)}
    layers = {"model.layers.1.mlp.experts": {"quant_algo": "NVFP4"}, UP: {"quant_algo": "FP8"}}
    by_name = {"*experts*": quark_layer(QUARK_NVFP4)}
    for config, ops in (
        (ct_config(MX, config_groups=groups), ["mxfp4-w4a16", "nvfp4-w4a16", None]),
        (modelopt_config("MIXED_PRECISION", quantized_layers=layers), [None, "nvfp4", None]),
        (quark_config(layer_quant_config=by_name), ["mxfp4-w4a16", "nvfp4-w4a16", "mxfp4-w4a16"]),
        ({"model_type": "deepseek_v4", "quantization_config": {"quant_method": "fp8"}}, [None, "mxfp4-w4a16", None]),
    ):
        assert [Quantization(config).scheme(name).op for name in (UP, EXPERT, "model.o_proj")] == ops


def test_of_two_patterns_the_exporters_choice_wins():
    both, inputs = quark_layer(quark_operand(), quark_operand()), MX | {"dynamic": True}
    groups = {"0": {"targets": ["re:model.*"], "weights": MX, "input_activations": inputs}}
    groups["1"] = {"targets": ["re:.*up_proj$"], "weights": MX}
    by_name = {"*mlp.up_proj": quark_layer(quark_operand()), "*mlp*": both}
    for config in (quark_config(layer_quant_config=by_name), ct_config(MX, config_groups=groups)):
        assert [Quantization(config).scheme(name).op for name in (UP, "model.mlp.down")] == ["mxfp4-w4a16", "mxfp4"]


def test_quarks_own_rule_for_mxfp8_gives_way_to_rceil_with_a_note():
    quantization = Quantization(quark_config(QUARK_MXFP8 | {"scale_calculation_mode": "even"}))
    assert quantization.scheme(UP) == Scheme("mxfp4-w4a8", "rceil")
    assert ["rceil" in note for note in quantization.notes] == [True]


def test_a_quantised_kv_cache_and_unknown_options_are_reported():
    keys = {"*k_proj": quark_layer(quark_operand(), output_tensors=FP8)}
    quantization = Quantization(
        quark_config(layer_quant_config=keys, kv_cache_quant_config=keys, novelty=1, unset=None)
    )
    assert quantization.scheme("model.k_proj").op == "mxfp4-w4a16"
    assert [("KV cache" in note, "novelty" in note) for note in quantization.notes] == [(True, False), (False, True)]


@pytest.mark.parametrize(
    "config, message",
    [
        (ct_config(MX, ignore="lm_head"), '"ignore" is "lm_head"; expected a list'),
        (ct_config(MX | {"num_bits": "4"}), '"num_bits" is "4"; expected a number'),
        (ct_config(MX, config_groups={"0": 4}), "has 4 where an object"),
        (ct_config(MX, ignore=["re:(?<!a)b"]), "no regular expression"),
        (ct_config(MX, ignore=["re:" + "(" * 5000]), "above the limit"),
        (ct_config(MX, ignore=["re:a"] * 501), "above the limit"),
        ({"quantization_config": {"bits": 4}}, 'no "quant_method"'),
        ({"quantization_config": "fp4"}, "expected an object"),
    ],
)
def test_a_malformed_config_is_refused(config, message):
    with pytest.raises(ValueError, match=message):
        Quantization(config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_folders(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps({"limit": float("nan")}), encoding)
    assert Quantization(tmp_path).convention == ""
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "NVFP4"}}), encoding)
    assert Quantization(str(tmp_path)).scheme(UP).op == "nvfp4"
    (tmp_path / "config.json").write_text("{", encoding)
    with pytest.raises(ValueError, match="config.json is not valid JSON"):
        Quantization(tmp_path / "config.json")
