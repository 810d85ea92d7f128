"""What fp4jit's modules share: the record in their state_dict, and which layouts suit a device."""

import json
from collections.abc import Sequence
from typing import Any

import torch

from . import _core
from ._tensors import Fp4Tensor, repack

PORTABLE_LAYOUTS = ("plain", "aiter")


def is_foreign(codes: torch.Tensor, layout: str) -> bool:
    """Weights that were repacked for one vendor's GPU may be loaded on another's, or moved there."""
    return layout not in PORTABLE_LAYOUTS and not codes.is_meta and _core.is_foreign(codes, layout)


def native_layouts(rows: int, k: int, like: torch.Tensor) -> tuple[str, str]:
    # A meta or fake tensor lies on no card that could be asked.
    on_card = like if like.is_cuda and type(like) is torch.Tensor else None
    return _core.concrete_layouts(rows, k, "native", "native", on_card)


def in_native_layouts(weight: Fp4Tensor) -> Fp4Tensor:
    is_native = (weight.layout, weight.scale_layout) == native_layouts(weight.shape[-2], weight.shape[-1], weight.codes)
    return weight if is_native else repack(weight)


def state_tensor(state: dict[str, Any]) -> torch.Tensor:
    """JSON as bytes, because safetensors stores nothing but tensors."""
    return torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8, device="cpu")


def read_state(state: torch.Tensor, latest_version: int, fields: Sequence[str]) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(bytes(state.tolist()))
        version = int(stored["version"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError("_extra_state is damaged; expected the uint8 tensor that state_dict() gave") from error
    if version > latest_version:
        raise ValueError(f"_extra_state has version {version}, and this release reads {latest_version}; upgrade fp4jit")
    if missing := [field for field in fields if field not in stored]:
        raise ValueError(f"_extra_state is damaged; expected the fields {missing}")
    return stored
