"""A linear layer with FP4 weights, for inference."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from . import _core, _ops
from ._checkpoints import Matrix, one_expert, read_matrix, scheme_in
from ._layer import STATE_VERSION, Layer, autocast_dtype, check_choices, takes_input_scale
from ._lazy_weight import LazyWeight
from ._state import PORTABLE_LAYOUTS, in_native_layouts, is_foreign, native_layouts, read_state, state_tensor
from ._tensors import Fp4Tensor, empty_fp4, quantize, repack

_STORED_FIELDS = ("op", "rule", "layout", "scale_layout", "global_scale", "input_scale")
_OPTIONAL_TENSORS = ("row_scales", "input_factors")


class Linear(Layer):
    """Stands in for nn.Linear on bf16 or fp16 input. This constructor makes zero weights, for `load_state_dict`.

    The ops `mxfp4` and `mxfp4-w4a8` quantise the input by `rule`. The op `nvfp4` and the rule `static` do so under the
    global scale `input_scale`.
    """

    _FP32_BUFFERS = (*_OPTIONAL_TENSORS, "_scalars")

    codes: torch.Tensor
    scales: torch.Tensor
    bias: torch.Tensor | None
    row_scales: torch.Tensor | None
    input_factors: torch.Tensor | None
    _given_weight: torch.Tensor | None = None
    """What was assigned to `weight`, as in tying. The product never reads it."""
    _scalars: torch.Tensor | None
    """The global scales again, for compiled graphs, which would hold numbers as constants."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        op: str = "mxfp4-w4a16",
        rule: str | None = None,
        input_scale: float | None = None,
        accumulate: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        format = _core.format_of(op)
        if in_features <= 0 or in_features % _core.block_size(format) != 0:
            raise ValueError(f"in_features is {in_features}; expected a multiple of {_core.block_size(format)}")
        if rule is not None and op not in ("mxfp4", "mxfp4-w4a8"):
            raise ValueError(f"rule is {rule!r}; expected None, since it is for the op mxfp4 and for mxfp4-w4a8")
        check_choices(op, rule, accumulate)
        if (input_scale is None) == takes_input_scale(op, rule):
            raise ValueError(
                f"input_scale is {input_scale} under the op {op}; expected one for nvfp4 and the rule static alone: "
                "the largest magnitude of the layer's calibration inputs / 2688, or for static / 448"
            )
        self.in_features, self.out_features = in_features, out_features
        self.op, self.rule, self.accumulate = op, rule, accumulate
        self._dtype = dtype
        self.input_scale = 1.0 if input_scale is None else float(input_scale)
        self.global_scale = 1.0
        like = torch.empty(0, device=device)
        weight = empty_fp4(like, (out_features, in_features), format, *native_layouts(out_features, in_features, like))
        self.layout, self.scale_layout = weight.layout, weight.scale_layout
        self.register_buffer("codes", weight.codes.zero_())
        self.register_buffer("scales", weight.scales.zero_())
        self.register_buffer("bias", torch.zeros(out_features, device=device, dtype=dtype) if bias else None)
        self._add_optional_buffers()

    @classmethod
    def from_weight(
        cls,
        weight: Fp4Tensor,
        *,
        bias: torch.Tensor | None = None,
        op: str | None = None,
        rule: str | None = None,
        input_scale: float | None = None,
        accumulate: str | None = None,
        row_scales: torch.Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> "Linear":
        """Repacks `weight` [N, K] for speed, on its device. The op defaults to the w4a16 one of its format.

        `row_scales` [N] are further factors, so that the parts of a fused weight keep their global scales. `dtype` is
        that of the activations, for `warm_up`, `tune` and code that reads `weight`.
        """
        packed = repack(weight)
        op = op or f"{weight.format}-w4a16"
        if len(weight.shape) != 2 or _core.format_of(op) != weight.format:
            raise ValueError(
                f"weight is {weight.format} of shape {list(weight.shape)}; expected a {_core.format_of(op)} matrix"
            )
        out_features, in_features = weight.shape
        for name, vector in (("bias", bias), ("row_scales", row_scales)):
            if vector is not None and vector.shape != (out_features,):
                raise ValueError(f"{name} has shape {list(vector.shape)}; expected [{out_features}]")
        options: dict[str, Any] = {"op": op, "rule": rule, "input_scale": input_scale, "accumulate": accumulate}
        layer = cls(in_features, out_features, device="meta", dtype=dtype, **options)
        layer._hold(packed)
        layer.bias = None if bias is None else bias.detach().to(packed.codes.device, copy=True).contiguous()
        if row_scales is None:
            layer.global_scale = float(packed.global_scale)
        else:
            layer.row_scales = (row_scales.detach().to(packed.codes.device).float() * packed.global_scale).contiguous()
        layer._suit_device()
        return layer

    @classmethod
    def from_linear(
        cls,
        linear: nn.Linear,
        *,
        op: str = "mxfp4-w4a16",
        rule: str | None = None,
        input_scale: float | None = None,
        accumulate: str | None = None,
    ) -> "Linear":
        """Quantises the weights by the format's default rule."""
        format = _core.format_of(op)
        if linear.in_features % _core.block_size(format) != 0:
            raise ValueError(f"in_features is {linear.in_features}; expected a multiple of {_core.block_size(format)}")
        values = linear.weight.detach()
        options: dict[str, Any] = {"op": op, "rule": rule, "input_scale": input_scale, "accumulate": accumulate}
        options["dtype"] = values.dtype
        if values.is_meta:
            return cls(linear.in_features, linear.out_features, bias=linear.bias is not None, device="meta", **options)
        return cls.from_weight(quantize(_ops.addressable(values), format=format), bias=linear.bias, **options)

    @classmethod
    def from_checkpoint(
        cls,
        tensors: Mapping[str, torch.Tensor],
        name: str,
        *,
        op: str | None = None,
        expert: int | None = None,
        config: object = None,
        accumulate: str | None = None,
    ) -> "Linear":
        """The layer `name` of a gpt-oss, Quark, ModelOpt, compressed-tensors or DeepSeek-V4 checkpoint.

        `config` tells its op: the checkpoint's folder or config.json, or that as a mapping or transformers' object.
        Where the checkpoint chooses the op `mxfp4`, `accumulate` defaults to `fast`.
        """
        scheme = None if config is None else scheme_in(config, name)
        matrix = one_expert(read_matrix(tensors, name, scheme, op), name, expert)
        check_choices(matrix.op, matrix.rule, accumulate)
        layer = cls._from_matrix(name, matrix)
        layer.accumulate = accumulate or ("fast" if op is None and layer.op == "mxfp4" else None)
        return layer

    @classmethod
    def _from_matrix(
        cls, name: str, matrix: Matrix, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> "Linear":
        # A shard has gaps, and a file may put a tensor at any address.
        codes, scales = _ops.addressable(matrix.weight.codes.to(device)), matrix.weight.scales.to(device).contiguous()
        weight, factors = dataclasses.replace(matrix.weight, codes=codes, scales=scales), matrix.input_factors
        if factors is not None and (factors.shape != weight.shape[1:] or not factors.isfinite().all()):
            raise ValueError(
                f"{name}.pre_quant_scale is {list(factors.shape)}; expected {weight.shape[1]} finite values"
            )
        try:
            layer = cls.from_weight(
                weight, bias=matrix.bias, op=matrix.op, rule=matrix.rule, input_scale=matrix.input_scale, dtype=dtype
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        layer.input_factors = None if factors is None else factors.to(codes.device, torch.float32, copy=True)
        layer._suit_device()
        return layer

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

    @property
    def weight(self) -> torch.Tensor:
        """For code that reads nn.Linear's. It cannot be written, and each use of its values dequantises them."""
        if self._given_weight is not None:
            return self._given_weight
        dtype = self._dtype or torch.bfloat16
        if torch.compiler.is_compiling():
            return self._dequantised(dtype)
        like = torch.empty(self.out_features, self.in_features, dtype=dtype, device="meta")
        return LazyWeight(like, self.codes.device, lambda: self._dequantised(dtype))

    def _dequantised(self, dtype: torch.dtype) -> torch.Tensor:
        format = "mxfp4" if self.op.startswith("mxfp4") else "nvfp4"
        values: torch.Tensor = _ops.dequantize(self.codes, self.scales, format, self.layout, self.scale_layout)
        if self._scalars is not None:
            values = values * self._scalars[0, :1]
        if self.row_scales is not None:
            values = values * self.row_scales[:, None]
        if self.input_factors is not None:
            values = values * self.input_factors
        return values.to(dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.product(x, self.bias)

    def product(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """`forward` with the caller's bias in place of the layer's."""
        if torch._C._is_any_autocast_enabled() and (dtype := autocast_dtype(x)) is not None:
            x = x.to(dtype)
        elif self._dtype is torch.float32 and x.dtype is torch.float32:
            return self.product(x.bfloat16(), bias).float()
        if self._has_vectors or (self._has_scalars and torch.compiler.is_compiling()):
            return self._product_with_tensors(x, bias)
        result: torch.Tensor = _ops.gemm(
            x,
            self.codes,
            self.scales,
            self.op,
            self.layout,
            self.scale_layout,
            bias,
            self.global_scale,
            None if self.op == "mxfp4-w4a8" and self.rule != "static" else self.input_scale,
            self.rule,
            accumulate=self.accumulate,
        )
        return result

    def _product_with_tensors(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if self.input_factors is not None:
            x = (x * self.input_factors).to(x.dtype)
        factors: dict[str, object] = {"alpha_tensor": self.row_scales}
        is_scaled = takes_input_scale(self.op, self.rule)
        if self._scalars is not None and is_scaled:
            factors["a_global_scale_tensor"] = self._scalars[1, :1]
        if self._scalars is not None and self.row_scales is None:
            factors |= {"alpha_tensor": self._scalars[2, :1], "alpha_is_whole": is_scaled}
        arguments = (x, self.codes, self.scales, self.op, self.layout, self.scale_layout, bias)
        result: torch.Tensor = _ops.gemm(*arguments, rule=self.rule, accumulate=self.accumulate, **factors)
        return result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, op={self._op_text()}"

    def get_extra_state(self) -> torch.Tensor:
        return state_tensor(self._versioned({field: getattr(self, field) for field in _STORED_FIELDS}))

    def set_extra_state(self, state: torch.Tensor) -> None:
        stored = read_state(state, STATE_VERSION, _STORED_FIELDS)
        for field in _STORED_FIELDS:
            setattr(self, field, stored[field])
        self.accumulate = stored.get("accumulate")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: object
    ) -> None:
        """The stored format and layout decide the shape of the scales."""
        state = state_dict.get(prefix + "_extra_state")
        if state is None and prefix + "codes" in state_dict:
            raise ValueError(f"{prefix}_extra_state is missing; expected it beside the codes, whose layout it names")
        if state is not None:
            stored = read_state(state, STATE_VERSION, _STORED_FIELDS)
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
            for name in _OPTIONAL_TENSORS:
                if prefix + name in state_dict and getattr(self, name) is None:
                    size = self.out_features if name == "row_scales" else self.in_features
                    setattr(self, name, self.codes.new_ones(size, dtype=torch.float32))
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

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        if name == "weight":
            object.__setattr__(self, "_given_weight", value)
            return
        super().__setattr__(name, value)
        if name in ("op", "rule", "global_scale", "input_scale") and "_scalars" in self._buffers:
            self._mirror_scalars()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Earlier releases pickled layers without them.
        if "_scalars" not in self._buffers:
            self._add_optional_buffers()

    def _add_optional_buffers(self) -> None:
        for name in self._FP32_BUFFERS:
            self.register_buffer(name, None, persistent=name != "_scalars")
        self._mirror_scalars()

    def _take_native_layouts(self) -> None:
        self._hold(in_native_layouts(self.fp4_weight))

    def _suit_device(self) -> None:
        if is_foreign(self.codes, self.layout):
            self._hold(repack(self.fp4_weight))
        self._mirror_scalars()

    def _mirror_scalars(self) -> None:
        # Buffers are slow to reach, and every call asks these.
        self._has_vectors = any(getattr(self, name) is not None for name in _OPTIONAL_TENSORS)
        is_scaled = takes_input_scale(self.op, self.rule)
        self._has_scalars = is_scaled or self.op.startswith("nvfp4")
        if not self._has_scalars:
            self._scalars = None
            return
        # Rows of 16 bytes, since compilers copy inputs that are not aligned so.
        scalars = torch.ones(3, 4, dtype=torch.float32, device="cpu")
        scalars[0], scalars[1] = float(self.global_scale), float(self.input_scale) if is_scaled else 1.0
        scalars[2] = scalars[0] * scalars[1]
        if self._scalars is None or self._scalars.device != self.codes.device:
            self._scalars = scalars.to(self.codes.device)
        else:
            # In place, for captured graphs.
            with torch.inference_mode(self._scalars.is_inference()):
                self._scalars.copy_(scalars)

    def _hold(self, weight: Fp4Tensor) -> None:
        self.codes, self.scales = weight.codes, weight.scales
        self.layout, self.scale_layout = weight.layout, weight.scale_layout
