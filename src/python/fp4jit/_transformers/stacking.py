"""A checkpoint's matrices of one layer's experts, stacked on the device one at a time."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import torch

from .._checkpoints import Matrix
from .._experts_modules import ExpertsForm
from .._layer import takes_input_scale
from .._moe_module import MoE
from .._tensors import empty_fp4

_ROLES = {"gate_proj": "gate", "up_proj": "up", "gate_up_proj": "both", "down_proj": "down"}

Part: TypeAlias = tuple[str, str, int | None]
"""A matrix's name in the checkpoint, its name within an expert, and its expert, or None if it holds them all."""


class _Stack:
    def __init__(self, form: ExpertsForm, rows: int, k: int, format: str, device: torch.device) -> None:
        self.weight = empty_fp4(torch.empty(0, device=device), (form.experts, rows, k), format, "plain", "plain")
        self.bias = torch.zeros(form.experts, rows, dtype=torch.float32, device="cpu")
        self.global_scales = torch.ones(form.experts, 2, dtype=torch.float32, device="cpu")
        self.input_scale = 0.0
        self.has_bias = False

    def put(self, name: str, matrix: Matrix, experts: int | slice, rows: slice, halves: slice) -> None:
        codes = self.weight.codes[experts, rows]
        if matrix.weight.codes.shape != codes.shape:
            wanted = [*codes.shape[:-1], 2 * codes.shape[-1]]
            raise ValueError(f"{name} has shape {list(matrix.weight.shape)}; expected {wanted}, by the config")
        codes.copy_(matrix.weight.codes)
        self.weight.scales[experts, rows].copy_(matrix.weight.scales)
        self.global_scales[experts, halves] = matrix.weight.global_scale
        self.input_scale = max(self.input_scale, matrix.input_scale or 0.0)
        if matrix.bias is not None:
            if matrix.bias.shape != codes.shape[:-1]:
                raise ValueError(f"{name}'s bias is {list(matrix.bias.shape)}; expected {list(codes.shape[:-1])}")
            self.bias[experts, rows], self.has_bias = matrix.bias, True


def check_parts(module: str, form: ExpertsForm, parts: Iterable[Part]) -> None:
    """Each expert has each matrix exactly once."""
    wanted = {"up", "down"} if form.activation == "relu2" else {"gate", "up", "down"}
    missing = {(expert, role) for expert in range(form.experts) for role in wanted}
    for name, part, expert in parts:
        roles = ("gate", "up") if _ROLES.get(part) == "both" else (_ROLES.get(part, ""),)
        given = {(index, role) for index in (range(form.experts) if expert is None else [expert]) for role in roles}
        if not given <= missing:
            raise ValueError(f"{name} has no place of its own among the {form.experts} experts of {module}")
        missing -= given
    if missing:
        expert, role = min(missing)
        raise ValueError(f"{module} has no FP4 {role} matrix for expert {expert}; expected one format for all experts")


def stack_experts(form: ExpertsForm, parts: list[Part], read: Callable[[str], Matrix], device: torch.device) -> MoE:
    model = read(parts[0][0])
    first = _Stack(form, form.first_rows, form.hidden, model.weight.format, device)
    second = _Stack(form, form.hidden, form.intermediate, model.weight.format, device)
    for name, part, expert in parts:
        matrix = read(name)
        if (matrix.op, matrix.rule) != (model.op, model.rule):
            raise ValueError(f"{name} takes the op {matrix.op}, and {parts[0][0]} {model.op}; expected one op and rule")
        if matrix.input_factors is not None:
            raise ValueError(f"{name}.pre_quant_scale is an expert's own; expected experts that share their input")
        if form.has_bias and matrix.bias is None:
            raise ValueError(f"{name} has no bias; expected one, since the model's experts have them")
        role = _ROLES[part]
        stack = second if role == "down" else first
        stack.put(name, matrix, slice(None) if expert is None else expert, *_rows_of(role, form))

    tensors: dict[str, torch.Tensor] = {}
    for name, stack, input_name in (("w13", first, "x"), ("w2", second, "mid")):
        if stack.has_bias:
            tensors[f"{name}_bias"] = stack.bias
        if model.weight.format == "nvfp4":
            is_gated = stack is first and form.activation != "relu2"
            tensors[f"{name}_global"] = stack.global_scales if is_gated else stack.global_scales[:, 0].contiguous()
        if takes_input_scale(model.op, model.rule):
            # The input is quantised once for all experts, so it takes the scale that clips for none.
            tensors[f"{input_name}_global"] = torch.tensor([stack.input_scale], dtype=torch.float32)
    on_device = {name: tensor.to(device) for name, tensor in tensors.items()}
    return form.layer(first.weight, second.weight, model.op, model.rule, **on_device)


def _rows_of(role: str, form: ExpertsForm) -> tuple[slice, slice]:
    """A matrix's rows in its stack, and which of the two global scales of an expert are its own."""
    if role in ("both", "down") or form.activation == "relu2":
        return slice(None), slice(None)
    half = int(role == "up")
    halves = slice(half * form.intermediate, (half + 1) * form.intermediate)
    return halves if form.gate_layout == "halves" else slice(half, None, 2), slice(half, half + 1)
