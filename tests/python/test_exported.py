"""Checkpoints of the real exporters, from the folder that FP4JIT_CHECKPOINTS_DIR names."""

import os
from pathlib import Path

import numpy as np
import pytest
from exporters import distance, safetensors
from torch_support import torch

import fp4jit.transformers
from fp4jit.torch import Linear, MoE

FOLDER = os.environ.get("FP4JIT_CHECKPOINTS_DIR")
CHECKPOINTS = sorted(path.parent for path in Path(FOLDER).glob("*/config.json")) if FOLDER else []

# Of one layer's output, by its op. Under nvfp4 the exporters' own rounding moves it by up to 4.5%.
TOLERANCES = {"mxfp4-w4a16": 0.01, "nvfp4-w4a16": 0.01, "mxfp4": 0.01, "mxfp4-w4a8": 0.025, "nvfp4": 0.06}

pytestmark = pytest.mark.skipif(not FOLDER, reason="FP4JIT_CHECKPOINTS_DIR is not set")


def op_of(folder):
    if "fp8" in folder.name:
        return "mxfp4-w4a8"
    format = "nvfp4" if "nvfp4" in folder.name else "mxfp4"
    return format + "-w4a16" * any(word in folder.name for word in ("a16", "weight_only", "gptoss"))


def projections(folder, device):
    """The name, input and output of each recorded projection."""
    recorded = dict(np.load(folder / "layer0_io.npz")) if (folder / "layer0_io.npz").exists() else {}
    values = {key: torch.from_numpy(bits).view(torch.bfloat16).to(device) for key, bits in recorded.items()}
    names = [key.removesuffix(".input") for key in values if key.endswith(".input")]
    assert 2 * len(names) == len(values)
    return [(name, values[name + ".input"], values[name + ".output"]) for name in names]


@pytest.mark.parametrize("folder", CHECKPOINTS or [None], ids=lambda folder: folder and folder.name)
@torch.no_grad()
def test_it_loads_in_one_call_and_matches_its_exporter(folder, device):
    model, op = fp4jit.transformers.from_pretrained(folder, max_tokens=0).to(device), op_of(folder)
    assert {module.op for module in model.modules() if isinstance(module, Linear | MoE)} == {op}
    logits = model(torch.from_numpy(np.load(folder / "input_ids.npy")).to(device)).logits
    error = distance(logits, torch.from_numpy(np.load(folder / "logits.npy")))
    print(f"{folder.name}: the logits differ by {error:.2%}")
    assert error < (0.01 if op.endswith("a16") else 0.15)

    tensors, modules = safetensors.load_file(folder / "model.safetensors", device), dict(model.named_modules())
    for name, x, y in projections(folder, device):
        layers = [Linear.from_checkpoint(tensors, name, config=folder)]
        layers += [] if ".experts." in name else [modules[name]]
        assert all(distance(layer(x), y) < TOLERANCES[op] for layer in layers), name
