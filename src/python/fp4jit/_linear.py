"""A linear layer with FP4 weights, for inference."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from . import _core, _ops
from ._checkpoints import read_layer
from ._state import PORTABLE_LAYOUTS, is_foreign, native_layouts, read_state, state_tensor
from ._tensors import Fp4Tensor, empty_fp4, quantize, repack

_STATE_VERSION = 1
_STORED_FIELDS = ("op", "rule", "layout", "scale_layout", "global_scale", "input_scale")


class Linear(nn.Module):
    """Stands in for nn.Linear on bf16 or fp16 input. This constructor makes zero weights, for `load_state_dict`.

    Under the op `mxfp4` the input is quantised by `rule`, and under `nvfp4` with the global scale `input_scale`.
    """

    codes: torch.Tensor
    scales: torch.Tensor
    bias: torch.Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        op: str = "mxfp4-w4a16",
        rule: str | None = None,
        input_scale: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        format = _core.format_of(op)
        if in_features <= 0 or in_features % _core.block_size(format) != 0:
            raise ValueError(f"in_features is {in_features}; expected a multiple of {_core.block_size(format)}")
        if rule is not None and op != "mxfp4":
            raise ValueError(f"rule is {rule!r}; expected None, since it is for the op mxfp4")
        if (input_scale is None) == (op == "nvfp4"):
            raise ValueError(
                f"input_scale is {input_scale} under the op {op}; expected one for nvfp4 and no other: "
                "the largest magnitude of the layer's calibration inputs / 2688"
            )
        self.in_features, self.out_features = in_features, out_features
        self.op, self.rule = op, rule
        # Not buffers, which casting the module would round.
        self.input_scale = 1.0 if input_scale is None else float(input_scale)
        self.global_scale = 1.0
        like = torch.empty(0, device=device)
        weight = empty_fp4(like, (out_features, in_features), format, *native_layouts(out_features, in_features, like))
        self.layout, self.scale_layout = weight.layout, weight.scale_layout
        self.register_buffer("codes", weight.codes.zero_())
        self.register_buffer("scales", weight.scales.zero_())
        self.register_buffer("bias", torch.zeros(out_features, device=device, dtype=dtype) if bias else None)

    @classmethod
    def from_weight(
        cls,
        weight: Fp4Tensor,
        *,
        bias: torch.Tensor | None = None,
        op: str | None = None,
        rule: str | None = None,
        input_scale: float | None = None,
    ) -> "Linear":
        """Repacks `weight` [N, K] for speed, on its device. The op defaults to the w4a16 one of its format."""
        packed = repack(weight)
        op = op or f"{weight.format}-w4a16"
        if len(weight.shape) != 2 or _core.format_of(op) != weight.format:
            raise ValueError(
                f"weight is {weight.format} of shape {list(weight.shape)}; expected a {_core.format_of(op)} matrix"
            )
        out_features, in_features = weight.shape
        if bias is not None and bias.shape != (out_features,):
            raise ValueError(f"bias has shape {list(bias.shape)}; expected [{out_features}]")
        layer = cls(in_features, out_features, op=op, rule=rule, input_scale=input_scale, device="meta")
        layer._hold(packed)
        layer.global_scale = float(packed.global_scale)
        layer.bias = None if bias is None else bias.detach().to(packed.codes.device, copy=True).contiguous()
        return layer

    @classmethod
    def from_linear(
        cls, linear: nn.Linear, *, op: str = "mxfp4-w4a16", rule: str | None = None, input_scale: float | None = None
    ) -> "Linear":
        """Quantises the weights by the format's default rule."""
        format = _core.format_of(op)
        if linear.in_features % _core.block_size(format) != 0:
            raise ValueError(f"in_features is {linear.in_features}; expected a multiple of {_core.block_size(format)}")
        weight = quantize(_ops.addressable(linear.weight.detach()), format=format)
        return cls.from_weight(weight, bias=linear.bias, op=op, rule=rule, input_scale=input_scale)

    @classmethod
    def from_checkpoint(
        cls, tensors: Mapping[str, torch.Tensor], name: str, *, op: str | None = None, expert: int | None = None
    ) -> "Linear":
        """The layer `name` of a gpt-oss, Quark, ModelOpt or compressed-tensors checkpoint, under that one's op."""
        layer = read_layer(tensors, name, expert)
        op = op or layer.op
        # A shard has gaps, and a file may put a tensor at any address.
        codes, scales = _ops.addressable(layer.weight.codes), layer.weight.scales.contiguous()
        weight = dataclasses.replace(layer.weight, codes=codes, scales=scales)
        try:
            return cls.from_weight(
                weight, bias=layer.bias, op=op, input_scale=layer.input_scale if op == "nvfp4" else None
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None

    @property
    def fp4_weight(self) -> Fp4Tensor:
        return Fp4Tensor(
            self.codes,
            self.scales,
            format=_core.format_of(self.op),
            layout=self.layout,
            scale_layout=self.scale_layout,
            global_scale=self.global_scale,
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = _ops.gemm(
            x,
            self.codes,
            self.scales,
            self.op,
            self.layout,
            self.scale_layout,
            self.bias,
            self.global_scale,
            self.input_scale,
            self.rule,
        )
        return result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, op={self.op}"

    def get_extra_state(self) -> torch.Tensor:
        return state_tensor({"version": _STATE_VERSION} | {field: getattr(self, field) for field in _STORED_FIELDS})

    def set_extra_state(self, state: torch.Tensor) -> None:
        stored = read_state(state, _STATE_VERSION, _STORED_FIELDS)
        for field in _STORED_FIELDS:
            setattr(self, field, stored[field])

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: object
    ) -> None:
        """The stored format and layout decide the shape of the scales."""
        state = state_dict.get(prefix + "_extra_state")
        if state is None and prefix + "codes" in state_dict:
            raise ValueError(f"{prefix}_extra_state is missing; expected it beside the codes, whose layout it names")
        if state is not None:
            stored = read_state(state, _STATE_VERSION, _STORED_FIELDS)
            if not metadata.get("assign_to_params_buffers") and self._keeps_layout(stored, state_dict, prefix):
                given = (state_dict[prefix + name].cpu() for name in ("codes", "scales"))
                weight = Fp4Tensor(
                    *given,
                    format=_core.format_of(stored["op"]),
                    layout=stored["layout"],
                    scale_layout=stored["scale_layout"],
                )
                weight = repack(weight, layout=self.layout, scale_layout=self.scale_layout)
                stored |= {"layout": self.layout, "scale_layout": self.scale_layout}
                repacked = {"codes": weight.codes, "scales": weight.scales, "_extra_state": state_tensor(stored)}
                state_dict = state_dict | {prefix + name: tensor for name, tensor in repacked.items()}
            shape = (self.out_features, self.in_features)
            like = self.codes.new_empty(0, device="meta")
            scales = empty_fp4(like, shape, _core.format_of(stored["op"]), "plain", stored["scale_layout"]).scales
            if scales.shape != self.scales.shape:
                self.scales = self.scales.new_zeros(scales.shape)
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)
        self._suit_device()

    def _keeps_layout(self, stored: dict[str, Any], state_dict: dict[str, Any], prefix: str) -> bool:
        """Whether stored weights are to be repacked into the layer's own layout, which a captured graph may rely on."""
        layouts = {self.layout, stored["layout"]}
        whole = all(prefix + name in state_dict for name in ("codes", "scales"))
        return whole and not self.codes.is_meta and len(layouts) == 2 and not layouts.issubset(PORTABLE_LAYOUTS)

    def _apply(self, *arguments: Any, **options: Any) -> "Linear":  # noqa: ANN401
        super()._apply(*arguments, **options)
        self._suit_device()
        return self

    def _suit_device(self) -> None:
        if is_foreign(self.codes, self.layout):
            self._hold(repack(self.fp4_weight))

    def _hold(self, weight: Fp4Tensor) -> None:
        self.codes, self.scales = weight.codes, weight.scales
        self.layout, self.scale_layout = weight.layout, weight.scale_layout


def swap_linears(model: nn.Module, *, op: str = "mxfp4-w4a16", skip: Iterable[str] = ("lm_head",)) -> list[str]:
    """Replaces each nn.Linear inside `model`, and returns their names. An entry of `skip` names a module, or the last
    parts of such a name, and spares all that it holds. Subclasses of nn.Linear stay, as their owners may read weights.
    """
    if isinstance(model, nn.Linear):
        raise TypeError("model is an nn.Linear; expected a module that holds some. Use Linear.from_linear")
    spared = [f".{name}." for name in ([skip] if isinstance(skip, str) else skip)]
    block = _core.block_size(_core.format_of(op))
    names = []
    for name, module in model.named_modules(remove_duplicate=False):
        if type(module) is nn.Linear and not any(part in f".{name}." for part in spared):
            if module.in_features % block != 0:
                raise ValueError(f"{name} has {module.in_features} inputs; expected a multiple of {block}, or skip it")
            names.append(name)
    # By name, so that each old layer's memory is freed as it is replaced.
    for name in names:
        owner, _, attribute = name.rpartition(".")
        parent = model.get_submodule(owner)
        setattr(parent, attribute, Linear.from_linear(getattr(parent, attribute), op=op))
    return names
