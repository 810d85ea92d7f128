"""tools/bench/accuracy.py, on models of random weights."""

import importlib
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
sys.path.insert(0, str(Path(__file__).parents[2] / "tools/bench"))
accuracy, real_layer = map(importlib.import_module, ("accuracy", "real_layer"))


def random_layer():
    torch.manual_seed(1)
    a = torch.randn(8, 128) * torch.randn(128).exp()
    return real_layer.RealLayer("a test", [real_layer.Product("up", a.bfloat16(), torch.randn(64, 128).bfloat16())])


@pytest.mark.parametrize(
    ("kind", "projections"),
    [("llama", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]), ("gpt2", ["attn.c_attn"])],
)
def test_a_recorded_product_gives_what_its_projections_gave(kind, projections):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(1)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, vocab_size=9, **sizes)
    )
    layer, outputs = real_layer.decoder_layers(model, 3)[1], []
    for name in projections:
        layer.get_submodule(name).register_forward_hook(lambda module, inputs, output: outputs.append(output[0]))
    first, *others = real_layer.recorded_products(model, layer, torch.arange(5))
    assert first.name == " + ".join(projections) and len(others) == 3
    torch.testing.assert_close(first.a.float() @ first.b.float().T, torch.cat(outputs, 1), atol=3e-3, rtol=0)


def test_a_saved_layer_holds_its_sample_alone(tmp_path):
    whole = random_layer()
    real_layer.save(real_layer.cut(whole, 4, 16), tmp_path / "layer.pt")
    layer = real_layer.load(tmp_path / "layer.pt")
    assert layer.sampled and (tmp_path / "layer.pt").stat().st_size < 8000
    assert layer.products[0].a.equal(whole.products[0].a[:4]) and layer.products[0].b.equal(whole.products[0].b[::4])


@pytest.mark.parametrize("keywords", accuracy.OPS, ids=accuracy.name_of)
def test_the_three_errors_tell_weights_activations_and_kernel_apart(device, keywords):
    errors = accuracy.errors_of(random_layer().products[0], keywords, device, repeats=1)
    least, most = {"w4a16": (0, 1e-5), "w4a8": (0.01, 0.07), "": (0.05, 0.25)}[keywords["op"].partition("-")[2]]
    assert errors.own < 1e-3 and least <= errors.from_a < most and max(0.07, errors.from_a) < errors.in_all < 0.3


def test_an_op_that_fails_costs_its_own_figures(device, monkeypatch, capsys):
    monkeypatch.setattr(accuracy, "OPS", [{"op": "mxfp4-w4a16", "rule": "unknown"}, {"op": "mxfp4-w4a16"}])
    assert not accuracy.measure(random_layer(), device, repeats=1)
    printed = capsys.readouterr()
    failed, measured = printed.out.splitlines()[-2:]
    assert "failed" in failed and "% | 0.00% |" in measured and "Traceback" in printed.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (f"--load {__file__} --save copy.pt", "not a file that --save wrote"),
        ("--load layer.pt --save copy.pt", "inputs for 8 tokens"),
        ("--load layer.pt --device cuda:99", "expected sim"),
    ],
    ids=["file", "tokens", "device"],
)
def test_bad_options_are_refused(monkeypatch, tmp_path, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    real_layer.save(random_layer(), Path("layer.pt"))
    monkeypatch.setattr(sys, "argv", ["accuracy.py", *options.split()])
    assert accuracy.main() == 1 and cause in capsys.readouterr().err
