"""A checkpoint's safetensors files, sorted into quantised layers and the rest. A tensor is read on demand."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from safetensors import safe_open

_WIDE_TYPES = ("BF16", "F16", "F32", "F64")
_MARKS_OF_QUANTISATION = ("weight_packed", "weight_scale", "weight_scale_inv", "qweight")


class Tensors(Mapping[str, torch.Tensor]):
    """Some of the tensors, by their names in the files."""

    def __init__(self) -> None:
        self.slices: dict[str, Any] = {}

    def __getitem__(self, key: str) -> torch.Tensor:
        tensor: torch.Tensor = self.slices[key][...]
        return tensor

    def __contains__(self, key: object) -> bool:
        return key in self.slices

    def __iter__(self) -> Iterator[str]:
        return iter(self.slices)

    def __len__(self) -> int:
        return len(self.slices)

    def is_wide(self, key: str) -> bool:
        return self.slices[key].get_dtype() in _WIDE_TYPES

    def is_fp8(self, key: str) -> bool:
        return key in self.slices and self.slices[key].get_dtype() == "F8_E4M3"


def sort_tensors(files: Sequence[str] | None) -> tuple[dict[str, Tensors], Tensors]:
    """The tensors of each quantised layer, by its name, and all the others."""
    if not files or not all(str(file).endswith(".safetensors") for file in files):
        raise ValueError(f"the checkpoint's files are {files}; expected safetensors")
    everything = Tensors()
    for file in files:
        opened = safe_open(file, framework="pt")
        for key in opened.keys():  # noqa: SIM118
            if key in everything:
                raise ValueError(f"{key} is in two of the checkpoint's files; expected it once")
            everything.slices[key] = opened.get_slice(key)

    layers = {name: Tensors() for key in everything if (name := _quantised_layer(key, everything)) is not None}
    rest = Tensors()
    for key, source in everything.slices.items():
        stem, _, suffix = key.rpartition("_")
        name = (
            stem
            if suffix in ("blocks", "scales", "bias") and stem in layers and stem + "_blocks" in everything
            else key
        )
        while name and name not in layers:
            name = name.rpartition(".")[0]
        layers.get(name, rest).slices[key] = source
    return layers, rest


def _quantised_layer(key: str, tensors: Tensors) -> str | None:
    name, _, part = key.rpartition(".")
    if part in ("codes", "w13_codes"):
        return name if name + "._extra_state" in tensors else None
    if part in _MARKS_OF_QUANTISATION or (part == "weight" and not tensors.is_wide(key)):
        return name
    return key.removesuffix("_blocks") if key.endswith("_blocks") and not tensors.is_wide(key) else None
