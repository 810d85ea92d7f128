"""swap_linears: quantising a 16-bit model in place."""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from . import _core
from ._experts_modules import ExpertsForm, UnknownExperts, experts_form
from ._layer import Layer
from ._linear import Linear
from ._replace import owner_of, replace

_DEFAULT_SKIP = ("lm_head",)
_SKIPPED, _EMBEDDING, _ROUTER = "skip names it", "it is an embedding", "it is a router"


class Swapped(list[str]):
    """The names of the modules that were replaced."""

    left: dict[str, str]
    """For each module that keeps a matrix in its own type, the reason."""


@dataclass
class _Plan:
    """It holds no module, so that each old layer's memory is freed as it is replaced."""

    names: list[str] = field(default_factory=list)
    form: ExpertsForm | None = None


def swap_linears(model: nn.Module, *, op: str = "mxfp4-w4a16", skip: Iterable[str] = _DEFAULT_SKIP) -> Swapped:
    """Replaces each nn.Linear inside `model`, and transformers' modules of experts. A refusal changes nothing.

    An entry of `skip` spares a module and all that it holds. It is the module's name or the last parts of that, a
    shell pattern, or `re:` and a regular expression. A warning names the other matrices that stay as they are.
    """
    if isinstance(model, nn.Linear):
        raise TypeError("model is an nn.Linear; expected a module that holds some. Use Linear.from_linear")
    block = _core.block_size(_core.format_of(op))
    if op == "nvfp4":
        raise ValueError("op is nvfp4, whose input_scale needs calibration; expected nvfp4-w4a16, or a checkpoint")
    entries = [skip] if isinstance(skip, str) else list(skip)
    plans, left = _plan(model, block, _patterns(entries))
    _warn(model, left, [entry for entry in entries if entry not in _DEFAULT_SKIP])

    swapped = Swapped(name for plan in plans for name in plan.names)
    swapped.left = left
    for plan in plans:
        old: Any = model.get_submodule(plan.names[0])
        layer = plan.form.quantised(dict(old.named_parameters()), op) if plan.form else Linear.from_linear(old, op=op)
        for name in plan.names:
            replace(model, name, layer)
    # Older versions of transformers have no loader of ours to prepare for.
    if swapped and int(getattr(sys.modules.get("transformers"), "__version__", "0").partition(".")[0]) >= 5:
        from ._transformers.saving import prepare_swapped_models

        prepare_swapped_models(model)
    return swapped


def _patterns(entries: Iterable[str]) -> _core.NamePatterns:
    patterns = _core.NamePatterns()
    for entry in entries:
        if not isinstance(entry, str):
            raise TypeError(f"skip holds a {type(entry).__name__}; expected names of modules")
        patterns.add(entry)
    return patterns


def _plan(model: nn.Module, block: int, skipped: _core.NamePatterns) -> tuple[list[_Plan], dict[str, str]]:
    plans: dict[int, _Plan] = {}
    left: dict[str, str] = {}
    modules = list(model.named_modules(remove_duplicate=False))
    # Under an owner with two names, a module has one place, which either name can spare.
    places = {name: (id(owner_of(model, name)), name.rpartition(".")[2]) for name, _ in modules}
    spared = {place for name, place in places.items() if skipped.covers(name)}
    for name, module in modules:
        axes = max((tensor.ndim for tensor in module.parameters(recurse=False)), default=0)
        if isinstance(module, Layer) or (axes < 2 and not isinstance(module, nn.Linear)):
            continue
        form = None
        if places[name] in spared:
            reason = _SKIPPED
        elif axes == 3 and name and hasattr(module, "down_proj"):
            form, reason = _form_or_reason(model, name, block)
        else:
            reason = _why_not_linear(module, owner_of(model, name))
        if not reason and "forward" in vars(module) and not hasattr(module, "_hf_hook"):
            reason = "its forward has been replaced"
        if reason:
            left[name] = reason
        else:
            _check(name, module, block)
            plans.setdefault(id(module), _Plan(form=form)).names.append(name)
    return list(plans.values()), left


def _form_or_reason(model: nn.Module, name: str, block: int) -> tuple[ExpertsForm | None, str]:
    try:
        form = experts_form(model.get_submodule(name), owner_of(model, name))
    except UnknownExperts as error:
        return None, str(error)
    if form.hidden % block != 0 or form.intermediate % block != 0:
        return None, f"its sizes {form.hidden} and {form.intermediate} are not both multiples of {block}"
    if form.weight_on_input and "." not in name:
        return None, "the block that routes for it must be replaced too, and is the model itself"
    return form, ""


def _why_not_linear(module: nn.Module, owner: nn.Module) -> str:
    if type(module) is nn.Linear:
        return "" if type(module.weight) is nn.Parameter else "its weight is computed by a hook, or is no plain tensor"
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return _EMBEDDING
    if any(kind in type(module).__name__ for kind in ("Router", "Gate")) and hasattr(owner, "experts"):
        return _ROUTER
    if isinstance(module, nn.Linear):
        return f"{type(module).__name__} is a subclass of nn.Linear, which may compute something else"
    return f"{type(module).__name__} is no nn.Linear"


def _check(name: str, module: nn.Module, block: int) -> None:
    if isinstance(module, nn.Linear):
        if module.in_features % block != 0 or module.weight.numel() == 0:
            raise ValueError(f"{name} has {module.in_features} inputs; expected a multiple of {block}, or skip it")
        outputs = module.weight.shape[:1] if module.bias is None else module.bias.shape
        if module.weight.shape != (*outputs, module.in_features):
            raise ValueError(f"{name}.weight is {list(module.weight.shape)}; expected it to fit its bias and inputs")
    if getattr(getattr(module, "_hf_hook", None), "offload", False):
        raise ValueError(f"{name} is offloaded by accelerate; expected its weights on a device, or skip it")
    for tensor in module.parameters():
        if tensor.dtype not in (torch.bfloat16, torch.float16, torch.float32):
            raise TypeError(f"{name} has dtype {tensor.dtype}; expected bfloat16, float16 or float32, or skip it")
        if tensor.device.type not in ("cpu", "cuda", "meta") or tensor.layout != torch.strided:
            raise ValueError(f"{name} is {tensor.layout} on {tensor.device}; expected a dense tensor, or skip it")


def _warn(model: nn.Module, left: dict[str, str], entries: list[str]) -> None:
    names = {name for name, _ in model.named_modules(remove_duplicate=False)}
    if idle := [entry for entry in entries if entry not in names and not any(map(_patterns([entry]).covers, names))]:
        warnings.warn(f"skip has {idle[:8]}, which no module of the model matches", stacklevel=3)
    by_reason: dict[str, list[str]] = {}
    for name, reason in left.items():
        if reason not in (_SKIPPED, _EMBEDDING, _ROUTER):
            by_reason.setdefault(reason, []).append(name or "the model itself")
    if by_reason:
        kinds = "; ".join(f"{summary(names)} ({reason})" for reason, names in by_reason.items())
        warnings.warn(f"swap_linears did not quantise {kinds}", stacklevel=3)


def summary(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
