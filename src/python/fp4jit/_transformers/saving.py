"""What save_pretrained writes: each layer's own state, under the model's own names."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from .._linear import Linear
from .._moe_module import MoE

# A tensor of one byte under the name of the weight that a layer replaced. Without fp4jit, transformers stops at its
# shape, where it would otherwise fill the layer with random weights.
MARKS = {Linear: "weight", MoE: "down_proj"}


def state_to_save(model: Any) -> dict[str, torch.Tensor]:  # noqa: ANN401
    state: dict[str, torch.Tensor] = model.state_dict()
    seen = set()
    for name, module in model.named_modules(remove_duplicate=False):
        if type(module) in MARKS:
            state[f"{name}.{MARKS[type(module)]}"] = torch.zeros(1, dtype=torch.uint8, device="cpu")
            if module in seen:
                # safetensors stores no tensor under two names.
                state |= {f"{name}.{key}": tensor.clone() for key, tensor in module.state_dict().items()}
            seen.add(module)
    # The exporter's names would not fit these tensors.
    model._weight_conversions = []
    return state


def prepare_swapped_models(root: nn.Module) -> None:
    from .quantizer import Config, Quantizer

    for model in root.modules():
        has_none = isinstance(model, PreTrainedModel) and getattr(model, "hf_quantizer", None) is None
        if has_none and any(type(module) in MARKS for module in model.modules()):
            model.hf_quantizer = Quantizer(Config())
