"""fp4jit.transformers on checkpoints made here: loading, running, saving, and what it refuses."""

import json
import subprocess
import sys

import pytest
from exporters import Export, distance, random_fp8, small_model, some_tokens, transformers
from quantization_configs import ct_config, ct_operand, modelopt_config
from torch_support import needs_gpu, torch

import fp4jit.transformers
from fp4jit.torch import Linear, MoE, swap_linears

# Of the logits' norm, against fp32. A wrong scale, row order or activation gives ten times as much.
TOLERANCE = 0.02
DOWN, EXPERTS = "model.layers.0.mlp.down_proj", "model.layers.0.mlp.experts"


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.fixture
def load(device):
    return lambda folder, **options: fp4jit.transformers.from_pretrained(folder, max_tokens=0, **options).to(device)


@pytest.fixture
def export(random, tmp_path):
    return lambda kind, convention, **changes: Export(random, tmp_path, kind, convention, **changes)


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


@pytest.mark.filterwarnings("ignore:.*FP8 weights")
@pytest.mark.parametrize(
    "kind, convention, linears, layers_of_experts",
    [
        ("llama", "quark", 7, 0),
        ("llama", "modelopt", 7, 0),
        ("qwen3_moe", "compressed-tensors", 4, 1),
        ("mixtral", "modelopt", 4, 1),
        ("gpt_oss", "gpt-oss", 0, 1),
        ("llama4_text", "compressed-tensors", 7, 1),
        ("nemotron_h", "modelopt", 2, 1),
        ("deepseek_v4", "deepseek-v4", 0, 1),
    ],
)
def test_a_checkpoint_gives_the_logits_of_its_values_and_is_saved_bit_for_bit(
    export, load, device, tmp_path, kind, convention, linears, layers_of_experts
):
    made, tokens = export(kind, convention), some_tokens(device)
    # transformers 5.17 runs DeepSeek-V4 in fp32 alone.
    model = load(made.save(), dtype=torch.float32 if kind == "deepseek_v4" else "auto")
    assert (count(model, Linear), count(model, MoE)) == (linears, layers_of_experts)
    logits = model(tokens).logits
    assert distance(logits, made.reference(device)(tokens).logits) < TOLERANCE

    model.save_pretrained(tmp_path / "saved", max_shard_size="40KB")
    again = load(tmp_path / "saved")
    assert torch.equal(again(tokens).logits, logits)
    state = again.state_dict()
    assert all(torch.equal(state.pop(key), tensor) for key, tensor in model.state_dict().items()) and not state


@pytest.mark.parametrize("kind, op", [("llama", "nvfp4-w4a16"), ("qwen3_moe", "mxfp4"), ("gpt_oss", "mxfp4-w4a16")])
def test_a_swapped_model_is_saved_bit_for_bit(load, device, tmp_path, kind, op):
    model, tokens = small_model(kind, tie_word_embeddings=True).to(device), some_tokens(device)
    swap_linears(model, op=op, skip=[])
    model.save_pretrained(tmp_path)
    assert torch.equal(load(tmp_path)(tokens).logits, model(tokens).logits)
    plainly = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert torch.equal(plainly(tokens).logits, model(tokens).logits)


def test_without_fp4jit_a_saved_model_is_refused_and_not_filled_at_random(tmp_path):
    model = small_model("llama")
    swap_linears(model)
    model.save_pretrained(tmp_path)
    script = "import sys, transformers; transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode != 0 and "fp4jit" in done.stderr and "mismatch" in done.stderr.lower()


def test_a_model_saved_by_a_later_release_is_refused(load, tmp_path):
    model = small_model("llama")
    swap_linears(model)
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["quantization_config"] == {"quant_method": "fp4jit", "version": 1}
    config["quantization_config"]["version"] = 2
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="version 2.*Upgrade"):
        load(tmp_path)


def test_generate_and_torch_compile(export, load, device):
    made = export("qwen3_moe", "modelopt")
    model, reference, tokens = load(made.save()), made.reference(device), some_tokens(device)
    result = model.generate(tokens, max_new_tokens=3, do_sample=False, return_dict_in_generate=True, output_logits=True)
    want = reference(result.sequences[:, :-1]).logits[:, -3:]
    assert distance(torch.stack(result.logits, 1), want) < TOLERANCE
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    assert distance(compiled(tokens, use_cache=False).logits, reference(tokens).logits) < TOLERANCE


@needs_gpu
def test_generate_with_a_static_cache_in_graphs(export, load, device):
    made = export("qwen3_moe", "modelopt")
    model, tokens = load(made.save()), some_tokens(device)
    options = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True, "eos_token_id": None}
    result = model.generate(tokens, max_new_tokens=6, cache_implementation="static", **options)
    assert hasattr(model, "_compiled_call")
    want = made.reference(device)(result.sequences[:, :-1]).logits[:, -6:]
    assert distance(torch.stack(result.logits, 1), want) < TOLERANCE


def test_options_reach_transformers(export, load, device):
    made = export("llama", "quark")
    model, report = fp4jit.transformers.from_pretrained(
        made.save().parent,
        subfolder="fp4",
        max_tokens=0,
        dtype=torch.float16,
        attn_implementation="eager",
        rms_norm_eps=0.25,
        output_loading_info=True,
    )
    assert (model.dtype, model.config._attn_implementation, model.config.rms_norm_eps) == (torch.float16, "eager", 0.25)
    assert model.get_submodule(DOWN).weight.dtype == torch.float16 and not report["unexpected_keys"]
    with pytest.raises(ValueError, match="quantization_config is given"):
        load(made.folder, quantization_config={"quant_method": "quark"})


def test_modelopts_older_config_and_its_mixed_precision(export, load, device, random):
    made = export("llama", "modelopt")
    layers = {
        key.removesuffix(".weight_scale"): {"quant_algo": "W4A16_NVFP4"} for key in made.tensors if "scale" in key
    }
    fp8, values = random_fp8(random, DOWN, (128, 128))
    made.tensors = {key: tensor for key, tensor in made.tensors.items() if DOWN not in key} | fp8
    del made.config["quantization_config"]
    recipe = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers | {DOWN: {"quant_algo": "FP8"}}}
    (made.save() / "hf_quant_config.json").write_text(json.dumps({"quantization": recipe}))
    with pytest.warns(UserWarning, match=f"{DOWN} .*FP8 weights"):
        model = load(made.folder)
    reference, tokens = made.reference(device), some_tokens(device)
    reference.get_submodule(DOWN).weight.copy_(values)
    assert count(model, Linear) == 6 and distance(model(tokens).logits, reference(tokens).logits) < TOLERANCE


def test_experts_take_the_largest_input_scale(export, load):
    made = export("qwen3_moe", "modelopt")
    made.config["quantization_config"] = modelopt_config("NVFP4")
    names = [key.removesuffix("weight_scale_2") for key in made.tensors if key.endswith("weight_scale_2")]
    made.tensors |= {name + "input_scale": torch.tensor(0.125) for name in names}
    made.tensors[f"{EXPERTS}.2.up_proj.input_scale"] = torch.tensor(0.5)
    made.tensors[f"{EXPERTS}.1.down_proj.input_scale"] = torch.tensor(0.25)
    layer = load(made.save()).get_submodule(EXPERTS)
    assert (layer.op, layer.x_global.item(), layer.mid_global.item()) == ("nvfp4", 0.5, 0.25)


def test_a_config_may_use_the_models_names(export, load):
    made = export("mixtral", "compressed-tensors")
    weights = ct_operand("nvfp4")
    groups = {"0": {"targets": ["Linear"], "weights": weights, "input_activations": weights}}
    groups["1"] = {"targets": [r"re:.*(self_attn|mlp\.experts\.\d)\.\w+_proj$"], "weights": weights}
    made.config["quantization_config"] = ct_config(weights, config_groups=groups)
    assert any("block_sparse_moe.experts.0.w1" in key for key in made.tensors)
    assert load(made.save()).get_submodule(EXPERTS).op == "nvfp4-w4a16"


def test_a_layer_that_the_files_hold_in_16_bits_is_reported(export, load):
    made = export("llama", "modelopt")
    made.config["quantization_config"] = modelopt_config("W4A16_NVFP4", ignore=[])
    with pytest.warns(UserWarning, match="quantises lm_head, which the files hold in 16 bits"):
        load(made.save())


def drop(pattern):
    return lambda made: [made.tensors.pop(key) for key in list(made.tensors) if pattern in key]


def put(key, tensor):
    return lambda made: made.tensors.update({key: tensor})


def configure(**changes):
    return lambda made: made.config.update(changes)


@pytest.mark.parametrize(
    "damage, message",
    [
        (drop("experts.2.up_proj"), "no FP4 up matrix for expert 2"),
        (drop("o_proj"), "lacks 1 tensors.*o_proj.weight"),
        (drop("q_proj.weight_scale_2"), "q_proj.weight_scale_2 is missing"),
        (put(f"{EXPERTS}.1.up_proj.input_rotation", torch.eye(32)), "1.up_proj.input_rotation"),
        (put(f"{EXPERTS}.1.up_proj.pre_quant_scale", torch.ones(128)), "1.up_proj.pre_quant_scale"),
        (put("lm_head.pre_quant_scale", torch.ones(128)), "lm_head.pre_quant_scale"),
        (put(f"{EXPERTS}.smoothing", torch.ones(128)), "experts.smoothing belongs to"),
        (put(f"{EXPERTS}.3.down_proj.weight_scale", torch.full((128, 8), 0x7F, dtype=torch.uint8)), "3.down_proj.*NaN"),
        (put("model.layers.0.mlp.gate.weight", torch.zeros(4, 64, dtype=torch.uint8)), "mlp.gate is quantised"),
        (configure(moe_intermediate_size=64), r"has shape \[128, 128\]; expected"),
        (configure(num_experts=3, num_local_experts=3), "experts.3.*has no place"),
        (configure(quantization_config=modelopt_config("NVFP4")), "input_scale is missing"),
        (configure(quantization_config=modelopt_config("W4A8_NVFP4_FP8")), "model.layers.0.*FP8 activations"),
        (configure(quantization_config=modelopt_config("W4A16_NVFP4", ignore=["*v_proj"])), "v_proj.*leaves it alone"),
        (configure(quantization_config=None), "config.json does not say how"),
    ],
)
def test_what_would_be_wrong_is_refused_by_name(export, load, damage, message):
    made = export("qwen3_moe", "modelopt")
    damage(made)
    with pytest.raises(ValueError, match=message):
        load(made.save())


def test_a_model_in_16_bits_is_refused(export, load):
    with pytest.raises(ValueError, match="no FP4 layer"):
        load(export("llama", "quark").wide_folder)
