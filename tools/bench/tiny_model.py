#!/usr/bin/env python3
"""Loads a tiny gpt-oss and a tiny Llama through fp4jit.transformers, generates tokens, and checks every FP4 layer's
every result against transformers' own layer in fp32. It needs the fp4jit package, PyTorch and transformers.
"""

import argparse
import copy
import functools
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch
import transformers
from random_checkpoint import MODELS, config_of, write_checkpoint
from safetensors.torch import load_file
from torch import Tensor
from torch_device import select_device

import fp4jit.torch
import fp4jit.transformers

Model = Any
SIZES = {
    "num_hidden_layers": 1,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 64,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}
PROMPT_TOKENS, NEW_TOKENS = 5, 3
TOLERANCE = 0.02  # in norm


def widened(codes: Tensor, scales: Tensor) -> Tensor:
    nibbles = torch.stack((codes & 15, codes >> 4), -1).reshape(*scales.shape, 32).long()
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[nibbles & 7] * (1 - 2 * (nibbles >> 3))
    return (values * torch.exp2(scales[..., None] - 127.0)).flatten(-2)


def reference_model(folder: Path, config: Any) -> Model:  # noqa: ANN401
    """On the CPU, from the checkpoint's files and without fp4jit."""
    state = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    for name in list(state):
        if (stem := name.removesuffix("_blocks")) != name:
            state[stem] = widened(state.pop(name), state.pop(stem + "_scales")).mT
        elif (stem := name.removesuffix("_packed")) != name:
            state[stem] = widened(state.pop(name), state.pop(stem + "_scale"))
    config = copy.deepcopy(config)
    del config.quantization_config
    only_experts = {"experts_implementation": "eager"} if config.model_type == "gpt_oss" else {}
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, **only_experts)
    model.load_state_dict(state)
    return model.eval()


def on_host(tensor: Tensor) -> Tensor:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu()


def check(name: str, folder: Path) -> str:
    config = config_of(name, **SIZES)
    write_checkpoint(folder, config, "cpu")
    model, reference = fp4jit.transformers.from_pretrained(folder, max_tokens=8), reference_model(folder, config)
    errors: list[tuple[float, str]] = []

    # The logits of a random model hardly depend on its layers, so each is compared on the inputs that it got.
    def compare(path: str, _: object, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        expected = reference.get_submodule(path)(*map(on_host, inputs))
        errors.append((float((on_host(output) - expected).norm() / expected.norm()), path))

    for path, layer in model.named_modules():
        if isinstance(layer, fp4jit.torch.Linear | fp4jit.torch.MoE):
            layer.register_forward_hook(functools.partial(compare, path))
    prompt = torch.arange(1, 1 + PROMPT_TOKENS, device=model.device)[None]
    model.generate(prompt, do_sample=False, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)
    if not errors:
        raise ValueError("no layer of fp4jit ran")
    for error, path in errors:
        if not error < TOLERANCE:
            raise ValueError(f"wrong result: the error of {path} is {error:.3g} in norm")
    return f"{len(errors)} calls of FP4 layers on {model.device} are correct, within {max(errors)[0]:.2g} in norm"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="hip:0", help="hip:N, cuda:N or sim; default: hip:0")
    select_device(parser.parse_args().device)
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}")
    status = 0
    for name in MODELS:
        try:
            with tempfile.TemporaryDirectory() as folder:
                verdict = check(name, Path(folder))
        except Exception as error:
            traceback.print_exc()
            verdict, status = f"failed: {error!r}", 1
        print(f"a tiny {name}: {verdict}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
