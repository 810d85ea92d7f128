"""What Linear and MoE share as modules: the type of their activations, and fp32 buffers that casts must not round."""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from . import _core


class Layer(nn.Module):
    _FP32_BUFFERS: ClassVar[tuple[str, ...]] = ()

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

    def _view_fp32_buffers(self, dtype: torch.dtype) -> None:
        for name in self._FP32_BUFFERS:
            if (tensor := getattr(self, name)) is not None:
                setattr(self, name, tensor.view(dtype))

    def _take_native_layouts(self) -> None:
        raise NotImplementedError

    def _suit_device(self) -> None:
        """Called whenever the buffers may have changed."""
        raise NotImplementedError


def autocast_dtype(x: torch.Tensor) -> torch.dtype | None:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else None
