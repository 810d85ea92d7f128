"""A mixture-of-experts layer with FP4 weights, for inference."""

from collections.abc import Mapping
from typing import Any

import torch

from . import _core, _ops
from ._layer import STATE_VERSION, Layer, autocast_dtype, check_choices
from ._state import in_native_layouts, is_foreign, native_layouts, read_state, state_tensor
from ._tensors import Experts, Fp4Tensor, empty_fp4, repack

MOST_EXPERTS = 1024
MOST_EXPERTS_PER_TOKEN = 16

_WEIGHTS = ("w13", "w2")
_FP32_TENSORS = ("w13_global", "w2_global", "x_global", "mid_global")
_EXPERTS_TENSORS = ("w13_bias", "w2_bias", *_FP32_TENSORS)
_OPTIONAL_TENSORS = (*_EXPERTS_TENSORS, "expert_map")
_STORED_FIELDS = (
    "op",
    "rule",
    "activation",
    "gate_layout",
    "limit",
    "weight_on_input",
    *(f"{weight}_{field}" for weight in _WEIGHTS for field in ("layout", "scale_layout", "global_scale")),
)


class MoE(Layer):
    """`fp4jit.moe` on bf16 or fp16 input, without the router. This constructor makes zero weights, for
    `load_state_dict`, which also brings the biases, the global scales, the expert map and every option.
    """

    _FP32_BUFFERS = _FP32_TENSORS

    topk: int | None = None
    """The experts for each token, which `warm_up` and `tune` must know. A call may have any number."""
    _replaced_form: Any = None
    """After `swap_linears`, the ExpertsForm of the module that was here."""
    w13_codes: torch.Tensor
    w13_scales: torch.Tensor
    w13_layout: str
    w13_scale_layout: str
    w13_global_scale: float
    w2_codes: torch.Tensor
    w2_scales: torch.Tensor
    w2_layout: str
    w2_scale_layout: str
    w2_global_scale: float

    def __init__(
        self,
        num_experts: int,
        hidden_size: int,
        intermediate_size: int,
        *,
        op: str = "mxfp4-w4a16",
        activation: str = "silu",
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        format = _core.format_of(op)
        for name, size in (("hidden_size", hidden_size), ("intermediate_size", intermediate_size)):
            if size <= 0 or size % _core.block_size(format) != 0:
                raise ValueError(f"{name} is {size}; expected a multiple of {_core.block_size(format)}")
        self.num_experts, self.hidden_size, self.intermediate_size = num_experts, hidden_size, intermediate_size
        self.op, self.activation = op, activation
        self.rule = None
        self.limit: float | None = None
        self.weight_on_input = False
        self.gate_layout, runs = ("halves", 1) if activation == "relu2" else ("interleaved", 2)
        like = torch.empty(0, device=device)
        for name, rows, k in (("w13", runs * intermediate_size, hidden_size), ("w2", hidden_size, intermediate_size)):
            weight = empty_fp4(like, (num_experts, rows, k), format, *native_layouts(rows, k, like))
            weight.codes.zero_()
            weight.scales.zero_()
            self._hold(name, weight)
        for name in _OPTIONAL_TENSORS:
            self.register_buffer(name, None)
        _core.check_activation(activation)

    @classmethod
    def from_experts(
        cls,
        experts: Experts,
        *,
        op: str | None = None,
        rule: str | None = None,
        accumulate: str | None = None,
        expert_map: torch.Tensor | None = None,
        weight_on_input: bool = False,
        topk: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> "MoE":
        """Repacks `experts` for speed, on their device. The op defaults to the w4a16 one of their format.

        `topk` and `dtype`, that of the activations, tell `warm_up` and `tune` what calls will come.
        """
        _core.check_experts(experts)
        op = op or f"{experts.w13.format}-w4a16"
        if _core.format_of(op) != experts.w13.format:
            raise ValueError(f"w13.format is {experts.w13.format}; expected {_core.format_of(op)} for the op {op}")
        check_choices(op, rule, accumulate)
        packed = repack(experts)
        layer = cls(*packed.w2.shape, op=op, activation=packed.activation, device="meta")
        layer.rule, layer.accumulate = rule, accumulate
        layer.weight_on_input, layer.topk, layer._dtype = weight_on_input, topk, dtype
        layer.gate_layout, layer.limit = packed.gate_layout, None if packed.limit is None else float(packed.limit)
        for name in _WEIGHTS:
            layer._hold(name, getattr(packed, name))
        tensors = {name: getattr(packed, name) for name in _EXPERTS_TENSORS} | {"expert_map": expert_map}
        for name, tensor in tensors.items():
            if tensor is not None:
                setattr(layer, name, tensor.detach().to(layer.w13_codes.device, copy=True))
        return layer

    @property
    def experts(self) -> Experts:
        return Experts(
            *(self._weight(name) for name in _WEIGHTS),
            activation=self.activation,
            gate_layout=self.gate_layout,
            limit=self.limit,
            **{name: getattr(self, name) for name in _EXPERTS_TENSORS},
        )

    def forward(self, x: torch.Tensor, topk_ids: torch.Tensor, topk_weights: torch.Tensor) -> torch.Tensor:
        if x.dtype is torch.float32 and (autocast_dtype(x) is not None or self._dtype is torch.float32):
            return self.forward(x.to(autocast_dtype(x) or torch.bfloat16), topk_ids, topk_weights).float()
        result: torch.Tensor = _ops.moe(
            x,
            topk_ids,
            topk_weights,
            self.w13_codes,
            self.w13_scales,
            self.w2_codes,
            self.w2_scales,
            self.op,
            self.w13_layout,
            self.w13_scale_layout,
            self.w2_layout,
            self.w2_scale_layout,
            self.activation,
            self.gate_layout,
            self.limit,
            self.w13_bias,
            self.w2_bias,
            self.w13_global,
            self.w2_global,
            self.x_global,
            self.mid_global,
            self.w13_global_scale,
            self.w2_global_scale,
            self.rule,
            self.expert_map,
            self.weight_on_input,
            self.accumulate,
        )
        return result

    def extra_repr(self) -> str:
        sizes = (f"{field}={getattr(self, field)}" for field in ("num_experts", "hidden_size", "intermediate_size"))
        return f"{', '.join(sizes)}, op={self._op_text()}, activation={self.activation}"

    def get_extra_state(self) -> torch.Tensor:
        return state_tensor(self._versioned({"topk": self.topk} | self._fields()))

    def set_extra_state(self, state: torch.Tensor) -> None:
        stored = read_state(state, STATE_VERSION, _STORED_FIELDS)
        for field in _STORED_FIELDS:
            setattr(self, field, stored[field])
        self.topk, self.accumulate = stored.get("topk") or self.topk, stored.get("accumulate")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: object
    ) -> None:
        given = {key.removeprefix(prefix): tensor for key, tensor in state_dict.items() if key.startswith(prefix)}
        if self._replaced_form is not None and "down_proj" in given and "_extra_state" not in given:
            # In the states that earlier releases saved, swapping had left the experts in 16 bits.
            place = given["down_proj"].device if self.w13_codes.is_meta else self.w13_codes.device
            given = self._replaced_form.quantised({name: given[name].to(place) for name in given}, self.op).state_dict()
        whole = ["_extra_state", *(f"{weight}_{part}" for weight in _WEIGHTS for part in ("codes", "scales"))]
        missing = [name for name in whole if name not in given]
        if 0 < len(missing) < len(whole):
            raise ValueError(f"{prefix}{missing[0]} is missing; expected both weights and the record of their layouts")
        if not missing:
            assigns = metadata.get("assign_to_params_buffers") or self.w13_codes.is_meta
            self._make_room(given, prefix, keep_layouts=not assigns)
        super()._load_from_state_dict({prefix + name: given[name] for name in given}, prefix, metadata, *rest)
        self._suit_device()

    def _make_room(self, given: dict[str, Any], prefix: str, *, keep_layouts: bool) -> None:
        """Fits the buffers to a state. Captured graphs may rely on their layouts, so the state is repacked to those."""
        stored = read_state(given["_extra_state"], STATE_VERSION, _STORED_FIELDS)
        device = self.w13_codes.device
        for name in _WEIGHTS:
            own, weight = self._weight(name), _weight_of(name, given, stored)
            if weight.shape != own.shape:
                raise ValueError(f"{prefix}{name} has shape {list(weight.shape)}; expected {list(own.shape)}")
            if keep_layouts and (weight.layout, weight.scale_layout) != (own.layout, own.scale_layout):
                here = {key: given[key].to(device) for key in (f"{name}_codes", f"{name}_scales")}
                weight = repack(_weight_of(name, here, stored), layout=own.layout, scale_layout=own.scale_layout)
                given |= {f"{name}_codes": weight.codes, f"{name}_scales": weight.scales}
                stored |= {f"{name}_layout": own.layout, f"{name}_scale_layout": own.scale_layout}
            if weight.scales.shape != own.scales.shape:
                setattr(self, f"{name}_scales", own.scales.new_zeros(weight.scales.shape))
        given["_extra_state"] = state_tensor(stored)
        for name in _OPTIONAL_TENSORS:
            if name in given and getattr(self, name) is None:
                setattr(self, name, torch.zeros_like(given[name], device=device))

    def _take_native_layouts(self) -> None:
        for name in _WEIGHTS:
            self._hold(name, in_native_layouts(self._weight(name)))

    def _suit_device(self) -> None:
        for name in _WEIGHTS:
            weight = self._weight(name)
            if is_foreign(weight.codes, weight.layout):
                self._hold(name, repack(weight))

    def _fields(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in _STORED_FIELDS}

    def _weight(self, name: str) -> Fp4Tensor:
        return _weight_of(name, self._buffers, self._fields())

    def _hold(self, name: str, weight: Fp4Tensor) -> None:
        self.register_buffer(f"{name}_codes", weight.codes)
        self.register_buffer(f"{name}_scales", weight.scales)
        setattr(self, f"{name}_layout", weight.layout)
        setattr(self, f"{name}_scale_layout", weight.scale_layout)
        setattr(self, f"{name}_global_scale", float(weight.global_scale))


def _weight_of(name: str, tensors: Mapping[str, Any], fields: Mapping[str, Any]) -> Fp4Tensor:
    return Fp4Tensor(
        tensors[f"{name}_codes"],
        tensors[f"{name}_scales"],
        format=_core.format_of(fields["op"]),
        layout=fields[f"{name}_layout"],
        scale_layout=fields[f"{name}_scale_layout"],
        global_scale=fields[f"{name}_global_scale"],
    )
