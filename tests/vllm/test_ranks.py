"""Tensor and expert parallelism, on two ranks."""

import pytest
from engines import Engine
from judges import Stored, assert_cases, assert_logits, assert_ran, probes_of, stored_logits
from made_checkpoints import GPT_OSS, compressed_tensors, make, modelopt

BOTH_WAYS = pytest.mark.parametrize("by_expert", [False, True], ids=["tensor", "expert"])


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Engine(tmp_path_factory.mktemp("pair"), ranks=2, FP4JIT_VLLM="1") as started:
        yield started


def flags(by_expert):
    return ["--tp", 2, "--ep", 2] if by_expert else ["--tp", 2]


@BOTH_WAYS
def test_gpt_oss(pair, exported, by_expert):
    folder = exported / "gptoss-mxfp4"
    found = pair.run(folder, enable_expert_parallel=by_expert)
    for rank in found.ranks:
        assert_logits(rank.logits, stored_logits(folder), ties=1)
    assert_ran(found, folder, ["mxfp4-w4a16"], *flags(by_expert))


@pytest.mark.parametrize(
    ("model_type", "convention", "sizes"),
    [
        ("gpt_oss", GPT_OSS, {"hidden_size": 96, "intermediate_size": 96}),
        ("qwen3_moe", modelopt("W4A16_NVFP4"), {"moe_intermediate_size": 112}),
        ("qwen3_moe", compressed_tensors("mxfp4", quantises_inputs=False), {"moe_intermediate_size": 96}),
    ],
    ids=["gpt-oss", "modelopt", "ct-mxfp4"],
)
def test_experts_are_cut_in_whole_blocks(pair, tmp_path, model_type, convention, sizes):
    make(tmp_path, model_type, convention, **sizes)
    found = pair.run(tmp_path)
    assert_logits(found.logits, stored_logits(tmp_path), 0.015, ties=1)
    assert_ran(found, tmp_path, [convention.format + "-w4a16"], *flags(False))
    assert {miss["k"] for miss in found.misses if miss["op"].endswith("/moe-down")} == {64}


@BOTH_WAYS
def test_ranks_share_the_largest_input_scales(pair, tmp_path, by_expert):
    make(tmp_path, "qwen3_moe", modelopt("NVFP4"))
    cases = {"experts": Stored(tmp_path, "nvfp4").experts_case()}
    found = pair.run(tmp_path, probes=probes_of(cases), enable_expert_parallel=by_expert)
    assert_cases(found, cases, 0.015)
    assert len(found.input_scales) == 2 and found.input_scales == found.ranks[1].input_scales
    assert_ran(found, tmp_path, ["nvfp4"], *flags(by_expert))


def test_workers_that_vllm_starts_itself(engine, tmp_path):
    make(tmp_path, "gpt_oss", GPT_OSS)
    found = engine.run(tmp_path, tensor_parallel_size=2, distributed_executor_backend="mp")
    assert_logits(found.logits, stored_logits(tmp_path), 0.015, ties=1)
    assert engine.output().count("fp4jit took 1 layer as mxfp4-w4a16") >= 2
