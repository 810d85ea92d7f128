"""Putting one of fp4jit's layers in another module's place."""

from torch import nn

from ._experts_modules import RoutedOnInput
from ._moe_module import MoE

_HOOKS = (
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
)


def owner_of(model: nn.Module, name: str) -> nn.Module:
    return model.get_submodule(name.rpartition(".")[0])


def replace(model: nn.Module, name: str, layer: nn.Module) -> None:
    """The layer keeps the hooks of the module, and their handles still remove them."""
    old, owner = model.get_submodule(name), owner_of(model, name)
    if old is layer:
        return
    for hooks in _HOOKS:
        setattr(layer, hooks, getattr(old, hooks))
    layer.training = old.training
    if hasattr(old, "_hf_hook") and not hasattr(layer, "_hf_hook"):
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(layer, old._hf_hook)
    setattr(owner, name.rpartition(".")[2], layer)
    if isinstance(layer, MoE) and layer.weight_on_input:
        replace(model, name.rpartition(".")[0], RoutedOnInput(owner))
