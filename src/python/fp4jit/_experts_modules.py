"""transformers' modules of experts, which keep their matrices in 3-D parameters: what one computes, if MoE can."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from . import _core, _ops
from ._moe_module import MOST_EXPERTS, MOST_EXPERTS_PER_TOKEN, MoE
from ._tensors import Experts, Fp4Tensor, empty_fp4, quantize

_GATED: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "silu": lambda gate, up: functional.silu(gate) * up,
    "gpt-oss": lambda gate, up: gate * torch.sigmoid(1.702 * gate) * (up + 1),
    "gelu": lambda gate, up: functional.gelu(gate) * up,
}
# GELU's tanh form is this close to the erf form, which is far below the rounding of 16 bits.
_TOLERANCE = 6e-4


class UnknownExperts(Exception):
    """Says what about a module MoE cannot follow."""


@dataclass(frozen=True)
class ExpertsForm:
    experts: int
    hidden: int
    intermediate: int
    activation: str
    gate_layout: str
    limit: float | None
    topk: int | None
    first: str
    """The name of the first product's parameter. The second is `down_proj`."""
    is_transposed: bool
    has_bias: bool
    weight_on_input: bool
    dtype: torch.dtype

    @property
    def first_rows(self) -> int:
        return self.intermediate * (1 if self.activation == "relu2" else 2)

    def layer(self, w13: Fp4Tensor, w2: Fp4Tensor, op: str, rule: str | None, **tensors: torch.Tensor | None) -> MoE:
        """`tensors` are the biases and global scales of `Experts`."""
        form = {"activation": self.activation, "gate_layout": self.gate_layout, "limit": self.limit}
        experts = Experts(w13, w2, **form, **tensors)  # type: ignore[arg-type]
        return MoE.from_experts(
            experts, op=op, rule=rule, weight_on_input=self.weight_on_input, topk=self.topk, dtype=self.dtype
        )

    def quantised(self, parameters: Mapping[str, torch.Tensor], op: str) -> MoE:
        """The layer for the parameters of a module of this form."""
        first, second = (parameters[name].detach() for name in (self.first, "down_proj"))
        if first.is_meta:
            layer = MoE(self.experts, self.hidden, self.intermediate, op=op, activation=self.activation, device="meta")
            layer.limit, layer.weight_on_input = self.limit, self.weight_on_input
            layer.topk, layer._dtype = self.topk, self.dtype
        else:
            matrices = (values.mT if self.is_transposed else values for values in (first, second))
            (w13, w13_global), (w2, w2_global) = (_quantise_each(values, _core.format_of(op)) for values in matrices)
            if w13_global is not None and self.activation != "relu2":
                w13_global = w13_global[:, None].repeat(1, 2)
            names = {"w13_bias": self.first + "_bias", "w2_bias": "down_proj_bias"} if self.has_bias else {}
            biases = {field: parameters[name].detach().contiguous() for field, name in names.items()}
            layer = self.layer(w13, w2, op, None, w13_global=w13_global, w2_global=w2_global, **biases)
        layer._replaced_form = self
        return layer


class RoutedOnInput(nn.Module):
    """Llama-4's block, which in transformers sends every token to every expert and zeroes what is not routed."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.experts, self.router, self.shared_expert = (
            block.get_submodule(name) for name in ("experts", "router", "shared_expert")
        )
        self.top_k = _topk(block, block)

    def forward(self, hidden_states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = hidden_states.flatten(0, -2)
        scores, logits = self.router(x)
        weights, ids = scores.topk(self.top_k, dim=1)
        return self.shared_expert(x) + self.experts(x, ids, weights), logits


def experts_form(module: nn.Module, owner: nn.Module) -> ExpertsForm:
    """Raises UnknownExperts. The module may be on the meta device."""
    is_llama4 = (type(module).__name__, type(owner).__name__) == ("Llama4TextExperts", "Llama4TextMoe")
    if not is_llama4 and not all(hasattr(module, flag) for flag in ("has_gate", "has_bias", "is_transposed")):
        raise UnknownExperts(f"{type(module).__name__} lacks the interface that transformers gives to experts")
    first = "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj"
    has_bias, is_transposed = getattr(module, "has_bias", False), getattr(module, "is_transposed", True)
    expected = {name + suffix for name in (first, "down_proj") for suffix in ("", "_bias" if has_bias else "")}
    held = dict(module.state_dict(keep_vars=True))
    if held.keys() != expected or getattr(module, "has_post_expert_norm", False):
        raise UnknownExperts(f"it holds {sorted(held)}, or a norm; expected {sorted(expected)}")
    if any(type(tensor) is not nn.Parameter for tensor in held.values()) or getattr(
        module, "_is_expert_parallel", False
    ):
        raise UnknownExperts("its weights are shared among ranks, or are no plain tensors")

    shapes = [(held[name].mT if is_transposed else held[name]).shape for name in (first, "down_proj")]
    experts, hidden, intermediate = shapes[1]
    activation, gate_layout, limit = _activation(module, gated=first == "gate_up_proj")
    topk = _topk(module, owner)
    form = ExpertsForm(
        *(experts, hidden, intermediate, activation, gate_layout, limit, topk),
        *(first, is_transposed, has_bias, is_llama4, held[first].dtype),
    )
    if shapes[0] != (experts, form.first_rows, hidden):
        raise UnknownExperts(f"its matrices {[list(shape) for shape in shapes]} do not fit each other")
    if experts > MOST_EXPERTS or (topk or 0) > MOST_EXPERTS_PER_TOKEN:
        raise UnknownExperts(
            f"it has {experts} experts, {topk} a token; the limits are {MOST_EXPERTS}, {MOST_EXPERTS_PER_TOKEN}"
        )
    return form


def _topk(module: nn.Module, owner: nn.Module) -> int | None:
    config = getattr(module, "config", None)
    places = [(holder, "top_k") for holder in (owner, *owner.children())]
    places += [(config, name) for name in ("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k")]
    return next((value for holder, name in places if isinstance(value := getattr(holder, name, None), int)), None)


def _activation(module: Any, *, gated: bool) -> tuple[str, str, float | None]:  # noqa: ANN401
    """By its values, since one name covers several formulas, and limits hide in many attributes."""
    grid = torch.tensor([-4e3, -30, -6, -2.7, -1, -0.2, 0, 0.4, 1.3, 2.7, 5, 9, 30, 4e3], device="cpu").float()
    gate, up = grid.repeat_interleave(len(grid))[None], grid.repeat(len(grid))[None]
    try:
        if not gated:
            if torch.allclose(module.act_fn(grid.clone()), grid.relu().square()):
                return "relu2", "halves", None
            raise UnknownExperts("its ungated activation is not relu2")
        inputs = {"halves": torch.cat([gate, up], 1), "interleaved": torch.stack([gate, up], 2).flatten(1)}
        if hasattr(module, "_apply_gate"):
            results = {layout: module._apply_gate(values) for layout, values in inputs.items()}
        else:
            results = {"halves": module.act_fn(gate.clone()) * up}
    except (AttributeError, RuntimeError, TypeError) as error:
        raise UnknownExperts(f"its activation cannot be tried: {error}") from None

    numbers = (value for name, value in vars(module).items() if "limit" in name and isinstance(value, int | float))
    for limit, activation, layout in itertools.product([None, *numbers], _GATED, results):
        capped = (gate, up) if limit is None else (gate.clamp(max=limit), up.clamp(-limit, limit))
        want = _GATED[activation](*capped)
        if ((results[layout] - want).abs() <= _TOLERANCE * capped[1].abs() + 1e-5 * (1 + want.abs())).all():
            return activation, layout, None if limit is None else float(limit)
    raise UnknownExperts(f"its activation is none of {', '.join(_GATED)}")


def _quantise_each(values: torch.Tensor, format: str) -> tuple[Fp4Tensor, torch.Tensor | None]:
    """An expert at a time, which keeps a transposed copy small and gives each its own global scale."""
    stack, scales = empty_fp4(values, values.shape, format, "plain", "plain"), []
    for index, matrix in enumerate(values):
        one = quantize(_ops.addressable(matrix), format=format)
        stack.codes[index], stack.scales[index] = one.codes, one.scales
        scales.append(one.global_scale)
    return stack, torch.tensor(scales, dtype=torch.float32, device=values.device) if format == "nvfp4" else None
