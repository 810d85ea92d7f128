"""Tuning, bundles and vLLM's compiled mode."""

import torch
from judges import assert_logits, command, stored_logits
from made_checkpoints import make, modelopt

COMPILED = {
    "enforce_eager": False,
    "compilation_config": {"mode": 3, "custom_ops": ["none"]},
    # That would try every way of sampling, which the stand-ins lack.
    "kernel_config": {"enable_jit_warmup": False},
}


def test_a_tuned_model_logs_no_miss_and_its_bundle_needs_no_compiler(engine, tmp_path):
    model, db, bundle = tmp_path / "model", tmp_path / "tuned.json", tmp_path / "bundle"
    make(model, "qwen3_moe", modelopt("W4A16_NVFP4"))
    assert {miss["m"] for miss in engine.run(model).misses} == {1, 16}

    command("tune", "--device=sim", "--model", model, "--engine=vllm", "--m=1", "--m=16", "--budget=0.1", "--db", db)
    tuned = engine.run(model, settings={"databases": [str(db)]})
    assert tuned.misses == [] and tuned.calls == {"gemm": 6, "moe": 3}
    assert_logits(tuned.logits, stored_logits(model), 0.015, ties=1)

    command("precompile", "--db", db, "--arch=gfx950", "--out", bundle)
    settings = {"databases": [str(bundle)], "no_compile": True, "cache_dir": str(tmp_path / "empty")}
    bundled = engine.run(model, settings=settings)
    assert bundled.misses == [] and torch.equal(bundled.logits, tuned.logits)


def test_compiled_mode(engine, tmp_path):
    make(tmp_path, "qwen3_moe", modelopt("W4A16_NVFP4"), num_hidden_layers=2)
    found = engine.run(tmp_path, **COMPILED)
    assert "saved AOT compiled function" in engine.output()
    assert_logits(found.logits, stored_logits(tmp_path), 0.02, ties=2)
    assert found.calls == {"gemm": 12, "moe": 6}


def test_the_layers_taken_are_part_of_the_key_of_vllms_compile_cache(engine, tmp_path):
    keys = set()
    for algorithm in ("NVFP4", "W4A16_NVFP4"):
        make(tmp_path, "qwen3_moe", modelopt(algorithm))
        keys.add(engine.run(tmp_path).compile_key)
    assert len(keys) == 2 and None not in keys
