"""What Linear and MoE share as modules: their op, their activations' type, and fp32 buffers that casts leave alone."""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from . import _core
from ._tensors import check_fp8_rule

STATE_VERSION = 2


class Layer(nn.Module):
    _FP32_BUFFERS: ClassVar[tuple[str, ...]] = ()

    op: str
    rule: str | None
    accumulate: str | None = None
    """`fast` lets the op `mxfp4` use FP8 tensor cores. None is `exact`."""

    # That of the weights which the layer stands for, where it is known.
    _dtype: torch.dtype | None = None

    def _apply(self, convert: Callable[[torch.Tensor], torch.Tensor], *arguments: Any, **options: Any) -> Any:  # noqa: ANN401
        if self._dtype is not None:
            self._dtype = convert(next(self.buffers()).new_empty(0, dtype=self._dtype)).dtype
        origin = next(self.buffers()).device
        # Casting a module passes over integers.
        self._view_fp32_buffers(torch.int32)
        try:
            super()._apply(convert, *arguments, **options)
        finally:
            self._view_fp32_buffers(torch.float32)
        if origin.type == "cpu" and next(self.buffers()).is_cuda:
            # The host's layout works there too, more slowly, so a missing compiler is no reason to fail.
            with contextlib.suppress(_core.Error):
                self._take_native_layouts()
        self._suit_device()
        return self

    def _versioned(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A layer that an earlier release can run keeps the version which that release reads."""
        if self.accumulate != "fast" and self.op != "mxfp4-w4a8":
            return {"version": 1} | fields
        return {"version": STATE_VERSION} | fields | {"accumulate": self.accumulate}

    def _op_text(self) -> str:
        return self.op + ", accumulate=fast" * (self.accumulate == "fast")

    def _view_fp32_buffers(self, dtype: torch.dtype) -> None:
        for name in self._FP32_BUFFERS:
            if (tensor := getattr(self, name)) is not None:
                setattr(self, name, tensor.view(dtype))

    def _take_native_layouts(self) -> None:
        raise NotImplementedError

    def _suit_device(self) -> None:
        """Called whenever the buffers may have changed."""
        raise NotImplementedError


def check_accumulate(name: str, accumulate: str | None) -> None:
    if accumulate not in (None, "exact", "fast"):
        raise ValueError(f"{name} is {accumulate!r}; expected 'exact' or 'fast'")


def check_choices(op: str, rule: str | None, accumulate: str | None) -> None:
    check_accumulate("accumulate", accumulate)
    if accumulate == "fast" and op != "mxfp4":
        raise ValueError(f"accumulate is 'fast' under the op {op}; expected None, since it is for the op mxfp4")
    if op == "mxfp4-w4a8" and rule is not None:
        check_fp8_rule(rule)
    elif rule in ("token", "static"):
        raise ValueError(f"rule is {rule!r} under the op {op}; expected it only under mxfp4-w4a8")


def takes_input_scale(op: str, rule: str | None) -> bool:
    return op == "nvfp4" or (op == "mxfp4-w4a8" and rule == "static")


def autocast_dtype(x: torch.Tensor) -> torch.dtype | None:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else None
