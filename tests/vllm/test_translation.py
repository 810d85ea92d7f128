"""From vLLM's names for layers and activations to fp4jit's."""

import json
import pickle
from types import SimpleNamespace

import pytest
from torch import nn
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.models.utils import WeightsMapper

from fp4jit._vllm.experts import activation_of
from fp4jit._vllm.schemes import Checkpoint

FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"]}


def mixed(algorithms):
    layers = {name: {"quant_algo": algorithm} for name, algorithm in algorithms.items()}
    return Checkpoint(
        json.dumps({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers})
    )


def test_renamed_layers_are_looked_up_under_the_checkpoints_names():
    checkpoint = mixed({f"model.text.layers.0.self_attn.{kind}_proj": "NVFP4" for kind in "qkv"})
    prefixes = {"model.text.": "text.model.", "model.": "text.model."}
    mapper = WeightsMapper(orig_to_new_prefix=prefixes, orig_to_new_substr={".self_attn.": ".attn."})
    renamed = pickle.loads(pickle.dumps(checkpoint.renamed(mapper)))
    assert renamed.scheme(nn.Module(), "text.model.layers.0.attn.qkv_proj", FUSED).op == "nvfp4"
    assert renamed.scheme(nn.Module(), "text.model.layers.1.attn.qkv_proj", FUSED).op is None


def test_parts_in_different_formats_are_not_fused():
    scheme = mixed({"a.q_proj": "NVFP4", "a.k_proj": "NVFP4", "a.v_proj": "W4A16_NVFP4"}).scheme(
        None, "a.qkv_proj", FUSED
    )
    assert (scheme.op, scheme.other) == (None, "fused parts that are quantised differently")


@pytest.mark.parametrize(
    ("name", "limit", "alpha", "beta", "expected"),
    [
        ("silu", 10.0, None, None, {"activation": "silu", "limit": 10.0}),
        ("swigluoai", None, None, None, {"activation": "gpt-oss", "gate_layout": "interleaved", "limit": 7.0}),
        ("swigluoai_uninterleave", 7.0, 1.702, 1.0, {"activation": "gpt-oss", "limit": 7.0}),
        ("gelu", None, None, None, {"activation": "gelu"}),
        ("relu2_no_mul", None, None, None, {"activation": "relu2"}),
        ("swigluoai_uninterleave", 7.0, 1.5, 1.0, None),
        ("silu", None, 1.702, 1.0, None),
        ("gelu", 7.0, None, None, None),
        *((name, None, None, None, None) for name in ("gelu_tanh", "relu2", "swiglustep", "situ", "silu_no_mul")),
    ],
)
def test_only_activations_that_fp4jit_has_are_taken(name, limit, alpha, beta, expected):
    moe = SimpleNamespace(activation=MoEActivation(name), swiglu_limit=limit, swiglu_alpha=alpha, swiglu_beta=beta)
    assert activation_of(moe) == expected
