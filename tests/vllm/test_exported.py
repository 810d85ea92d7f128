"""Checkpoints of the real exporters, held to the tolerances that come with them."""

import pytest
from judges import Stored, assert_cases, assert_logits, assert_ran, probes_of, recorded_cases, stored_logits


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("ct-llama-mxfp4a16", "mxfp4-w4a16"),
        ("ct-qwen3moe-nvfp4a16", "nvfp4-w4a16"),
        ("modelopt-llama-nvfp4a16", "nvfp4-w4a16"),
        ("quark-llama-mxfp4_weight_only", "mxfp4-w4a16"),
        ("gptoss-mxfp4", "mxfp4-w4a16"),
    ],
)
def test_16_bit_activations(engine, exported, name, op):
    found = engine.run(exported / name)
    assert_logits(found.logits, stored_logits(exported / name), ties=int(name == "gptoss-mxfp4"))
    assert found.tokens[0] == found.logits[-1].argmax()
    assert_ran(found, exported / name, [op])


@pytest.mark.parametrize(
    "name",
    [
        "ct-llama-mxfp4",
        "ct-qwen3moe-nvfp4",
        "modelopt-llama-nvfp4",
        "modelopt-qwen3moe-nvfp4",
        "quark-llama-mxfp4",
        "quark-llama-nvfp4",
        "quark-qwen3moe-mxfp4",
    ],
)
def test_4_bit_activations(engine, exported, name):
    folder, op = exported / name, name[-5:]
    dense = recorded_cases(folder)
    experts = {"experts": Stored(folder, op).experts_case()} if "moe" in name else {}
    found = engine.run(folder, probes=probes_of(dense | experts))
    assert_cases(found, dense, 0.01 if op == "mxfp4" else 0.06)
    if experts:
        assert_cases(found, experts, 0.02)
    assert_logits(found.logits, stored_logits(folder), 0.11)
    assert_ran(found, folder, [op])


def test_fp8_activations(engine, exported):
    folder = exported / "quark-llama-mxfp4_fp8"
    dense = recorded_cases(folder)
    found = engine.run(folder, probes=probes_of(dense))
    assert_cases(found, dense, 0.025)
    assert_logits(found.logits, stored_logits(folder), 0.11)
    assert_ran(found, folder, ["mxfp4-w4a8"])
    assert found.log[0].startswith("fp4jit took 8 layers as mxfp4-w4a8 (rule static): model.")
